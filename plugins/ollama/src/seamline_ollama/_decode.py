"""The bytes of Ollama's replies, as values."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from seamline import Call, Deltas, Message, ModelError, Reasoning, Response, Text, ToolSpec, Usage
from seamline_http import BadReply, ErrorReply, LineReader, Pieces, ThinkSplitter, load_json

MAX_CALLS = 1000
_TOKENS_OF_SILENCE = 8  # an empty reply takes an end token, and perhaps an empty block of reasoning


class ObjectDecoder:
    """A reply that is one JSON object."""

    def __init__(self) -> None:
        self._body = bytearray()

    def feed(self, chunk: bytes) -> bool:
        self._body += chunk
        return False

    def finish(self) -> dict[str, Any]:
        return _checked(load_json(bytes(self._body)))


class ChatDecoder:
    """Decodes one reply, reporting it to `deltas` as it arrives. With `forced` tools, its text is a call to one.

    `note_speed` gets the tokens that the model wrote in a second.
    """

    def __init__(
        self, deltas: Deltas, *, has_tools: bool, forced: Sequence[ToolSpec], note_speed: Callable[[float], None]
    ) -> None:
        self._note_speed = note_speed
        self._deltas, self._has_tools, self._forced = deltas, has_tools, forced
        self._lines = LineReader()
        self._thoughts, self._words = Pieces(deltas.reasoning), Pieces(deltas.arguments if forced else deltas.text)
        self._content = ThinkSplitter(self._thoughts, self._words)
        self._calls: list[Call] = []
        self._usage = Usage()
        self._reason: str | None = None

    def feed(self, chunk: bytes) -> bool:
        for line in self._lines.feed(chunk):  # noqa: SIM110 (a generator for each delta would cost more)
            if line and not line.isspace() and self._take(load_json(line)):
                return True
        return False

    def finish(self) -> Response:
        if self._reason is None and (rest := self._lines.rest().strip()):
            try:
                last = load_json(rest)
            except BadReply:
                if not rest.startswith(b"{"):
                    raise
            else:
                self._take(last)
        # Without a reason, `done` can also mean that the model's process went away.
        if self._reason not in ("stop", "length"):
            raise BadReply("a reply that ended before it was complete", self._reason or "", cut=True)
        self._content.finish()
        cut, text, calls = self._reason == "length", self._words.finish(), self._calls
        if self._forced:
            text, calls = "", self._forced_calls(text, cut)
        parts: list[Reasoning | Text | Call] = []
        if thoughts := self._thoughts.finish():
            field = "content" if self._content.found else "thinking"
            parts.append(Reasoning(thoughts, {"field": field}))
        if text:
            parts.append(Text(text))
        parts += calls
        if self._has_tools and not (parts or cut) and self._usage.output_tokens > _TOKENS_OF_SILENCE:
            raise ModelError(
                f"Ollama passed on none of the model's {self._usage.output_tokens} tokens, as happens when a call "
                "is malformed or names an unknown tool. Try again, or use a stronger model.",
                "protocol",
                retryable=True,
            )
        return Response(Message("assistant", tuple(parts)), self._usage, "length" if cut else "stop")

    def _take(self, line: Any) -> bool:
        if type(line) is not dict or "error" in line:
            _checked(line)
        if type(message := line.get("message")) is dict:
            if thought := message.get("thinking"):
                self._thoughts.add(_text(thought))
            if content := message.get("content"):
                self._content.feed(content if type(content) is str else _text(content))
            if calls := message.get("tool_calls"):
                for call in calls if isinstance(calls, list) else [calls]:
                    self._call(call)
            elif not (thought or content) and line.get("logprobs"):  # a token of a call that is being held back
                self._deltas.arguments(" ")
        elif message is not None or "done" not in line:
            raise BadReply("JSON that is not part of an Ollama chat", line)
        if not line.get("done"):
            return False
        self._usage = Usage(_count(line.get("prompt_eval_count")), _count(line.get("eval_count")))
        self._deltas.usage(self._usage)
        if nanoseconds := _count(line.get("eval_duration")):
            self._note_speed(self._usage.output_tokens * 1e9 / nanoseconds)
        self._reason = str(line.get("done_reason") or ("stop" if self._usage.output_tokens else ""))
        return True

    def _call(self, call: Any) -> None:
        """Calls arrive whole, so their ids and indexes, which may be absent or repeated, do not matter."""
        if not isinstance(call, dict) or not isinstance(function := call.get("function"), dict):
            raise BadReply("a tool call with no function", call)
        if len(self._calls) == MAX_CALLS:
            raise BadReply(f"more than {MAX_CALLS} tool calls in one reply")
        self._calls.append(self._reported(Call.parse(str(function.get("name") or ""), function.get("arguments"))))

    def _reported(self, call: Call) -> Call:
        self._deltas.arguments(json.dumps(call.arguments, ensure_ascii=False), index=len(self._calls), name=call.name)
        return call

    def _forced_calls(self, text: str, cut: bool) -> list[Call]:
        calls = self._calls  # with some templates, Ollama recognises the call itself
        if not calls:
            written = Call.parse("", text).arguments
            calls = [Call.parse(str(written.get("name")), written.get("arguments"))]
        if all(any(call.name == tool.name for tool in self._forced) for call in calls):
            return self._calls or [self._reported(calls[0])]
        if cut:
            return []
        problem = "The reply is not the call that tool_choice demands: this server does not enforce `format`."
        raise ModelError(f'{problem} Set tool_choice to "auto", or use a local model.', "unsupported")


def _checked(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadReply("JSON that is not an object", value)
    if value.get("error"):
        raise ErrorReply(value)
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise BadReply("content that is not text", value)
    return value


def _count(value: Any) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < 2**53 else 0
