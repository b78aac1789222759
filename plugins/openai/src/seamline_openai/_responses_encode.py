"""A request, as the body of a Responses call. Nothing is stored on the server, so each body holds the conversation."""

from collections.abc import Sequence
from typing import Any

from seamline import Call, Image, Message, Reasoning, Request, Text, ToolResult, ToolSpec
from seamline_http import dump_json
from seamline_openai._content import data_url, declaration, invocation, output_format, result_text
from seamline_openai._shapes import as_object


class ResponsesEncoder:
    def __init__(self) -> None:
        self._tools: tuple[ToolSpec, ...] = ()
        self._encoded_tools = b""

    def encode(self, request: Request) -> bytes:
        model = request.model
        encoded = request.messages.map(("responses", model), lambda message, _: _message(message, model))
        if request.tools is not self._tools:
            tools = [{"type": "function", "strict": False, **declaration(t, can_be_strict=True)} for t in request.tools]
            self._tools, self._encoded_tools = request.tools, b',"tools":%b' % dump_json(tools) if tools else b""
        system = dump_json({"role": "system", "content": request.instructions}) + b"," if request.instructions else b""
        head = dump_json(self._fields(request))[:-1]
        return b"".join((head, self._encoded_tools, b',"input":[', system, b",".join(encoded), b"]}"))

    def _fields(self, request: Request) -> dict[str, Any]:
        settings = request.settings
        fields: dict[str, Any] = {
            "model": request.model_name,
            "stream": True,
            "store": False,
            "max_output_tokens": settings.max_tokens,
        }
        if settings.reasoning in (None, "none"):
            fields.update(temperature=settings.temperature, top_p=settings.top_p)
        if effort := settings.reasoning:
            fields["reasoning"] = {"effort": effort} if effort == "none" else {"effort": effort, "summary": "auto"}
        if request.tools and (choice := settings.tool_choice) != "auto":
            fields["tool_choice"] = choice if choice in ("none", "required") else {"type": "function", "name": choice}
        if (schema := request.output_schema) is not None:
            fields["text"] = {"format": {"type": "json_schema", **output_format(schema, can_be_strict=True)}}
        fields.update(settings.extra)
        return {name: value for name, value in fields.items() if value is not None}


def _message(message: Message, model: str) -> bytes:
    if message.role == "assistant":
        return dump_json(_reply(message, own=message.author == model))[1:-1]
    if (result := message.result) is not None:
        return dump_json({"type": "function_call_output", "call_id": result.call_id, "output": _output(result)})
    parts = [part for part in message.parts if isinstance(part, Text | Image)]
    texts = [part.text for part in parts if isinstance(part, Text)]
    return dump_json({"role": "user", "content": "\n\n".join(texts) if len(texts) == len(parts) else _content(parts)})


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
    return items or [{"type": "message", "role": "assistant", "content": ""}]


_REASONING_FIELDS = ("type", "id", "summary", "content", "encrypted_content")
