"""A request, as the body of a Chat Completions call."""

import re
from collections.abc import Sequence
from typing import Any

from seamline import Call, Image, Message, Reasoning, Request, Text, ToolResult, ToolSpec
from seamline_http import dump_json

_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


class ChatEncoder:
    """Its arguments are the ways in which servers differ."""

    def __init__(self, *, max_tokens_field: str, samples_while_reasoning: bool) -> None:
        self._max_tokens_field, self._samples_while_reasoning = max_tokens_field, samples_while_reasoning
        self._tools: tuple[ToolSpec, ...] = ()
        self._encoded_tools = b""

    def encode(self, request: Request) -> bytes:
        model, messages = request.model, request.messages
        encoded = messages.map(("chat", model), lambda message, index: _message(message, index, messages, model))
        if request.tools is not self._tools:
            tools = [_tool(tool) for tool in request.tools]
            self._tools, self._encoded_tools = request.tools, b',"tools":%b' % dump_json(tools) if tools else b""
        system = dump_json({"role": "system", "content": request.instructions}) + b"," if request.instructions else b""
        head = dump_json(self._fields(request))[:-1]
        return b"".join((head, self._encoded_tools, b',"messages":[', system, b",".join(encoded), b"]}"))

    def _fields(self, request: Request) -> dict[str, Any]:
        settings = request.settings
        fields: dict[str, Any] = {
            "model": request.model_name,
            "stream": True,
            "stream_options": {"include_usage": True},
            self._max_tokens_field: settings.max_tokens,
            "seed": settings.seed,
            "stop": settings.stop or None,
            "reasoning_effort": settings.reasoning,
        }
        if self._samples_while_reasoning or settings.reasoning in (None, "none"):
            fields.update(temperature=settings.temperature, top_p=settings.top_p)
        if request.tools and (choice := settings.tool_choice) != "auto":
            named = choice not in ("none", "required")
            fields["tool_choice"] = {"type": "function", "function": {"name": choice}} if named else choice
        if (schema := request.output_schema) is not None:
            fields["response_format"] = {"type": "json_schema", "json_schema": {"name": "output", "schema": schema}}
        fields.update(settings.extra)
        return {name: value for name, value in fields.items() if value is not None}


def _tool(tool: ToolSpec) -> dict[str, Any]:
    schema = {"type": "object", "properties": {}, **tool.schema}  # OpenAI refuses an object without properties
    function: dict[str, Any] = {"name": tool.name, "description": tool.description, "parameters": schema}
    if tool.strict:
        function["strict"] = True
    return {"type": "function", "function": function}


def _message(message: Message, index: int, messages: Sequence[Message], model: str) -> bytes:
    if message.role == "assistant":
        return dump_json(_reply(message, own=message.author == model))
    if (result := message.result) is None:
        return dump_json(_user([part for part in message.parts if isinstance(part, Text | Image)]))
    encoded = dump_json({"role": "tool", "tool_call_id": result.call_id, "content": _result_text(result)})
    # A result can hold only text, and nothing may come between a turn's results. So images follow the last one.
    last = index + 1 == len(messages) or messages[index + 1].role != "tool"
    if last and (images := _images_of_turn(messages, index)):
        return b"%b,%b" % (encoded, dump_json(_user(images)))
    return encoded


def _user(parts: Sequence[Text | Image]) -> dict[str, Any]:
    if len(texts := [part.text for part in parts if isinstance(part, Text)]) == len(parts):
        return {"role": "user", "content": "\n\n".join(texts)}
    content = [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": f"data:{part.media_type};base64,{part.data}"}}
        for part in parts
        if isinstance(part, Image) or part.text
    ]
    return {"role": "user", "content": content}


def _result_text(result: ToolResult) -> str:
    text = "\n".join([part.text if isinstance(part, Text) else "[image: see below]" for part in result.content])
    return f"Error: {text}" if result.is_error and not text.startswith("Error") else text or "(no output)"


def _images_of_turn(messages: Sequence[Message], index: int) -> list[Text | Image]:
    parts: list[Text | Image] = []
    while index >= 0 and (result := messages[index].result) is not None:
        if images := [part for part in result.content if isinstance(part, Image)]:
            parts[:0] = [Text(f"From the result of {result.name} (call {result.call_id}):"), *images]
        index -= 1
    return parts


def _reply(message: Message, *, own: bool) -> dict[str, Any]:
    """Reasoning and opaque data go back only to the model that made them, in the place where they arrived."""
    reply: dict[str, Any] = {"role": "assistant"}
    text, calls = "", []
    for part in message.parts:
        if isinstance(part, Text):
            text += part.text
        elif isinstance(part, Call):
            calls.append(_call(part, own=own))
        elif own and isinstance(part, Reasoning) and isinstance(part.opaque, dict):
            if (field := part.opaque.get("field")) == "content":
                text += f"<think>{part.text}</think>"
            elif field in ("reasoning", "reasoning_content"):
                reply[field] = part.text
            if details := part.opaque.get("reasoning_details"):
                reply["reasoning_details"] = details
    reply["content"] = text
    if calls:
        reply.update(content=text or None, tool_calls=calls)
    return reply


def _call(call: Call, *, own: bool) -> dict[str, Any]:
    name = _NOT_IN_NAMES.sub("_", call.name[:64]) or "unnamed"  # a model can invent a name that its server refuses
    function = {"name": name, "arguments": dump_json(call.arguments).decode()}
    encoded = {"id": call.id, "type": "function", "function": function}
    if own and isinstance(call.opaque, dict) and "extra_content" in call.opaque:
        encoded["extra_content"] = call.opaque["extra_content"]
    return encoded
