"""Filling `{field}` and `{field.part}` into text. Nothing is evaluated, and what is filled in is not read again."""

from __future__ import annotations

import json
import re
from typing import Any

_SLOT = re.compile(r"\{(\{[^\W\d]\w*(?:\.\w+)*\})\}|\{([^\W\d]\w*(?:\.\w+)*)\}")
MISSING: Any = object()


def fields(template: str) -> list[str]:
    return [match[2].partition(".")[0] for match in _SLOT.finditer(template) if match[2]]


def look_up(value: Any, path: str) -> Any:
    for part in path.split("."):
        if isinstance(value, list) and part.isdecimal() and int(part) < len(value):
            value = value[int(part)]
        elif isinstance(value, dict) and part in value:
            value = value[part]
        else:
            return MISSING
    return value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def fill(template: str, values: dict[str, Any]) -> str:
    def slot(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        if (value := look_up(values, match[2])) is MISSING:
            raise ValueError(f"{match[0]} has no value yet")
        return as_text(value)

    return _SLOT.sub(slot, template)
