"""The content blocks of a reply, each built from its deltas."""

import json
from collections.abc import Callable
from typing import Any

from seamline import Call, Deltas, Reasoning, Text

_OPEN, _CLOSE = "<think>", "</think>"
Parts = list[Reasoning | Text | Call]


class _Words:
    """Streamed text, reported in whole characters: a server may escape the halves of one in two deltas."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._pieces: list[str] = []
        self._half = ""

    def add(self, piece: str) -> None:
        if self._half or not piece.isascii():
            piece = self._half + piece
            self._half = piece[-1] if "\ud800" <= piece[-1] <= "\udbff" else ""
            piece = piece.removesuffix(self._half).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if piece:
            self._pieces.append(piece)
            self._report(piece)

    def whole(self) -> str:
        return "".join(self._pieces) + ("\ufffd" if self._half else "")


class TextBlock:
    """With `think_tags`, a <think> passage at its very start is reasoning. `add` is the method for the state."""

    def __init__(self, deltas: Deltas, think_tags: bool) -> None:
        self._answer, self._thought = _Words(deltas.text), _Words(deltas.reasoning)
        self._held = ""
        self.add: Callable[[str], None] = self._undecided if think_tags else self._answer.add

    def _undecided(self, piece: str) -> None:
        held, self._held = self._held + piece, ""
        if (start := held.lstrip()).startswith(_OPEN):
            self.add = self._thinking
            self.add(start[len(_OPEN) :])
        elif _OPEN.startswith(start) and len(held) < 100:
            self._held = held
        else:
            self.add = self._answer.add
            self.add(held)

    def _thinking(self, piece: str) -> None:
        thought, closed, rest = (self._held + piece).partition(_CLOSE)
        overlap = 0 if closed else max(n for n in range(len(_CLOSE)) if thought.endswith(_CLOSE[:n]))
        self._held = _CLOSE[:overlap]
        self._thought.add(thought.removesuffix(self._held))
        if closed:
            self.add = self._resuming
            self.add(rest)

    def _resuming(self, piece: str) -> None:
        if piece.strip():
            self.add = self._answer.add
            self.add(piece.lstrip())

    def parts(self) -> Parts:
        held, self._held = self._held, ""
        (self._thought if self.add == self._thinking else self._answer).add(held)
        return [part for part in (Reasoning(self._thought.whole()), Text(self._answer.whole())) if part.text]


class ThinkingBlock:
    """Only a signed or redacted one gets `opaque`, and so can go back."""

    def __init__(self, deltas: Deltas, origin: str, redacted: str = "") -> None:
        self._words, self._origin, self._redacted = _Words(deltas.reasoning), origin, redacted
        self.add = self._words.add
        self.signature: list[str] = []

    def parts(self) -> Parts:
        if self._redacted:
            return [Reasoning("", {"origin": self._origin, "data": self._redacted})]
        text = self._words.whole()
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
