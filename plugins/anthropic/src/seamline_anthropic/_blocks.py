"""The content blocks of a reply, each built from its deltas."""

import json
from dataclasses import dataclass, field
from typing import Any

from seamline import Call, Citation, Deltas, Reasoning, Text, Usage
from seamline_http import Pieces, ThinkSplitter

Parts = list[Reasoning | Text | Call]


class TextBlock:
    """With `think_tags`, a <think> passage at its very start is reasoning."""

    def __init__(self, deltas: Deltas, think_tags: bool, server: str) -> None:
        self._answer, self._thought = Pieces(deltas.text), Pieces(deltas.reasoning)
        self._splitter = ThinkSplitter(self._thought, self._answer)
        self._server = server
        self.citations: list[dict[str, Any]] = []
        if not think_tags:
            self._splitter.finish()

    def add(self, piece: str) -> None:
        self._splitter.feed(piece)

    def parts(self) -> Parts:
        self._splitter.finish()
        answer = Text(self._answer.finish())
        if self.citations:
            kept = {"server": self._server, "citations": self.citations}
            answer = Text(answer.text, kept, citations_of(self.citations))
        return [part for part in (Reasoning(self._thought.finish()), answer) if part.text]


def citations_of(sources: list[dict[str, Any]]) -> tuple[Citation, ...]:
    citations = []
    for source in sources:
        url = source.get("url") or source.get("source") or ""
        title = source.get("title") or source.get("document_title") or ""
        citations.append(Citation(str(url), str(title), str(source.get("cited_text") or "")))
    return tuple(dict.fromkeys(citations))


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

    def __init__(self, deltas: Deltas, index: int, name: str, arguments: Any) -> None:
        self._deltas, self._index, self._name, self._arguments = deltas, index, name, arguments
        self._pieces: list[str] = []
        deltas.arguments("", index=index, name=name)

    def add(self, piece: Any) -> None:
        piece = piece if isinstance(piece, str) else json.dumps(piece)
        if self._pieces == ["{}"] and piece.startswith("{"):  # it was a placeholder
            self._pieces.clear()
        self._pieces.append(piece)
        if self._pieces != ["{}"]:
            self._deltas.arguments(piece, index=self._index, name=self._name)

    def parts(self) -> Parts:
        return [Call.parse(self._name, "".join(self._pieces).strip() or self._arguments)]


class HostedBlock:
    """The use of a tool that the server runs, or its result. It is kept as it came, to be sent back."""

    def __init__(self, deltas: Deltas, start: dict[str, Any]) -> None:
        self._deltas, self._start = deltas, start
        self._pieces: list[str] = []
        self.runs_code = start.get("type") == "server_tool_use" and "code_execution" in str(start.get("name"))
        deltas.arguments(" ")  # with no name, this only shows that the stream is alive

    def add(self, piece: Any) -> None:
        self._pieces.append(str(piece))
        self._deltas.arguments(str(piece))

    def whole(self) -> dict[str, Any]:
        if not self._pieces:
            return self._start
        return {**self._start, "input": dict(Call.parse("", "".join(self._pieces)).arguments)}


Block = TextBlock | ThinkingBlock | CallBlock | HostedBlock


@dataclass
class Turn:
    """One reply so far. It takes several requests if the server pauses it."""

    blocks: list[Block] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    container: dict[str, Any] = field(default_factory=dict)
    """Where the server ran code."""
    paused: bool = False
