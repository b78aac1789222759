"""From a request to what llama.cpp takes.

A model whose chat template knows tools gets them through it. Any other is taught to reply with an envelope, either
{"name": ..., "arguments": ...} or {"answer": ...}, and a grammar holds it to that. Forced calls use the envelope too.
Some templates show the tools but not the calls, which then go in and out as tagged text.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from seamline import File, Image, Message, ModelError, Request, ToolResult, ToolSpec
from seamline_local._header import Header
from seamline_local._tags import written

Json = dict[str, Any]

LESSON = """\
You can use these tools:
{tools}

Reply with one JSON object. To use a tool: {{"name": TOOL, "arguments": {{PARAMETER: VALUE}}}}
Its result will come back to you. When you need no tool, or have the result that you need: {{"answer": YOUR_ANSWER}}"""
EXAMPLES = (
    ("user", "Look up order A-17 and tell me what is in it."),
    ("assistant", '{"name": "get_order", "arguments": {"order": "A-17"}}'),
    ("user", "Result of get_order:\nOrder A-17, paid. Items: two lamps."),
    ("assistant", '{"answer": "Order A-17 holds two lamps."}'),
    ("user", "How many legs does a spider have?"),
    ("assistant", '{"answer": "A spider has eight legs."}'),
    ("user", "Is it raining in Oslo?"),
    ("assistant", '{"name": "get_weather", "arguments": {"city": "Oslo"}}'),
    ("user", "Result of get_weather:\ndry, 4 C"),
    ("assistant", '{"answer": "No, it is dry in Oslo."}'),
)
OUTPUT = "Give your final answer as JSON that follows this schema: {schema}"
CUT = "\n[Cut to fit the model's context: the first {kept:,} of {total:,} characters are shown.]"
_PLAIN_KEYS = {"type", "title", "description", "default"}


def encode(request: Request, header: Header, result_limit: int) -> Json:
    """The messages, tools and settings. Tool results are cut to `result_limit` characters."""
    taught = not header.knows_tools
    markers = re.compile("|".join(map(re.escape, header.markers)) or "(?!)")
    defuse = partial(_defused, markers=markers)
    system = [request.instructions]
    if taught and request.tools:
        system.append(LESSON.format(tools="\n".join(map(_signature, request.tools))))
    if request.output_schema is not None:
        system.append(OUTPUT.format(schema=_json(request.output_schema)))
    messages: list[Json] = [{"role": "system", "content": "\n\n".join(filter(None, system))}] if any(system) else []
    if taught and request.tools:
        messages += [{"role": role, "content": content} for role, content in EXAMPLES]
    messages = defuse(messages)
    numbers: dict[str, str] = {}
    for message in request.messages:
        text = _text(message, result_limit)
        if taught:
            new = defuse(_taught(message, text, bool(request.tools)))
        elif header.tags_calls:
            new = _tagged(message, text, defuse)
        else:
            new = defuse(_native(message, text, numbers))
        if (
            messages
            and new.keys() == messages[-1].keys() == {"role", "content"}
            and new["role"] == messages[-1]["role"]
        ):
            messages[-1]["content"] += "\n\n" + new["content"]  # many templates insist that roles alternate
        else:
            messages.append(new)
    body: Json = {"messages": messages}
    template_options: Json = {}
    if request.tools and header.tags_calls:
        template_options["xml_tools"] = defuse([_json(_function(tool)) for tool in request.tools])
    elif request.tools and not taught:
        body["tools"] = defuse([{"type": "function", "function": _function(tool)} for tool in request.tools])
    settings = request.settings
    body |= settings.model_dump(include={"max_tokens", "temperature", "top_p", "seed"}, exclude_none=True)
    if settings.stop:
        body["stop"] = list(settings.stop)
    if settings.reasoning:
        template_options["enable_thinking"] = settings.reasoning != "none"
    if template_options:
        body["chat_template_kwargs"] = template_options
    return body


def constrained(body: Json, schema: Json) -> Json:
    """The same prompt, with a reply that can only be JSON of this schema."""
    return {
        **body,
        "tool_choice": "none",
        "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
    }


def envelope(tools: Sequence[ToolSpec], answer: Json | None) -> Json:
    """The schema of a call to one of `tools`, or of an answer if its schema is given."""
    definitions: Json = {}

    def nested(schema: Json) -> Json:
        key = f"s{len(definitions)}"
        definitions[key] = _rebased(schema, f"#/$defs/{key}")
        return {"$ref": f"#/$defs/{key}"}

    def exactly(**fields: Json) -> Json:
        return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}

    choices = [exactly(name={"const": tool.name}, arguments=nested(tool.schema)) for tool in tools]
    if answer is not None:
        choices.append(exactly(answer=nested(answer)))
    return {"anyOf": choices, "$defs": definitions}


def _rebased(schema: Any, root: str) -> Any:
    if isinstance(schema, list | tuple):
        return [_rebased(item, root) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: root + value[1:] if key == "$ref" and str(value).startswith("#") else _rebased(value, root)
        for key, value in schema.items()
    }


def _text(message: Message, result_limit: int) -> str:
    if (result := message.result) is not None:
        return _result_text(result, result_limit)
    if any(isinstance(part, Image | File) for part in message.parts):  # `attachments` lets none get this far
        raise ModelError("Local models cannot see images or files. Send only text.", "unsupported")
    return message.text


def _result_text(result: ToolResult, limit: int) -> str:
    text = result.text
    if len(text) > limit:
        text = text[:limit] + CUT.format(kept=limit, total=len(text))
    if any(isinstance(part, Image | File) for part in result.content):
        text += "\n[The result has an image or a file, which this model cannot see.]"
    return f"Error: {text}" if result.is_error else text


def _native(message: Message, text: str, numbers: dict[str, str]) -> Json:
    def number(call_id: str) -> str:
        return numbers.setdefault(call_id, f"{len(numbers):09}")  # some templates take only ids of nine characters

    encoded: Json = {"role": message.role, "content": text}
    if message.result is not None:
        encoded |= {"tool_call_id": number(message.result.call_id), "name": message.result.name}
    if message.calls:
        encoded["tool_calls"] = [
            {"id": number(c.id), "type": "function", "function": {"name": c.name, "arguments": _json(c.arguments)}}
            for c in message.calls
        ]
    return encoded


def _tagged(message: Message, text: str, defuse: Callable[[Any], Any]) -> Json:
    """Only our own tags stay tags."""
    if message.result is not None:
        return {"role": "user", "content": f"<tool_response>\n{defuse(text)}\n</tool_response>"}
    calls = [written(defuse(call.name), defuse(call.arguments)) for call in message.calls]
    return {"role": message.role, "content": "\n".join(filter(None, [defuse(text), *calls]))}


def _taught(message: Message, text: str, enveloped: bool) -> Json:
    if message.result is not None:
        return {"role": "user", "content": f"Result of {message.result.name}:\n{text}"}
    if message.calls:
        text = "\n".join(_json({"name": call.name, "arguments": call.arguments}) for call in message.calls)
    elif message.role == "assistant" and enveloped:
        text = _json({"answer": text})
    return {"role": message.role, "content": text}


def _defused(value: Any, markers: re.Pattern[str]) -> Any:
    """llama.cpp reads a marker anywhere in the prompt as the real thing. A zero-width space keeps it text."""
    if isinstance(value, str):
        return markers.sub(lambda found: f"{found[0][0]}\u200b{found[0][1:]}", value)
    if isinstance(value, dict):
        return {key: _defused(item, markers) for key, item in value.items()}
    return [_defused(item, markers) for item in value] if isinstance(value, list | tuple) else value


def _function(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.schema}


def _signature(tool: ToolSpec) -> str:
    """Small models copy the words of a JSON schema into their arguments, so plain parameters are only named."""
    parameters, required = tool.schema.get("properties", {}), tool.schema.get("required", ())
    names = ", ".join(name if name in required else f"[{name}]" for name in parameters)
    plain = all(isinstance(p, dict) and p.keys() <= _PLAIN_KEYS for p in parameters.values())
    return f"- {tool.name}({names}): {tool.description}" + ("" if plain else f" Parameters: {_json(tool.schema)}")


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
