"""The bytes of a Messages stream, as a response."""

from contextlib import suppress
from typing import Any, Literal

from seamline import Deltas, Message, ModelError, Response, Usage
from seamline_anthropic._blocks import CallBlock, TextBlock, ThinkingBlock
from seamline_http import BadReply, ErrorReply, EventReader, load_json

MAX_BLOCKS = 2000
_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_FINISHES: dict[str, Literal["length", "refusal"]] = {
    "max_tokens": "length",
    "length": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "content_filter": "refusal",
    "sensitive": "refusal",
}
_Block = TextBlock | ThinkingBlock | CallBlock


class MessagesDecoder:
    """Decodes one reply, reporting it to `deltas` as it arrives. Events and blocks of unknown types are skipped."""

    def __init__(self, deltas: Deltas, origin: str, *, think_tags: bool, caches_long: bool) -> None:
        self._deltas, self._origin, self._think_tags = deltas, origin, think_tags
        self._caches_long = caches_long  # decides for a server that does not say how long it keeps what it wrote
        self._events = EventReader()
        self._blocks: list[_Block] = []
        self._open: dict[int | None, _Block | None] = {}  # by index, and the newest under None
        self._counts: dict[str, int] = {}
        self._usage = Usage()
        self._reason = ""
        self._done = False

    def feed(self, chunk: bytes) -> bool:
        for name, data in self._events.feed(chunk):
            if name == "error":
                raise _failure(data)
            if not data or name == "ping" or data == b"[DONE]":
                continue
            if type(event := load_json(data)) is not dict:
                raise BadReply("an event that is not an object", data)
            if (kind := event.get("type") or name) == "content_block_delta":
                self._delta(event)
            else:
                self._event(kind, event)
                if self._done:
                    break
        return self._done

    def finish(self) -> Response:
        body = self._events.unstreamed()
        if body is not None:
            self._whole(body)
        if not (reason := self._reason):
            raise BadReply("a reply that ended before it was complete", cut=True)
        if reason == "schema_enforcement_failed":
            problem = "The server could not hold the reply to its schema, so it was discarded."
            raise ModelError(f"{problem} Try again, or simplify the schema.", "protocol", retryable=True)
        if reason == "pause_turn":
            problem = "The server paused the reply to run tools of its own, which this plugin cannot continue."
            raise ModelError(f"{problem} Turn those tools off.", "unsupported")
        if reason in ("error", "abort"):
            raise ErrorReply(f"the stop reason is '{reason}'")
        parts = tuple([part for block in self._blocks for part in block.parts()])
        return Response(Message("assistant", parts), self._usage, _FINISHES.get(reason, "stop"))

    def _whole(self, body: bytes) -> None:
        """Some servers ignore `stream`, or report an error as plain JSON under status 200."""
        if (message := _object(load_json(body))).get("error"):
            raise _failure(message)
        if not isinstance(message.get("content"), list):
            raise BadReply("JSON that is not a message", body)
        self._event("message_start", {"message": message})
        self._event("message_delta", {"delta": message})

    def _event(self, kind: Any, event: dict[str, Any]) -> None:
        if kind == "content_block_start":
            self._begin(_index(event), _object(event.get("content_block")))
        elif kind == "message_start":
            if self._blocks:  # a gateway began again, and readers have heard the first attempt
                raise BadReply("a second reply inside the first", cut=True)
            message = _object(event.get("message"))
            self._count(_object(message.get("usage")))
            for index, block in enumerate(content if isinstance(content := message.get("content"), list) else ()):
                self._begin(index, _object(block))
        elif kind == "message_delta":
            self._count(_object(event.get("usage")))
            self._reason = str(_object(event.get("delta")).get("stop_reason") or self._reason)
        elif kind == "message_stop":
            self._done = True
        elif kind == "error" or event.get("error"):
            raise _failure(event)
        elif "choices" in event or str(kind).startswith("response."):
            raise BadReply("an event of another format than Messages", event)

    def _begin(self, index: int | None, start: dict[str, Any]) -> _Block | None:
        """An opening event always begins a block, even under an index that was used before."""
        if len(self._blocks) >= MAX_BLOCKS or len(self._open) > MAX_BLOCKS:
            raise BadReply(f"more than {MAX_BLOCKS} blocks in one reply")
        block: _Block | None = None
        if (kind := start.get("type")) == "text":
            first = not any(type(earlier) is TextBlock for earlier in self._blocks)
            block = TextBlock(self._deltas, self._think_tags and first)
            block.add(_string(start, "text"))
        elif kind in ("thinking", "redacted_thinking"):
            block = ThinkingBlock(self._deltas, self._origin, _string(start, "data"))
            block.add(_string(start, "thinking"))
            block.signature.append(_string(start, "signature"))
        elif kind == "tool_use":
            block = CallBlock(self._deltas, _string(start, "name"), start.get("input"))
        if block:
            self._blocks.append(block)
        self._open[index] = self._open[None] = block
        return block

    def _delta(self, event: dict[str, Any]) -> None:
        if type(delta := event.get("delta")) is not dict:
            raise BadReply("a delta that is not an object", event)
        kind, index = delta.get("type"), _index(event)
        block = self._open.get(index)
        if kind == "text_delta":
            if type(block) is not TextBlock:  # some servers open no block
                block = self._begin(index, {"type": "text"})
            assert block
            block.add(_string(delta, "text"))
        elif kind in ("thinking_delta", "signature_delta"):
            if type(block) is not ThinkingBlock:
                block = self._begin(index, {"type": "thinking"})
            assert type(block) is ThinkingBlock
            block.add(_string(delta, "thinking"))
            block.signature.append(_string(delta, "signature"))
        elif kind == "input_json_delta" and (piece := delta.get("partial_json")):
            if type(block) is CallBlock:
                block.add(piece)
            elif block or index not in self._open:
                raise BadReply("arguments that belong to no tool call", event)

    def _count(self, usage: dict[str, Any]) -> None:
        """Counts are totals so far, so a later one replaces an earlier. Some servers end with zeros for the input."""
        thinking = _object(usage.get("output_tokens_details")).get("thinking_tokens")
        given = {**usage, **_object(usage.get("cache_creation")), "thinking_tokens": thinking}
        counts = {name: int(n) for name, n in given.items() if isinstance(n, int | float) and 0 <= n < 2**53}
        if not any(map(counts.get, _INPUTS)):
            counts = {name: count for name, count in counts.items() if count}
        self._counts |= counts
        fresh, read, written = [self._counts.get(name, 0) for name in _INPUTS]
        made, thought = self._counts.get("output_tokens", 0), self._counts.get("thinking_tokens", 0)
        if self._caches_long:
            long = written - self._counts.get("ephemeral_5m_input_tokens", 0)
        else:
            long = self._counts.get("ephemeral_1h_input_tokens", 0)
        self._usage = Usage(fresh + read + written, made, thought, read, written, long_cache_write_tokens=max(long, 0))
        self._deltas.usage(self._usage)


def _failure(report: Any) -> ErrorReply:
    """An error inside a reply has no status, so one about billing is given the status that it would have had."""
    with suppress(BadReply):
        error = _object(_object(load_json(report) if isinstance(report, bytes) else report).get("error"))
        if error.get("type") == "billing_error":
            return ErrorReply({"error": {**error, "status": 402}})
    return ErrorReply(report)


def _index(event: dict[str, Any]) -> int | None:
    return index if type(index := event.get("index")) is int else None


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _string(fields: dict[str, Any], name: str) -> str:
    if isinstance(value := fields.get(name), str):
        return value
    if value is not None:
        raise BadReply(f"a value for '{name}' that is not text", fields)
    return ""
