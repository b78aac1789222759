"""Shorter declarations of tools, which accept the same arguments."""

from __future__ import annotations

import re
from typing import Any

from seamline import ToolSpec

_MAX_DESCRIPTION = 200
_PROSE = {"description", "title", "examples", "$comment"}
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_NESTED = {"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not", "if", "then", "else"}


def compact(tool: ToolSpec) -> ToolSpec:
    sentence = re.split(r"(?<!e\.g\.)(?<!i\.e\.)(?<=[.!?])\s|\n\s*\n", tool.description.strip(), maxsplit=1)[0]
    return tool.replace(description=" ".join(sentence.split())[:_MAX_DESCRIPTION], schema=_bare(tool.schema))


def _bare(schema: Any) -> Any:
    """Follows only the keywords that hold schemas, since a parameter or a default may itself be called "title"."""
    if isinstance(schema, list | tuple):
        return [_bare(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    bare = {}
    for key, value in schema.items():
        if key in _BY_NAME and isinstance(value, dict):
            bare[key] = {name: _bare(inner) for name, inner in value.items()}
        elif key not in _PROSE:
            bare[key] = _bare(value) if key in _NESTED else value
    return bare
