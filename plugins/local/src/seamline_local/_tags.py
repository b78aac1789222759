"""Calls that a model writes as text, between tags. SmolLM3's template asks for them, but llama.cpp cannot read them."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from seamline import Call

TAGS = ("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>")
_SECTIONS = {"<think>": ("reasoning", "</think>"), "<tool_call>": ("call", "</tool_call>")}


def written(name: str, arguments: Any) -> str:
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


class Splitter:
    """Splits streamed content into pieces of "text" and "reasoning", and whole texts of a "call"."""

    def __init__(self) -> None:
        self._pending = ""
        self._kind = "text"
        self._tags = list(_SECTIONS)  # those that would end the present section

    def feed(self, piece: str, *, is_last: bool = False) -> Iterator[tuple[str, str]]:
        self._pending += piece
        while found := [tag for tag in self._tags if tag in self._pending]:
            tag = min(found, key=self._pending.index)
            before, _, self._pending = self._pending.partition(tag)
            yield self._kind, before
            if tag in _SECTIONS:
                self._kind, closing = _SECTIONS[tag]
                self._tags = [closing]
            else:
                self._kind, self._tags = "text", list(_SECTIONS)
        if self._kind == "call" and not is_last:
            return
        # What may be the beginning of a tag waits for the next piece.
        start = self._pending.rfind("<")
        if is_last or start < 0 or not any(tag.startswith(self._pending[start:]) for tag in self._tags):
            start = len(self._pending)
        ready, self._pending = self._pending[:start], self._pending[start:]
        yield self._kind, ready


def calls_in(text: str) -> Iterator[Call]:
    """A model may put several objects, or a list of them, between one pair of tags."""
    rest = text.strip()
    while rest:
        try:
            found, end = json.JSONDecoder(strict=False).raw_decode(rest)
        except (ValueError, RecursionError):
            found, end = None, len(rest)
        for item in found if isinstance(found, list) else [found]:
            if isinstance(item, dict) and isinstance(item.get("name"), str):
                yield Call.parse(item["name"], item.get("arguments", item.get("parameters")))
            else:
                yield _unreadable(rest[:end])
        rest = rest[end:].lstrip(" \t\r\n,}")


def untagged_call(text: str, tools: Collection[str]) -> Call | None:
    """The call, if the text is nothing but a call of one of these tools. A model may forget or mistake its tags."""
    inside = text.rstrip().removeprefix("<tools>").removesuffix("</tools>").removesuffix("</tool_call>")
    try:
        found = json.loads(inside, strict=False)
    except (ValueError, RecursionError):
        return None
    match found:
        case {"name": str(name), "arguments": dict(arguments), **rest} if name in tools and not rest:
            return Call.parse(name, arguments)
    return None


def _unreadable(text: str) -> Call:
    name = re.search(r'"name"\s*:\s*"([\w-]{1,64})"', text)
    problem = f"The call is not valid JSON: {text[:200]!r}."
    remedy = 'Write it again as one object, {"name": ..., "arguments": {...}}.'
    return Call(name[1] if name else "unknown", {}, error=f"{problem} {remedy}")
