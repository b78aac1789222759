"""The bytes of a Chat Completions stream, as a response."""

import re
from typing import Any, Literal

from seamline import Call, Deltas, HostedUse, Message, Reasoning, Response, Text
from seamline_http import BadReply, ErrorReply, Pieces, ThinkSplitter, as_object
from seamline_openai._chat_calls import CallAssembler
from seamline_openai._citations import read_citations
from seamline_openai._shapes import one_or_many
from seamline_openai._stream import StreamDecoder

_FAILURES = ("error", "abort", "network_error", "insufficient_system_resource")
_LENGTHS = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
_STOPS = ("", "stop", "end_turn", "stop_sequence", "eos", "eos_token")
# Gemini's own reasons come alone, or after a label, as in "function_call_filter: MALFORMED_FUNCTION_CALL".
_BAD_CALL = re.compile("malformed|unexpected_tool_call")
_REFUSAL = re.compile("content_filter|refusal|safety|sensitive|recitation|prohibited|blocklist|spii|guardrail")
_MAX_SEARCHES_SHOWN = 100


class ChatDecoder(StreamDecoder):
    def __init__(self, deltas: Deltas) -> None:
        super().__init__(deltas)
        self._text, self._reasoning = Pieces(deltas.text), Pieces(deltas.reasoning)
        self._content = ThinkSplitter(self._reasoning, self._text)
        self._calls = CallAssembler(deltas)
        self._reasoning_field: str | None = None
        self._details: list[dict[str, Any]] = []
        self._annotations: list[Any] = []
        self._sources: dict[str, list[Any]] = {}
        self._reason = ""
        self._refused = False
        self._streamed = True

    def _response(self) -> Response:
        if not (self._done or self._reason):
            raise BadReply("a reply that ended before it was complete", cut=True)
        self._content.finish()
        parts: list[Reasoning | HostedUse | Text | Call] = []
        if (reasoning := self._reasoning.finish()) or self._details:
            opaque: dict[str, Any] = {"field": self._reasoning_field or ("content" if self._content.found else None)}
            parts.append(
                Reasoning(reasoning, opaque | {"reasoning_details": self._details} if self._details else opaque)
            )
        parts += [HostedUse("web_search")] * min(self._usage.web_searches, _MAX_SEARCHES_SHOWN)  # only a count is known
        text, calls = self._text.finish(), self._calls.finish()
        if text:
            listed = [source for sources in self._sources.values() for source in sources]
            parts.append(Text(text, citations=read_citations([*listed, *self._annotations])))
        parts += calls
        if not (parts or self._reason):
            raise BadReply("a reply with no content and no finish reason", cut=True)
        finish = self._finish()
        if finish == "stop" and self._reason not in _STOPS and not (text.strip() or calls):
            raise BadReply("no answer, with the finish reason", self._reason, cut=True)
        detail = self._reason[:200] if finish == "refusal" and self._reason not in _STOPS else ""
        return Response(Message("assistant", tuple(parts)), self._usage, finish, detail)

    def _finish(self) -> Literal["stop", "length", "refusal"]:
        if self._reason in _LENGTHS:
            return "length"
        return "refusal" if self._refused or _REFUSAL.search(self._reason) else "stop"

    def _whole(self, reply: dict[str, Any]) -> None:
        self._streamed = False
        self._event("", reply)
        if not reply.get("choices"):
            raise BadReply("JSON that is not a chat completion", reply)
        self._done = True

    def _event(self, name: str, chunk: dict[str, Any]) -> None:
        if usage := chunk.get("usage") or ("x_groq" in chunk and as_object(chunk["x_groq"]).get("usage")):
            self._count(usage)
        if chunk.get("error"):
            raise ErrorReply(chunk)
        if "citations" in chunk or "search_results" in chunk:  # Perplexity's, repeated whole in each chunk
            self._sources |= {
                name: one_or_many(chunk[name]) for name in ("citations", "search_results") if chunk.get(name)
            }
        if not (choices := chunk.get("choices")):
            if as_object(chunk.get("base_resp")).get("status_code"):  # MiniMax, under status 200
                raise ErrorReply(chunk)
            if chunk.get("object") == "error":
                raise ErrorReply(chunk)
            return
        if not isinstance(choices, list) or not isinstance(choice := choices[0], dict):
            raise BadReply("choices that are not a list of objects", chunk)
        if choice.get("index"):  # another of several candidates
            return
        if delta := choice.get("delta") or (not self._streamed and choice.get("message")):
            if not isinstance(delta, dict):
                raise BadReply("a delta that is not an object", chunk)
            if len(delta) == 1 and type(content := delta.get("content")) is str:
                if content:
                    self._content.feed(content)
            else:
                self._delta(delta)
        if reason := choice.get("finish_reason"):
            self._end(str(reason).lower(), choice)

    def _end(self, reason: str, choice: dict[str, Any]) -> None:
        native = str(choice.get("native_finish_reason")).lower()  # OpenRouter's, of the service behind it
        if _BAD_CALL.search(native) or _REFUSAL.search(native):
            reason = native
        self._reason = reason
        if _BAD_CALL.search(reason):
            raise BadReply("a malformed tool call, with the finish reason", reason, cut=True)
        if reason in _FAILURES:
            raise ErrorReply(choice.get("error") or f"the finish reason is '{reason}'")

    def _delta(self, delta: dict[str, Any]) -> None:
        field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if (thought := delta.get(field)) and isinstance(thought, str):
            self._reasoning_field = field
            self._reasoning.add(thought)
        if details := delta.get("reasoning_details"):
            for detail in one_or_many(details):
                self._detail(as_object(detail))
        if content := delta.get("content"):
            for part in one_or_many(content):
                self._part(part)
        if annotations := delta.get("annotations"):
            self._annotations += one_or_many(annotations)
        if (refusal := delta.get("refusal")) and isinstance(refusal, str):
            self._refused = True
            self._content.feed(refusal)
        if calls := delta.get("tool_calls") or (delta.get("function_call") and {"function": delta["function_call"]}):
            for position, call in enumerate(one_or_many(calls)):
                if not self._streamed:
                    call = {**as_object(call), "index": position}
                self._calls.add(call)

    def _part(self, part: Any) -> None:
        if isinstance(part, dict) and "thinking" in part:
            for item in one_or_many(part["thinking"]):
                if (thought := item.get("text") if isinstance(item, dict) else item) and isinstance(thought, str):
                    self._reasoning_field = "thinking"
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
