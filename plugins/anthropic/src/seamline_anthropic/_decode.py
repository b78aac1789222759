"""The bytes of a Messages stream, as a response."""

from contextlib import suppress
from typing import Any, Literal

from seamline import Deltas, Message, ModelError, Response, Usage
from seamline_anthropic._blocks import Block, CallBlock, HostedBlock, TextBlock, ThinkingBlock, Turn
from seamline_anthropic._hosted import is_hosted, with_uses
from seamline_http import BadReply, ErrorReply, EventReader, as_object, load_json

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
_ORDINARY_ENDS = ("end_turn", "tool_use", "stop_sequence", "stop", "tool_calls")


class MessagesDecoder:
    """Adds one stream to a turn, reporting it to `deltas`. Events and blocks of unknown types are skipped."""

    def __init__(
        self, deltas: Deltas, turn: Turn, *, origin: str, server: str, think_tags: bool, caches_long: bool
    ) -> None:
        self._deltas, self._turn, self._think_tags = deltas, turn, think_tags
        self._origin, self._server = origin, server
        self._caches_long = caches_long  # decides for a server that does not say how long it keeps what it wrote
        self._events = EventReader()
        self._blocks: list[Block] = []
        self._open: dict[int | None, Block | None] = {}  # by index, and the newest under None
        self._counts: dict[str, int] = {}
        self._spent_before = turn.usage
        self._calls = sum(type(block) is CallBlock for block in turn.blocks)
        self._reason = self._explanation = ""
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
        if reason in ("error", "abort"):
            raise ErrorReply(f"the stop reason is '{reason}'")
        turn = self._turn
        turn.blocks += self._blocks
        turn.paused = reason == "pause_turn"
        message = Message("assistant", tuple(self._parts()))
        known = turn.paused or reason in _FINISHES or reason in _ORDINARY_ENDS
        if not known and not message.calls and not message.text.strip():
            raise ErrorReply(f"the reply is empty, and its stop reason is '{reason}'")
        return Response(message, turn.usage, _FINISHES.get(reason, "stop"), self._explanation)

    def _parts(self) -> list[Any]:
        items: list[object] = []
        for block in self._turn.blocks:
            items += [block.whole()] if isinstance(block, HostedBlock) else block.parts()
        return with_uses(items, {"server": self._server, "container": self._turn.container})

    def _whole(self, body: bytes) -> None:
        """Some servers ignore `stream`, or report an error as plain JSON under status 200."""
        if (message := as_object(load_json(body))).get("error"):
            raise _failure(message)
        if not isinstance(message.get("content"), list):
            raise BadReply("JSON that is not a message", body)
        self._event("message_start", {"message": message})
        self._event("message_delta", {"delta": message})

    def _event(self, kind: Any, event: dict[str, Any]) -> None:
        if kind == "content_block_start":
            self._begin(_index(event), as_object(event.get("content_block")))
        elif kind == "message_start":
            if self._blocks:  # a gateway began again, and readers have heard the first attempt
                raise BadReply("a second reply inside the first", cut=True)
            message = as_object(event.get("message"))
            self._count(as_object(message.get("usage")))
            for index, block in enumerate(content if isinstance(content := message.get("content"), list) else ()):
                self._begin(index, as_object(block))
        elif kind == "message_delta":
            self._count(as_object(event.get("usage")))
            self._note_ending(as_object(event.get("delta")))
        elif kind == "message_stop":
            self._done = True
        elif kind == "error" or event.get("error"):
            raise _failure(event)
        elif "choices" in event or str(kind).startswith("response."):
            raise BadReply("an event of another format than Messages", event)

    def _note_ending(self, ending: dict[str, Any]) -> None:
        self._reason = str(ending.get("stop_reason") or self._reason)
        details = as_object(ending.get("stop_details"))
        self._explanation = str(details.get("explanation") or details.get("category") or self._explanation)
        if container := as_object(ending.get("container")):
            self._turn.container = {name: container.get(name) for name in ("id", "expires_at")}

    def _begin(self, index: int | None, start: dict[str, Any]) -> Block | None:
        """An opening event always begins a block, even under an index that was used before."""
        if len(self._blocks) >= MAX_BLOCKS or len(self._open) > MAX_BLOCKS:
            raise BadReply(f"more than {MAX_BLOCKS} blocks in one reply")
        block: Block | None = None
        if (kind := start.get("type")) == "text":
            first = not any(type(earlier) is TextBlock for earlier in self._blocks)
            block = TextBlock(self._deltas, self._think_tags and first, self._server)
            block.add(_string(start, "text"))
            if isinstance(citations := start.get("citations"), list):
                block.citations += map(as_object, citations)
        elif kind in ("thinking", "redacted_thinking"):
            block = ThinkingBlock(self._deltas, self._origin, _string(start, "data"))
            block.add(_string(start, "thinking"))
            block.signature.append(_string(start, "signature"))
        elif kind == "tool_use":
            block = CallBlock(self._deltas, self._calls, _string(start, "name"), start.get("input"))
            self._calls += 1
        elif is_hosted(kind):
            block = HostedBlock(self._deltas, start)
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
            if isinstance(block, CallBlock | HostedBlock):
                block.add(piece)
            elif block or index not in self._open:
                raise BadReply("arguments that belong to no tool call", event)
        elif kind == "citations_delta" and type(block) is TextBlock:
            block.citations.append(as_object(delta.get("citation")))

    def _count(self, usage: dict[str, Any]) -> None:
        """Counts are totals so far, so a later one replaces an earlier. Some servers end with zeros for the input."""
        thinking = as_object(usage.get("output_tokens_details")).get("thinking_tokens")
        given = {**usage, "thinking_tokens": thinking}
        given |= as_object(usage.get("cache_creation")) | as_object(usage.get("server_tool_use"))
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
        used = Usage(
            input_tokens=fresh + read + written,
            output_tokens=made,
            reasoning_tokens=thought,
            cache_read_tokens=read,
            cache_write_tokens=written,
            long_cache_write_tokens=max(long, 0),
            web_searches=self._counts.get("web_search_requests", 0),
            code_executions=sum(type(block) is HostedBlock and block.runs_code for block in self._blocks),
        )
        self._turn.usage = self._spent_before + used if self._turn.paused else used
        self._deltas.usage(self._turn.usage)


def _failure(report: Any) -> ErrorReply:
    """An error inside a reply has no status, so one about billing is given the status that it would have had."""
    with suppress(BadReply):
        error = as_object(as_object(load_json(report) if isinstance(report, bytes) else report).get("error"))
        if error.get("type") == "billing_error":
            return ErrorReply({"error": {**error, "status": 402}})
    return ErrorReply(report)


def _index(event: dict[str, Any]) -> int | None:
    return index if type(index := event.get("index")) is int else None


def _string(fields: dict[str, Any], name: str) -> str:
    if isinstance(value := fields.get(name), str):
        return value
    if value is not None:
        raise BadReply(f"a value for '{name}' that is not text", fields)
    return ""
