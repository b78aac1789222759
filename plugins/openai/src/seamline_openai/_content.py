"""What the model reads, in the same words in both formats."""

import re
from typing import Any

from seamline import Call, File, Image, Text, ToolResult, ToolSpec
from seamline_http import dump_json, fit_schema, unless_refused
from seamline_openai._rows import Traits
from seamline_openai._strict import strict_schema

Content = Text | Image | File
NO_REPLY = "(no reply)"  # some services refuse an empty message
AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


def declaration(tool: ToolSpec, traits: Traits) -> dict[str, Any]:
    tool = unless_refused(tool, traits.refused_schemas)
    schema = {"type": "object", "properties": {}, **tool.schema}
    narrowed = strict_schema(schema) if tool.strict and traits.strict else None
    declared = {"name": tool.name, "description": tool.description, "parameters": fit_schema(narrowed or schema)}
    return {**declared, "strict": True} if narrowed else declared


def output_format(schema: dict[str, Any], *, can_be_strict: bool) -> dict[str, Any]:
    narrowed = strict_schema(schema) if can_be_strict else None
    fitted = fit_schema(narrowed or schema) if schema.get("type") == "object" else schema
    return {"name": "output", "schema": fitted, "strict": narrowed is not None}


def invocation(call: Call) -> dict[str, str]:
    name = _NOT_IN_NAMES.sub("_", call.name[:64]) or "unnamed"  # a model can invent a name that its server refuses
    return {"name": name, "arguments": dump_json(call.arguments).decode()}


def result_text(result: ToolResult, text: str) -> str:
    return f"Error: {text}" if result.is_error and not text.startswith("Error") else text or "(no output)"


def data_url(part: Image | File) -> str:
    return f"data:{part.media_type};base64,{part.data}"


def file_fields(file: File) -> dict[str, str]:
    """OpenAI needs a name, and tells a PDF by its suffix."""
    name = file.name or "attachment"
    if file.media_type == "application/pdf" and not name.endswith(".pdf"):
        name += ".pdf"
    return {"filename": name, "file_data": data_url(file)}
