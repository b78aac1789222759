"""Finding text in a session."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from seamline import Message
from seamline_sessions._export import blocks

MARGIN = 40


@dataclass(frozen=True)
class Hit:
    """`message` counts from 1. It is 0, and `role` is "title", for a match in the session's title."""

    session_id: str
    message: int
    role: str
    excerpt: str


def pattern_of(phrase: str) -> re.Pattern[str]:
    return re.compile(r"\s+".join(map(re.escape, phrase.split())), re.IGNORECASE)


def hits(pattern: re.Pattern[str], session_id: str, title: str, messages: Iterable[Message]) -> Iterator[Hit]:
    texts = [("title", title), *((m.role, "\n".join(text for _, text in blocks(m))) for m in messages)]
    for number, (role, text) in enumerate(texts):
        if match := pattern.search(text):
            start, end = max(0, match.start() - MARGIN), match.end() + MARGIN
            excerpt = "..." * (start > 0) + " ".join(text[start:end].split()) + "..." * (end < len(text))
            yield Hit(session_id, number, role, excerpt)
