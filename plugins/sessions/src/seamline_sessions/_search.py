"""Finding text in sessions."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, Iterable, Sequence
from dataclasses import dataclass

from seamline.journal import Journal, SessionInfo
from seamline_sessions._export import blocks
from seamline_sessions._stored import Line

MARGIN = 40
PAGE = 100


@dataclass(frozen=True)
class Hit:
    """A message that has the words. `message` counts from 1. For a title it is 0, and `role` is "title".

    A hit in an `aside`, such as a sub-agent's reply, has the number of the message before that.
    """

    session_id: str
    message: int
    role: str
    excerpt: str
    speaker: str = ""
    aside: bool = False


@dataclass(frozen=True)
class Found:
    """A session that has the words, with all its hits."""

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


def hits(phrase: str, session_id: str, title: str, lines: Iterable[Line]) -> list[Hit]:
    """The messages that have all the words, in any order. If none has, but the session has, those that have some."""
    words = [re.compile(re.escape(word), re.IGNORECASE) for word in dict.fromkeys(phrase.split())]
    whole_phrase = re.compile(r"\s+".join(map(re.escape, phrase.split())), re.IGNORECASE)
    with_all: list[Hit] = []
    with_some: list[Hit] = []
    missing = set(words)
    for line in [None, *lines]:  # None stands for the title
        text = "\n".join(text for _, text in blocks(line.message)) if line else title
        present = [word for word in words if word.search(text)]
        if not present:
            continue
        missing.difference_update(present)
        excerpt = _excerpt(whole_phrase, text) or _excerpt(present[0], text)
        if line:
            hit = Hit(session_id, line.number, line.message.role, excerpt, line.speaker, line.aside)
        else:
            hit = Hit(session_id, 0, "title", excerpt)
        (with_all if present == words else with_some).append(hit)
    if missing:
        return []
    found = with_all or with_some
    # A child's answer is also its parent's result, or its output.
    in_conversation = {hit.excerpt for hit in found if not hit.aside}
    return [hit for hit in found if not (hit.aside and hit.excerpt in in_conversation)]


def _excerpt(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.search(text)
    if match is None:
        return ""
    start, end = max(0, match.start() - MARGIN), match.end() + MARGIN
    excerpt = " ".join(text[start:end].split())
    if start > 0:
        excerpt = "..." + excerpt
    if end < len(text):
        excerpt += "..."
    return excerpt


def shared_out(found: Sequence[Found], limit: int | None) -> list[Hit]:
    """At most `limit` hits, by session. Each gets a first before any gets a second, so none crowds out the others."""
    places = sorted((rank, group) for group, each in enumerate(found) for rank in range(len(each.hits)))
    chosen = sorted((group, rank) for rank, group in places[:limit])
    return [found[group].hits[rank] for group, rank in chosen]
