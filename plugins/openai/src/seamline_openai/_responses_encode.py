"""A request, as the body of a Responses call. Nothing is stored on the server, so each body holds the conversation."""

from collections.abc import Sequence
from typing import Any

from seamline import Call, Deltas, File, HostedUse, Message, Reasoning, Text, ToolResult
from seamline_http import as_object, hosted_use_as_text
from seamline_openai._call_ids import CallIds
from seamline_openai._content import NO_REPLY, Content, data_url, file_fields, invocation, result_text
from seamline_openai._encoder import Encoder
from seamline_openai._fit import Fitted
from seamline_openai._responses_decode import ResponsesDecoder

_REASONING_FIELDS = ("type", "id", "summary", "content", "encrypted_content")
_HOSTED_TOOLS: dict[str, dict[str, Any]] = {
    "web_search": {"type": "web_search"},
    "code_execution": {"type": "code_interpreter", "container": {"type": "auto"}},
}
_HOSTED_RESULTS = {"web_search": "web_search_call.action.sources", "code_execution": "code_interpreter_call.outputs"}


class ResponsesEncoder(Encoder):
    """The instructions go as the first message, since some models never cache the field `instructions`."""

    path, history_field = "responses", b"input"

    def decoder(self, fitted: Fitted, deltas: Deltas) -> ResponsesDecoder:
        return ResponsesDecoder(deltas, None if self.traits.marks_cut_replies else fitted.max_tokens)

    def _fields(self, fitted: Fitted) -> dict[str, Any]:
        fields: dict[str, Any] = {"store": False, "max_output_tokens": fitted.max_tokens, **fitted.sampling}
        reasoning = {"effort": fitted.effort} if fitted.effort else {}
        if fitted.reasons and self.traits.summary:
            reasoning["summary"] = "auto"
        fields["reasoning"] = reasoning or None
        fields["max_tool_calls"] = fitted.max_hosted_uses
        if fitted.hosted_tools and self.traits.hosted_results:
            fields["include"] = [_HOSTED_RESULTS[name] for name in fitted.hosted_tools]
        if choice := fitted.tool_choice:
            fields["tool_choice"] = choice if choice in ("none", "required") else {"type": "function", "name": choice}
        if schema := self._output_format(fitted):
            fields["text"] = {"format": {"type": "json_schema", **schema}}
        return fields

    def _tool(self, declared: dict[str, Any]) -> dict[str, Any]:
        return {"type": "function", "strict": False, **declared}

    def _hosted_tool(self, name: str) -> dict[str, Any]:
        return _HOSTED_TOOLS[name]

    def _input(self, message: Message, index: int, messages: Sequence[Message], ids: CallIds) -> list[dict[str, Any]]:
        result = message.result
        if result is not None:
            return [{"type": "function_call_output", "call_id": ids.of(result.call_id), "output": self._output(result)}]
        parts = self._readable(message.parts)
        texts = [part.text for part in parts if isinstance(part, Text)]
        return [{"role": "user", "content": "\n\n".join(texts) if len(texts) == len(parts) else _content(parts)}]

    def _output(self, result: ToolResult) -> str | list[dict[str, str]]:
        parts = self._readable(result.content)
        texts = [part.text for part in parts if isinstance(part, Text)]
        if len(texts) == len(parts):
            return result_text(result, "\n".join(texts))
        return _content([Text("Error:"), *parts] if result.is_error else parts)

    def _reply(self, message: Message, ids: CallIds, *, own: bool) -> list[dict[str, Any]]:
        """The server ties a reasoning item to the items after it by their ids, and refuses either without the other.

        So ids are sent only behind reasoning, and reasoning only in front of something.
        """
        items: list[dict[str, Any]] = []
        tied, thought = False, ""
        for part in message.parts:
            opaque = as_object(part.opaque) if own else {}
            item = as_object(opaque.get("item"))
            if isinstance(part, Reasoning):
                if opaque.get("field") == "content":
                    thought = f"<think>{part.text}</think>"
                elif item.get("type") != "reasoning":
                    items += [item] if item else []
                elif item.get("encrypted_content") or item.get("content"):  # else it names what the server did not keep
                    items.append({"summary": []} | {name: item[name] for name in _REASONING_FIELDS if item.get(name)})
                    tied = True
            elif isinstance(part, HostedUse):
                is_intact = item and (tied or not opaque.get("tied"))  # it cannot go back without its id
                items.append(_returnable(item) if is_intact else _said(hosted_use_as_text(part)))
            elif isinstance(part, Call):
                items.append(_call(part, opaque, ids, own=own, tied=tied))
            elif isinstance(part, Text) and part.text:
                items.append(_message(thought + part.text, opaque, tied=tied))
                thought = ""
        while items and items[-1].get("type") == "reasoning":
            items.pop()
        if not own:  # DeepSeek loses a call that a message follows
            items.sort(key=lambda item: item["type"] == "function_call")
        return items or [_said(NO_REPLY)]


def _returnable(item: dict[str, Any]) -> dict[str, Any]:
    """A search may list a feed among its sources, as for the weather. In a request, each source must be a page."""
    action = as_object(item.get("action"))
    if not isinstance(action.get("sources"), list):
        return item
    pages = [source for source in action["sources"] if as_object(source).get("url")]
    return {**item, "action": {**action, "sources": pages}}


def _call(call: Call, opaque: dict[str, Any], ids: CallIds, *, own: bool, tied: bool) -> dict[str, Any]:
    function = invocation(call)
    labels = {name: opaque[name] for name in (("id", "namespace") if tied else ("namespace",)) if name in opaque}
    return {"type": "function_call", **labels, "call_id": ids.assign(call, function["name"], own=own), **function}


def _message(text: str, opaque: dict[str, Any], *, tied: bool) -> dict[str, Any]:
    item = _said(text)
    if tied and "id" in opaque:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item.update(id=opaque["id"], status="completed", content=content)
    if "phase" in opaque:
        item["phase"] = opaque["phase"]
    return item


def _said(text: str) -> dict[str, Any]:
    return {"type": "message", "role": "assistant", "content": text}


def _content(parts: Sequence[Content]) -> list[dict[str, str]]:
    return [_part(part) for part in parts if not isinstance(part, Text) or part.text]


def _part(part: Content) -> dict[str, str]:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if not isinstance(part, File):
        return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
    if part.media_type.startswith("audio/"):
        return {"type": "input_audio", "audio_url": data_url(part).replace("audio/x-wav", "audio/wav", 1)}
    return {"type": "input_file", **file_fields(part)}
