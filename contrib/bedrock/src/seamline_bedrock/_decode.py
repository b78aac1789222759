"""The bytes of a ConverseStream reply, as a response."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from seamline import Citation, Deltas, Message, Response, Usage
from seamline_bedrock._blocks import (
    Block,
    CallBlock,
    HostedBlock,
    Json,
    ReasoningBlock,
    TextBlock,
    text_in,
)
from seamline_bedrock._events import EventReader
from seamline_http import BadReply, ErrorReply, as_list, as_object, dump_json, load_json

MAX_BLOCKS = 2000
_FINISHES: dict[str, Literal["stop", "length", "refusal"]] = {
    **dict.fromkeys(("end_turn", "tool_use", "stop_sequence"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("guardrail_intervened", "content_filtered", "refusal"), "refusal"),
}
B = TypeVar("B", bound=Block)


class ConverseDecoder:
    """Decodes one reply, reporting it to `deltas` as it arrives. Events and blocks of unknown kinds are skipped.

    `file_named` gives the name of the file that a citation's title stands for.
    """

    def __init__(
        self, deltas: Deltas, *, origin: str | None, caches_long: bool, file_named: Callable[[str], str]
    ) -> None:
        self._deltas, self._origin, self._caches_long, self._file_named = deltas, origin, caches_long, file_named
        self._events = EventReader()
        self._body = bytearray()  # of a reply that is not streamed
        self._blocks: list[Block] = []
        self._open: dict[str, Block] = {}  # by index
        self._hosted: dict[str, HostedBlock] = {}  # by id
        self._calls = 0
        self._usage: Usage | None = None
        self._reason = self._explanation = ""

    def feed(self, chunk: bytes) -> bool:
        for name, event in self._events.feed(chunk):
            if name == "contentBlockDelta":
                self._delta(str(event.get("contentBlockIndex")), as_object(event.get("delta")))
            elif name == "contentBlockStart":
                self._start(str(event.get("contentBlockIndex")), as_object(event.get("start")))
            elif name == "messageStop":
                self._stop(event)
            elif name == "metadata":
                self._count(as_object(event.get("usage")))
        return bool(self._reason and self._usage)

    def finish(self) -> Response:
        reason = self._reason
        if not reason or self._usage is None:
            raise BadReply("a reply that ended before it was complete", cut=True)
        parts = [block.part() for block in self._blocks]
        message = Message("assistant", tuple([part for part in parts if part is not None]))
        is_empty = not message.calls and not message.text.strip()
        if reason.startswith("malformed") or (is_empty and reason not in _FINISHES):
            raise ErrorReply(f"the model gave no usable reply ({reason})")
        finish = _FINISHES.get(reason, "stop")
        return Response(message, self._usage, finish, (self._explanation or reason) if finish == "refusal" else "")

    def _begin(self, index: str, block: B) -> B:
        if len(self._blocks) >= MAX_BLOCKS:
            raise BadReply(f"more than {MAX_BLOCKS} blocks in one reply")
        self._blocks.append(block)
        self._open[index] = block
        return block

    def _start(self, index: str, start: Json) -> None:
        """Text and reasoning have no such event."""
        use, result = as_object(start.get("toolUse")), as_object(start.get("toolResult"))
        if use.get("type") == "server_tool_use":
            self._hosted[text_in(use, "toolUseId")] = self._begin(index, HostedBlock(self._deltas, use))
        elif use:
            self._begin(index, CallBlock(self._deltas, self._calls, text_in(use, "name")))
            self._calls += 1
        elif hosted := self._hosted.get(text_in(result, "toolUseId")):
            hosted.result = result
            self._open[index] = hosted

    def _delta(self, index: str, delta: Json) -> None:
        block = self._open.get(index)
        if "text" in delta or "citation" in delta:
            if type(block) is not TextBlock:
                block = self._begin(index, TextBlock(self._deltas))
            block.pieces.add(text_in(delta, "text"))
            if "citation" in delta:
                block.citations.append(self._citation(as_object(delta["citation"])))
        elif "reasoningContent" in delta:
            if type(block) is not ReasoningBlock:
                block = self._begin(index, ReasoningBlock(self._deltas, self._origin))
            block.add(as_object(delta["reasoningContent"]))
        elif "toolUse" in delta:
            if not isinstance(block, CallBlock | HostedBlock):
                raise BadReply("arguments that belong to no tool call", delta)
            block.add(text_in(as_object(delta["toolUse"]), "input"))
        elif "toolResult" in delta and type(block) is HostedBlock:
            block.content += as_list(delta["toolResult"])

    def _citation(self, source: Json) -> Citation:
        web = as_object(as_object(source.get("location")).get("web"))
        quote = "".join([text_in(as_object(passage), "text") for passage in as_list(source.get("sourceContent"))])
        title = self._file_named(text_in(source, "title")) or text_in(web, "domain")
        return Citation(text_in(web, "url"), title, quote)

    def _stop(self, event: Json) -> None:
        self._reason = text_in(event, "stopReason")
        claudes = as_object(as_object(event.get("additionalModelResponseFields")).get("delta"))
        self._explanation = text_in(as_object(claudes.get("stop_details")), "explanation")

    def _count(self, usage: dict[str, Any]) -> None:
        counts = {name: n for name, n in usage.items() if type(n) is int and 0 <= n < 2**53}
        read, written = counts.get("cacheReadInputTokens", 0), counts.get("cacheWriteInputTokens", 0)
        tools = [block.tool for block in self._hosted.values()]
        self._usage = Usage(
            input_tokens=counts.get("inputTokens", 0) + read + written,
            output_tokens=counts.get("outputTokens", 0),
            cache_read_tokens=read,
            cache_write_tokens=written,
            long_cache_write_tokens=written if self._caches_long else 0,
            web_searches=tools.count("web_search"),
            code_executions=tools.count("code_execution"),
        )
        self._deltas.usage(self._usage)


class WholeDecoder(ConverseDecoder):
    """Decodes a reply of Converse, which is one JSON document, as the events that would have streamed it."""

    def feed(self, chunk: bytes) -> bool:
        self._body += chunk
        return False

    def finish(self) -> Response:
        reply = as_object(load_json(bytes(self._body)))
        message = as_object(as_object(reply.get("output")).get("message"))
        for position, block in enumerate(map(as_object, as_list(message.get("content")))):
            index, use = str(position), as_object(block.get("toolUse"))
            if use:
                self._start(index, block)
                self._delta(index, {"toolUse": {"input": dump_json(use.get("input") or {}).decode()}})
            elif "reasoningContent" in block:
                thought = as_object(block["reasoningContent"])
                self._delta(index, {"reasoningContent": thought.get("reasoningText") or thought})
            else:
                self._delta(index, block)
        self._stop(reply)
        self._count(as_object(reply.get("usage")))
        return super().finish()
