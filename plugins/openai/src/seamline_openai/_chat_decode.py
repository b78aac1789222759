"""The bytes of a Chat Completions stream, as a response."""

from typing import Any, Literal

from seamline import Call, Deltas, Message, Reasoning, Response, Text, Usage
from seamline_http import BadReply, ErrorReply, EventReader, load_json
from seamline_openai._chat_calls import CallAssembler
from seamline_openai._think import Pieces, ThinkSplitter

MAX_UNSTREAMED_BYTES = 16_000_000
_NO_USAGE = Usage()
_FAILURES = ("error", "abort", "network_error", "insufficient_system_resource")
_Finish = Literal["length", "refusal"]
_FINISHES: dict[str, _Finish] = {
    **dict.fromkeys(("length", "max_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "sensitive"), "refusal"),
}


class ChatDecoder:
    """Decodes one reply, reporting it to `deltas` as it arrives."""

    def __init__(self, deltas: Deltas) -> None:
        self._deltas = deltas
        self._events = EventReader()
        self._unstreamed: bytearray | None = bytearray()  # all bytes so far, until an event shows that this is a stream
        self._text, self._reasoning = Pieces(deltas.text), Pieces(deltas.reasoning)
        self._content = ThinkSplitter(self._reasoning, self._text)
        self._calls = CallAssembler()
        self._reasoning_field: str | None = None
        self._details: list[dict[str, Any]] = []
        self._usage = _NO_USAGE
        self._reason = ""
        self._refused = self._done = False

    def feed(self, chunk: bytes) -> bool:
        events = self._events.feed(chunk)
        if events:
            self._unstreamed = None
        elif self._unstreamed is not None:
            self._unstreamed += chunk
            if len(self._unstreamed) > MAX_UNSTREAMED_BYTES:
                raise BadReply(f"{MAX_UNSTREAMED_BYTES // 10**6} MB without an event")
        for name, data in events:
            if name == "error":
                raise ErrorReply(data)
            if data.startswith(b"[DONE]"):
                self._done = True
                break
            if data and name != "ping":
                self._chunk(load_json(data))
        return self._done

    def finish(self) -> Response:
        if self._unstreamed is not None:
            self._whole(bytes(self._unstreamed).removeprefix(b"\xef\xbb\xbf").strip())
        if not (self._done or self._reason):
            raise BadReply("a reply that ended before it was complete", cut=True)
        self._content.finish()
        parts: list[Reasoning | Text | Call] = []
        if (reasoning := self._reasoning.finish()) or self._details:
            opaque: dict[str, Any] = {"field": self._reasoning_field or ("content" if self._content.found else None)}
            parts.append(
                Reasoning(reasoning, opaque | {"reasoning_details": self._details} if self._details else opaque)
            )
        if text := self._text.finish():
            parts.append(Text(text))
        parts += self._calls.finish()
        if not (parts or self._reason):
            raise BadReply("a reply with no content and no finish reason", cut=True)
        finish: _Finish | None = _FINISHES.get(self._reason) or ("refusal" if self._refused else None)
        return Response(Message("assistant", tuple(parts)), self._usage, finish or "stop")

    def _whole(self, body: bytes) -> None:
        """Some servers ignore `stream`, or report an error as plain JSON under status 200."""
        if not body or b"data:".startswith(body[:5]) or body.startswith((b":", b"event:", b"id:", b"retry:")):
            return
        reply = load_json(body)
        self._chunk(reply[0] if isinstance(reply, list) and len(reply) == 1 else reply)
        if not isinstance(reply, dict) or not reply.get("choices"):
            raise BadReply("JSON that is not a chat completion", body)
        self._done = True

    def _chunk(self, chunk: Any) -> None:
        if not isinstance(chunk, dict):
            if isinstance(chunk, list) and chunk and isinstance(chunk[0], dict) and chunk[0].get("error"):
                raise ErrorReply(chunk)
            raise BadReply("an event that is not an object", chunk)
        if usage := chunk.get("usage") or ("x_groq" in chunk and _object(chunk["x_groq"]).get("usage")):
            self._usage = _usage(_object(usage))
            self._deltas.usage(self._usage)
        if chunk.get("error"):
            raise ErrorReply(chunk)
        if not (choices := chunk.get("choices")):
            if chunk.get("object") == "error":
                raise ErrorReply(chunk)
            return
        if not isinstance(choices, list) or not isinstance(choice := choices[0], dict):
            raise BadReply("choices that are not a list of objects", chunk)
        if choice.get("index"):  # another of several candidates
            return
        if delta := choice.get("delta") or (self._unstreamed is not None and choice.get("message")):
            if not isinstance(delta, dict):
                raise BadReply("a delta that is not an object", chunk)
            if len(delta) == 1 and type(content := delta.get("content")) is str:
                if content:
                    self._content.feed(content)
            else:
                self._delta(delta)
        if reason := choice.get("finish_reason"):
            self._reason = str(reason).lower()
            if self._reason in _FAILURES:
                raise ErrorReply(choice.get("error") or f"the finish reason is '{self._reason}'")

    def _delta(self, delta: dict[str, Any]) -> None:
        field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if (thought := delta.get(field)) and isinstance(thought, str):
            self._reasoning_field = field
            self._reasoning.add(thought)
        if details := delta.get("reasoning_details"):
            for detail in _items(details):
                self._detail(_object(detail))
        if content := delta.get("content"):
            for part in _items(content):
                self._part(part)
        if (refusal := delta.get("refusal")) and isinstance(refusal, str):
            self._refused = True
            self._content.feed(refusal)
        if calls := delta.get("tool_calls") or (delta.get("function_call") and {"function": delta["function_call"]}):
            for position, call in enumerate(_items(calls)):
                if self._unstreamed is not None:
                    call = {**_object(call), "index": position}
                self._deltas.arguments(self._calls.add(call))

    def _part(self, part: Any) -> None:
        if isinstance(part, dict) and "thinking" in part:
            for item in _items(part["thinking"]):
                if (thought := item.get("text") if isinstance(item, dict) else item) and isinstance(thought, str):
                    self._reasoning.add(thought)
        elif text := part.get("text") if isinstance(part, dict) else part:
            if not isinstance(text, str):
                raise BadReply("content that is not text", part)
            self._content.feed(text)

    def _detail(self, detail: dict[str, Any]) -> None:
        """Signed reasoning comes in fragments, and must go back as whole blocks."""
        field = "summary" if "summary" in detail else "text"
        piece = detail[field] if isinstance(detail.get(field), str) else ""
        if piece and self._reasoning_field is None:
            self._reasoning.add(piece)
        last = self._details[-1] if self._details else {}
        same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if same and "data" not in detail and isinstance(last.get(field), str) and not last.get("signature"):
            last.update({name: value for name, value in detail.items() if value}, **{field: last[field] + piece})
        elif detail:
            self._details.append(detail)


def _usage(usage: dict[str, Any]) -> Usage:
    sent, made = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    cache = _object(usage.get("prompt_tokens_details"))
    unlisted = max(_count(usage, "total_tokens") - sent - made, 0) if sent else 0  # some count reasoning only there
    return Usage(
        input_tokens=sent,
        output_tokens=made + unlisted,
        reasoning_tokens=_count(_object(usage.get("completion_tokens_details")), "reasoning_tokens") or unlisted,
        cache_read_tokens=_count(cache, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens"),
        cache_write_tokens=_count(cache, "cache_write_tokens"),
    )


def _count(counts: dict[str, Any], name: str) -> int:
    value = counts.get(name)
    return int(value) if isinstance(value, int | float) and 0 < value < 2**53 else 0


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
