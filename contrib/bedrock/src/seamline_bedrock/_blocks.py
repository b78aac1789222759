"""The content blocks of a reply, each built from its deltas."""

import base64
import json
from typing import Any

from seamline import Call, Citation, Deltas, HostedUse, Reasoning, Text
from seamline_bedrock._encode import SYSTEM_TOOLS
from seamline_http import BadReply, Pieces, as_object

MAX_SHOWN_CHARS = 20_000
Json = dict[str, Any]


def text_in(fields: Json, name: str) -> str:
    value = fields.get(name)
    if value is not None and type(value) is not str:
        raise BadReply(f"a value for '{name}' that is not text", fields)
    return value or ""


class TextBlock:
    def __init__(self, deltas: Deltas) -> None:
        self.pieces = Pieces(deltas.text)
        self.citations: list[Citation] = []

    def part(self) -> Text | None:
        text = self.pieces.finish()
        return Text(text, citations=tuple(dict.fromkeys(self.citations))) if text else None


class ReasoningBlock:
    """Only a signed or redacted one gets `opaque`, and so can go back."""

    def __init__(self, deltas: Deltas, origin: str | None) -> None:
        self._pieces, self._origin = Pieces(deltas.reasoning), origin
        self._signature: list[str] = []
        self._redacted: list[bytes] = []

    def add(self, delta: Json) -> None:
        self._pieces.add(text_in(delta, "text"))
        self._signature.append(text_in(delta, "signature"))
        if sealed := text_in(delta, "redactedContent"):
            try:
                self._redacted.append(base64.b64decode(sealed))  # each piece is in base64 by itself
            except ValueError:
                raise BadReply("redacted reasoning that is not base64", delta) from None

    def part(self) -> Reasoning | None:
        text = self._pieces.finish()
        if self._redacted:
            return Reasoning(
                text, {"origin": self._origin, "data": base64.b64encode(b"".join(self._redacted)).decode()}
            )
        if signature := "".join(self._signature):
            return Reasoning(text, {"origin": self._origin, "signature": signature})
        return Reasoning(text) if text else None


class CallBlock:
    def __init__(self, deltas: Deltas, index: int, name: str) -> None:
        self._deltas, self._index, self._name = deltas, index, name
        self._pieces: list[str] = []
        self.add("")

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        self._deltas.arguments(piece, index=self._index, name=self._name)

    def part(self) -> Call:
        return Call.parse(self._name, "".join(self._pieces))


class HostedBlock:
    """The use of a tool that the service runs, with its result. It can go back only if both came."""

    def __init__(self, deltas: Deltas, start: Json) -> None:
        self._deltas, self._start = deltas, start
        self._pieces: list[str] = []
        name = text_in(start, "name")
        self.tool = next((ours for ours, theirs in SYSTEM_TOOLS.items() if theirs == name), name)
        self.result: Json = {}
        self.content: list[Any] = []

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        self._deltas.arguments(piece)  # with no name, this only shows that the stream is alive

    def part(self) -> HostedUse:
        given = dict(Call.parse("", "".join(self._pieces)).arguments)
        kept = None
        if self.result and self.content:
            use, result = {**self._start, "input": given}, {**self.result, "content": self.content}
            kept = {"blocks": [{"toolUse": use}, {"toolResult": result}]}
        outputs = [item.get("json", item.get("text")) for item in map(as_object, self.content)]
        return HostedUse(self.tool, _shown(list(given.values())), _shown(outputs), kept)


def _shown(values: list[Any]) -> str:
    lines = [value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in values]
    return "\n".join(lines)[:MAX_SHOWN_CHARS]


Block = TextBlock | ReasoningBlock | CallBlock | HostedBlock
