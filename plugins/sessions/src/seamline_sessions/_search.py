"""Finding text in sessions."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from dataclasses import dataclass

from seamline import Message
from seamline.journal import Journal, SessionInfo
from seamline_sessions._export import blocks

MARGIN = 40
PAGE = 100


@dataclass(frozen=True)
class Hit:
    """A message that holds the phrase. `message` counts from 1. For a title it is 0, and `role` is "title"."""

    session_id: str
    message: int
    role: str
    excerpt: str


@dataclass(frozen=True)
class Found:
    """A session that holds the phrase, with all its hits."""

    session: SessionInfo
    hits: tuple[Hit, ...]


async def candidates(journal: Journal, tenant: str, user: str | None, phrase: str) -> AsyncGenerator[str, None]:
    """The ids of the sessions that may hold the phrase, the last written first. Without an index, all may."""
    seen: set[str] = set()  # a session that is written meanwhile shifts the pages
    offset = 0
    is_last = False
    while not is_last:
        if user is None:
            page = await journal.search(tenant, phrase.split(), limit=PAGE, offset=offset)
        else:
            page = await journal.user_search(tenant, user, phrase.split(), limit=PAGE, offset=offset)
        is_last = page is None or len(page) < PAGE
        if page is None:
            everything = await (journal.sessions(tenant) if user is None else journal.user_sessions(tenant, user))
            page = [info.session_id for info in everything]
        for session_id in page:
            if session_id not in seen:
                seen.add(session_id)
                yield session_id
        offset += PAGE


def hits(phrase: str, session_id: str, title: str, messages: Iterable[Message]) -> Iterator[Hit]:
    pattern = re.compile(r"\s+".join(map(re.escape, phrase.split())), re.IGNORECASE)
    texts = [("title", title)]
    texts += [(message.role, "\n".join(text for _, text in blocks(message))) for message in messages]
    for number, (role, text) in enumerate(texts):
        match = pattern.search(text)
        if match is None:
            continue
        start, end = max(0, match.start() - MARGIN), match.end() + MARGIN
        excerpt = " ".join(text[start:end].split())
        if start > 0:
            excerpt = "..." + excerpt
        if end < len(text):
            excerpt += "..."
        yield Hit(session_id, number, role, excerpt)


def shared_out(found: Sequence[Found], limit: int | None) -> list[Hit]:
    """At most `limit` hits, by session. Each gets a first before any gets a second, so none crowds out the others."""
    places = sorted((rank, group) for group, each in enumerate(found) for rank in range(len(each.hits)))
    chosen = sorted((group, rank) for rank, group in places[:limit])
    return [found[group].hits[rank] for group, rank in chosen]
