"""Putting secrets in place of their placeholders, and the placeholders back."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, quote_plus

from seamline._values.json_values import scrub

Mask = Callable[[str], str]


def replacer(table: Mapping[str, str]) -> Mask:
    """A function that replaces the table's keys in one pass, longest first, so no replacement is replaced again."""
    pattern = "|".join(map(re.escape, sorted(filter(None, table), key=len, reverse=True)))
    if not pattern:
        return str
    return partial(re.compile(pattern).sub, lambda match: table[match[0]])


def mask_json(value: Any, mask: Mask) -> Any:
    """A copy of a JSON value with the mask applied to its text, and to whole numbers, such as a card's."""
    if isinstance(value, list | tuple):
        return [mask_json(item, mask) for item in value]
    if isinstance(value, dict):
        masked: dict[str, Any] = {}
        for position, (key, item) in enumerate(value.items(), 1):
            key = mask(key)
            if key in masked:  # two keys that are masked alike still have a value each
                key = f"{key} {position}"
            masked[key] = mask_json(item, mask)
        return masked
    if isinstance(value, str | int) and mask(str(value)) != str(value):
        return mask(str(value))
    return value


class Secrets:
    """The secrets that have been filled into calls so far. `hide` turns them back into their placeholders."""

    def __init__(self) -> None:
        self._placeholders: dict[str, str] = {}
        self._replace: Mask = str

    def __bool__(self) -> bool:
        return bool(self._placeholders)

    def add(self, fill: Mapping[str, str]) -> None:
        for placeholder, secret in fill.items():
            # A secret also comes back inside URLs, JSON and tracebacks, where it is escaped.
            quoted = [json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret)]
            spellings = [secret, quote(secret), quote(secret, safe=""), quote_plus(secret)]
            spellings += [text[1:-1] for text in quoted]
            self._placeholders.update(dict.fromkeys(spellings, placeholder))
        self._replace = replacer(self._placeholders)

    def hide(self, text: str) -> str:
        return scrub(self._replace(text))
