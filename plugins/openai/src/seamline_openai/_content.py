"""What the model reads, in the same words in both formats."""

import re
from typing import Any

from seamline import Call, Image, ToolResult, ToolSpec
from seamline_http import dump_json
from seamline_openai._strict import strict_schema

NO_REPLY = "(no reply)"  # some services refuse an empty message
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


def declaration(tool: ToolSpec, *, can_be_strict: bool) -> dict[str, Any]:
    schema = {"type": "object", "properties": {}, **tool.schema}  # OpenAI refuses an object without properties
    declared: dict[str, Any] = {"name": tool.name, "description": tool.description, "parameters": schema}
    if tool.strict and can_be_strict and (narrowed := strict_schema(schema)):
        declared.update(parameters=narrowed, strict=True)
    return declared


def output_format(schema: dict[str, Any], *, can_be_strict: bool) -> dict[str, Any]:
    narrowed = strict_schema(schema) if can_be_strict else None
    return {"name": "output", "schema": narrowed or schema, "strict": narrowed is not None}


def invocation(call: Call) -> dict[str, str]:
    name = _NOT_IN_NAMES.sub("_", call.name[:64]) or "unnamed"  # a model can invent a name that its server refuses
    return {"name": name, "arguments": dump_json(call.arguments).decode()}


def result_text(result: ToolResult, text: str) -> str:
    return f"Error: {text}" if result.is_error and not text.startswith("Error") else text or "(no output)"


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"
