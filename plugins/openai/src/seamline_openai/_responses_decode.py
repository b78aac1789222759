"""The bytes of a Responses stream, as a response."""

from collections import Counter
from typing import Any, Literal

from seamline import Deltas, Message, Response
from seamline_http import BadReply, ErrorReply, as_object
from seamline_openai._responses_items import Output
from seamline_openai._shapes import as_text, one_or_many
from seamline_openai._stream import StreamDecoder

_DELTAS = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
}
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled", "response.done")


class ResponsesDecoder(StreamDecoder):
    """`unmarked_limit` is the output limit, for a server that may call a reply complete although the limit cut it."""

    def __init__(self, deltas: Deltas, unmarked_limit: int | None = None) -> None:
        super().__init__(deltas)
        self._output = Output(deltas)
        self._limit = unmarked_limit
        self._finish: Literal["stop", "length", "refusal"] | None = None
        self._refused = False

    def _event(self, name: str, event: dict[str, Any]) -> None:
        if type(label := event.get("type", name)) is not str:
            raise BadReply("an event whose type is not text", event)
        if kind := _DELTAS.get(label):
            if piece := event.get("delta"):
                if type(piece) is not str:
                    raise BadReply("a delta that is not text", event)
                self._output.find(kind, event).add(piece)
                if label == "response.refusal.delta":
                    self._refused = True
        elif label == "response.output_item.added":
            self._output.begin(_item(event.get("item")), event.get("output_index"))
        elif label == "response.output_item.done":
            self._output.close(_item(event.get("item")), event.get("output_index"))
        elif label == "response.function_call_arguments.done":
            self._output.find("function_call", event).update({key: event.get(key) for key in ("name", "arguments")})
        elif label == "response.reasoning_summary_part.added" and event.get("summary_index"):
            self._output.find("reasoning", event).add("\n\n")
        elif label == "response.output_text.annotation.added":
            self._output.annotate(event.get("annotation"))
        elif label.startswith(("response.web_search_call", "response.code_interpreter_call")):
            self._deltas.arguments(as_text(event.get("delta")) or " ")  # without a name: a hosted tool is at work
        elif label in _ENDINGS:
            self._end(as_object(event.get("response")), label.removeprefix("response."))
        elif label in ("error", "response.error") or event.get("error"):
            raise ErrorReply(event)
        elif "choices" in event:
            raise BadReply('Chat Completions where Responses was asked for (set api = "chat")')

    def _whole(self, reply: dict[str, Any]) -> None:
        if not (reply.get("error") or "output" in reply):
            raise BadReply("JSON that is not a response", reply)
        self._end(reply, "completed")

    def _end(self, response: dict[str, Any], label: str) -> None:
        statuses = {label, as_text(response.get("status")) or label} - {"completed", "done"}
        has_failed = response.get("error") or statuses - {"incomplete"}
        seen: Counter[str] = Counter()
        for item in () if has_failed else map(_item, one_or_many(response.get("output") or [])):
            self._output.confirm(item, seen[item["type"]])
            seen[item["type"]] += 1
        uses = {"web_searches": self._output.web_searches, "code_executions": self._output.code_executions}
        if response.get("usage") or any(uses.values()):
            self._count(response.get("usage"), **uses)
        if has_failed:
            raise ErrorReply(response.get("error") or f"the response's status is '{min(statuses)}'")
        if as_object(response.get("incomplete_details")).get("reason") == "content_filter":
            self._finish = "refusal"
        elif statuses or self._output.cut or (self._limit and self._usage.output_tokens >= self._limit):
            self._finish = "length"
        else:
            self._finish = "refusal" if self._refused or self._output.refused else "stop"
        self._done = True

    def _response(self) -> Response:
        if self._finish is None:
            raise BadReply("a reply that ended before it was complete", cut=True)
        return Response(Message("assistant", self._output.parts()), self._usage, self._finish)


def _item(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict) or not isinstance(value.get("type"), str):
        raise BadReply("an output item that is not an object with a type", value)
    return value
