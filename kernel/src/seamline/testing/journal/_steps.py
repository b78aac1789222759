"""The steps that the tests of the journal's contract share."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import anyio

from seamline import Message
from seamline.entries import Entry, Recorded
from seamline.journal import Journal, Lease, Letter, RunInfo


def notes(*values: Any) -> list[Entry]:
    return [Recorded("contract", "note", value, at=1.5) for value in values]


def steering(key: str, text: str = "Go on.") -> Letter:
    return Letter("steer", "r", Message.user(text), key=key, at=1.5)


@contextmanager
def raises(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    raise AssertionError(f"{kind.__name__} was not raised")


@asynccontextmanager
async def held(journal: Journal, session_id: str = "s", tenant: str = "") -> AsyncIterator[Lease]:
    lease = await journal.acquire(tenant, session_id)
    try:
        yield lease
    finally:
        with anyio.CancelScope(shield=True):
            await lease.release()


async def add_entry(journal: Journal, session_id: str = "s", tenant: str = "", run: RunInfo | None = None) -> None:
    """Add one entry, whose data is the tenant's name and the session's."""
    async with held(journal, session_id, tenant) as lease:
        start = len(await journal.read(tenant, session_id))
        await lease.append(session_id, start, notes([tenant, session_id]), run=run)
