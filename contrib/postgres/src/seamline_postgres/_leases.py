"""Granting, renewing and watching the leases of one open journal."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from uuid import uuid4

import anyio

from seamline import JournalError, SessionBusy
from seamline_postgres._database import Database
from seamline_postgres._failures import Failure
from seamline_postgres._names import escape, unescape

if TYPE_CHECKING:
    from seamline_postgres._connection import Connection

log = logging.getLogger("seamline.postgres")
RELEASE_SECONDS = 5
_LETTERS = "SELECT fence, coalesce(letters, 0) FROM leases LEFT JOIN sessions USING (tenant, name) WHERE fence"
# A row that is locked is being written under, and that write renews it.
_RENEW = f"""
    WITH renewed AS (
        UPDATE leases SET expires = clock_timestamp() + $2::interval
        WHERE fence = ANY (ARRAY(SELECT fence FROM leases WHERE fence = ANY ($1::uuid[]) FOR UPDATE SKIP LOCKED))
    ) {_LETTERS} = ANY ($1::uuid[])"""


def topic(tenant: str, session_id: str) -> str:
    """What a notification says. Any role may listen, so it names nothing."""
    return hashlib.sha256(json.dumps([tenant, session_id]).encode()).hexdigest()[:32]


@dataclass(eq=False)
class Grant:
    session_id: str
    topic: str
    fence: str = field(default_factory=lambda: str(uuid4()))
    letters: int = 0
    news: anyio.Event = field(default_factory=anyio.Event)

    def wake(self) -> None:
        self.news.set()
        self.news = anyio.Event()

    def lost(self) -> SessionBusy:
        return SessionBusy(
            f"This writer no longer holds session {self.session_id!r}: its lease was released, or ran out and went to "
            "another. Nothing more was written; look at the run before resuming it."
        )


def _fences(grants: Iterable[Grant]) -> str:
    return "{" + ",".join(grant.fence for grant in grants) + "}"


class Leases:
    """`keep` does all the waiting and renewing, so a run that waits costs no connection, timer or query."""

    def __init__(self, database: Database, seconds: float) -> None:
        self.term = f"{seconds:f} seconds"
        self._database, self._seconds = database, seconds
        self._held: dict[str, Grant] = {}  # by topic
        self._needed = anyio.Event()
        self._outage: str | None = None

    def check(self, grant: Grant) -> None:
        if self._held.get(grant.topic) is not grant:
            raise grant.lost()

    async def grant(self, tenant: str, session_id: str) -> Grant:
        grant = Grant(session_id, topic(tenant, session_id))
        if grant.topic in self._held:
            raise SessionBusy(
                f"Session {session_id!r} is busy with another run, in this process. Wait for it, or steer it."
            )
        holder = escape(f"process {os.getpid()} on {socket.gethostname()}")
        query = "SELECT refusal[1], refusal[2] FROM take_lease($1, $2, $3, $4, $5) AS refusal"
        try:
            with self._database.failing_as(JournalError):
                ((rival, left),) = await self._database.rows(
                    query, escape(tenant), escape(session_id), grant.fence, holder, self.term
                )
        except anyio.get_cancelled_exc_class():
            await self._give_up([grant])
            raise
        if rival:
            raise SessionBusy(
                f"Session {session_id!r} is busy with another run, in {unescape(rival)}. Wait for it, or steer it. "
                f"If that process is gone, the session is free in {left} s."
            )
        if overtaken := self._held.get(grant.topic):
            overtaken.wake()
        self._held[grant.topic] = grant
        self._needed.set()
        return grant

    async def release(self, grant: Grant) -> None:
        if self._forget(grant):
            await self._give_up([grant])

    async def release_all(self) -> None:
        if grants := [grant for grant in list(self._held.values()) if self._forget(grant)]:
            await self._give_up(grants)

    def _forget(self, grant: Grant) -> bool:
        if held := self._held.get(grant.topic) is grant:
            del self._held[grant.topic]
            grant.wake()
        return held

    async def _give_up(self, grants: list[Grant]) -> None:
        """A failure must not hide the run's result, and the leases run out anyway."""
        with anyio.move_on_after(RELEASE_SECONDS, shield=True):
            try:
                with self._database.failing_as(JournalError):
                    await self._database.rows("DELETE FROM leases WHERE fence = ANY ($1::uuid[])", _fences(grants))
            except JournalError as error:
                log.info("A lease was left to run out: %s", error)

    async def wait(self, grant: Grant, seen: int) -> None:
        while True:
            self.check(grant)
            news = grant.news
            with self._database.failing_as(JournalError):
                found = await self._database.rows(f"{_LETTERS} = $1", grant.fence)
            if not found:
                self._forget(grant)
                raise grant.lost()
            grant.letters = int(found[0][1])
            if grant.letters > seen:
                return
            await news.wait()
            if self._outage:
                raise JournalError(self._outage)

    async def keep(self) -> None:
        """Listen and renew until cancelled, on a connection apart from the pool, so that no queue delays a renewal."""
        await self._needed.wait()
        self._contact, warned = anyio.current_time(), 0.0
        while True:
            try:
                db = await self._database.connect(timeout=max(self._seconds / 3, 2))
                try:
                    await self._listen(db)
                finally:
                    db.close()
            except Failure as failure:
                problem, silence = self._database.explain(failure), anyio.current_time() - self._contact
                if warned != self._contact:
                    warned = self._contact
                    log.info("Reconnecting. %s", problem)
                if silence > max(self._seconds, self._database.retry_seconds):  # others may have the sessions by now
                    self._outage = problem
                    for grant in self._held.values():
                        grant.wake()
                await anyio.sleep(min(0.05 + silence / 10, 1, self._seconds / 3))

    async def _listen(self, db: Connection) -> None:
        await db.rows(f'LISTEN "{self._database.namespace}"')
        while True:  # counting the letters after LISTEN finds those that came while nobody listened
            due, grants = anyio.current_time() + self._seconds / 3, list(self._held.values())
            standing = {fence: int(count) for fence, count in await db.rows(_RENEW, _fences(grants), self.term)}
            self._contact, self._outage = anyio.current_time(), None
            for grant in grants:
                if grant.fence not in standing:
                    self._forget(grant)
                elif standing[grant.fence] > grant.letters:
                    grant.wake()
            while True:
                for heard in await db.notifications(max(due - anyio.current_time(), 0)):
                    if heard in self._held:
                        self._held[heard].wake()
                if anyio.current_time() >= due:
                    break
