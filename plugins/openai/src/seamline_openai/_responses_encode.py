"""A request, as the body of a Responses call. Nothing is stored on the server, so each body holds the conversation."""

from collections.abc import Sequence
from typing import Any

from seamline import Call, Image, Message, Reasoning, Text, ToolResult
from seamline_openai._content import NO_REPLY, data_url, invocation, output_format, result_text
from seamline_openai._encoder import Encoder
from seamline_openai._fit import Fitted
from seamline_openai._shapes import as_object

_REASONING_FIELDS = ("type", "id", "summary", "content", "encrypted_content")


class ResponsesEncoder(Encoder):
    """The instructions go as the first message, since some models never cache the field `instructions`."""

    path, history_field = "responses", b"input"

    def _fields(self, fitted: Fitted) -> dict[str, Any]:
        fields: dict[str, Any] = {"store": False, "max_output_tokens": fitted.max_tokens}
        fields["temperature"], fields["top_p"] = fitted.sampling.get("temperature"), fitted.sampling.get("top_p")
        effort = {"effort": fitted.effort} if fitted.effort else {}
        fields["reasoning"] = effort | {"summary": "auto"} if fitted.reasons else effort or None
        if choice := fitted.tool_choice:
            fields["tool_choice"] = choice if choice in ("none", "required") else {"type": "function", "name": choice}
        if fitted.output_schema is not None:
            schema = output_format(fitted.output_schema, can_be_strict=self.traits.strict)
            fields["text"] = {"format": {"type": "json_schema", **schema}}
        return fields

    def _tool(self, declared: dict[str, Any]) -> dict[str, Any]:
        return {"type": "function", "strict": False, **declared}

    def _items(self, message: Message, index: int, messages: Sequence[Message]) -> list[dict[str, Any]]:
        if message.role == "assistant":
            return _reply(message, own=message.model == self._model)
        if (result := message.result) is not None:
            return [{"type": "function_call_output", "call_id": result.call_id, "output": _output(result)}]
        parts = [part for part in message.parts if isinstance(part, Text | Image)]
        texts = [part.text for part in parts if isinstance(part, Text)]
        return [{"role": "user", "content": "\n\n".join(texts) if len(texts) == len(parts) else _content(parts)}]


def _output(result: ToolResult) -> str | list[dict[str, str]]:
    if all(isinstance(part, Text) for part in result.content):
        return result_text(result, result.text)
    return _content([Text("Error:"), *result.content] if result.is_error else result.content)


def _content(parts: Sequence[Text | Image]) -> list[dict[str, str]]:
    return [
        {"type": "input_text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
        for part in parts
        if isinstance(part, Image) or part.text
    ]


def _reply(message: Message, *, own: bool) -> list[dict[str, Any]]:
    """Reasoning goes back only to the model that made it.

    The server ties a reasoning item to the items after it by their ids, and refuses either without the other.
    So ids are sent only behind reasoning, and reasoning only in front of something.
    """
    items: list[dict[str, Any]] = []
    tied, thought = False, ""
    for part in message.parts:
        opaque = as_object(part.opaque) if own else {}
        if isinstance(part, Reasoning):
            item = as_object(opaque.get("item"))
            if opaque.get("field") == "content":
                thought = f"<think>{part.text}</think>"
            elif item.get("type") != "reasoning":
                items += [item] if item else []
            elif item.get("encrypted_content") or item.get("content"):  # else it names what the server did not keep
                items.append({"summary": []} | {name: item[name] for name in _REASONING_FIELDS if item.get(name)})
                tied = True
        elif isinstance(part, Call):
            label = {"id": opaque["id"]} if tied and "id" in opaque else {}
            items.append({"type": "function_call", **label, "call_id": part.id, **invocation(part)})
        elif isinstance(part, Text) and part.text:
            item = {"type": "message", "role": "assistant", "content": thought + part.text}
            if tied and "id" in opaque:
                content = [{"type": "output_text", "text": item["content"], "annotations": []}]
                item.update(id=opaque["id"], status="completed", content=content)
            items.append(item | {"phase": opaque["phase"]} if "phase" in opaque else item)
            thought = ""
    while items and items[-1].get("type") == "reasoning":
        items.pop()
    return items or [{"type": "message", "role": "assistant", "content": NO_REPLY}]
