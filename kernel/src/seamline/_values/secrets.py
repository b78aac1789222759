"""Putting secrets in place of their placeholders, and the placeholders back."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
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
    """The secrets that were filled into one call, by placeholder, with the masks that its wrappers gave.

    `hide` is for what people and models read. `seal` is for what the tool itself must get back, which `unseal` does:
    its marks have `salt` in them, so that no text from outside can pass for one.
    """

    def __init__(self, fill: Mapping[str, str], masks: Sequence[Mask] = (), salt: str = "") -> None:
        self.is_needed = bool(fill or masks)
        placeholders: dict[str, str] = {}
        marks: dict[str, str] = {}
        for placeholder, secret in fill.items():
            # A secret also comes back inside URLs, JSON and tracebacks, where it is escaped.
            quoted = [json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret)]
            spellings = [secret, quote(secret), quote(secret, safe=""), quote_plus(secret)]
            for number, spelling in enumerate(spellings + [text[1:-1] for text in quoted]):
                placeholders[spelling] = placeholder
                marks.setdefault(spelling, f"{placeholder}({salt} {number})")
        self.to_placeholders = replacer(placeholders)
        self.seal = replacer(marks)
        self.unseal = replacer({mark: spelling for spelling, mark in marks.items()})
        self._masks = masks

    def hide(self, text: str) -> str:
        text = self.to_placeholders(text)
        for mask in self._masks:
            text = mask(text)
        return scrub(text)


NO_SECRETS = Secrets({})
