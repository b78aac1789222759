"""The content blocks of a reply, each built from its deltas."""

import json
from typing import Any

from seamline import Call, Deltas, Reasoning, Text
from seamline_http import Pieces, ThinkSplitter

Parts = list[Reasoning | Text | Call]


class TextBlock:
    """With `think_tags`, a <think> passage at its very start is reasoning."""

    def __init__(self, deltas: Deltas, think_tags: bool) -> None:
        self._answer, self._thought = Pieces(deltas.text), Pieces(deltas.reasoning)
        self._splitter = ThinkSplitter(self._thought, self._answer)
        if not think_tags:
            self._splitter.finish()

    def add(self, piece: str) -> None:
        self._splitter.feed(piece)

    def parts(self) -> Parts:
        self._splitter.finish()
        return [part for part in (Reasoning(self._thought.finish()), Text(self._answer.finish())) if part.text]


class ThinkingBlock:
    """Only a signed or redacted one gets `opaque`, and so can go back."""

    def __init__(self, deltas: Deltas, origin: str, redacted: str = "") -> None:
        self._words, self._origin, self._redacted = Pieces(deltas.reasoning), origin, redacted
        self.add = self._words.add
        self.signature: list[str] = []

    def parts(self) -> Parts:
        if self._redacted:
            return [Reasoning("", {"origin": self._origin, "data": self._redacted})]
        text = self._words.finish()
        if signature := "".join(self.signature):
            return [Reasoning(text, {"origin": self._origin, "signature": signature})]
        return [Reasoning(text)] if text else []


class CallBlock:
    """Arguments come as pieces of JSON or, from some servers, whole in the opening event."""

    def __init__(self, deltas: Deltas, name: str, arguments: Any) -> None:
        self._report, self._name, self._arguments = deltas.arguments, name, arguments
        self._pieces: list[str] = []

    def add(self, piece: Any) -> None:
        piece = piece if isinstance(piece, str) else json.dumps(piece)
        if self._pieces == ["{}"] and piece.startswith("{"):  # it was a placeholder
            self._pieces.clear()
        self._pieces.append(piece)
        self._report(piece)

    def parts(self) -> Parts:
        return [Call.parse(self._name, "".join(self._pieces).strip() or self._arguments)]
