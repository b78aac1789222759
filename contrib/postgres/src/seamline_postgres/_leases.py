"""Granting, renewing and watching the leases of one open journal."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import socket
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING
from uuid import uuid4

import anyio

from seamline import JournalError, SessionBusy
from seamline_postgres._database import Database
from seamline_postgres._failures import Failure
from seamline_postgres._names import escape, unescape
from seamline_postgres._threads import this_loop

if TYPE_CHECKING:
    from seamline_postgres._connection import Connection

log = logging.getLogger("seamline.postgres")
RELEASE_SECONDS = 5
# The keeper's connection serves many schemas, so these name theirs.
_LETTERS = """
    SELECT fence, coalesce(letters, 0) FROM "{0}".leases LEFT JOIN "{0}".sessions USING (tenant, name)
    WHERE fence = ANY ($1::uuid[])"""
# A row that is locked is being written under, and that write renews it.
_RENEW = (
    """
    WITH renewed AS (
        UPDATE "{0}".leases SET expires = clock_timestamp() + $2::interval WHERE fence = ANY (ARRAY(
            SELECT fence FROM "{0}".leases WHERE fence = ANY ($1::uuid[]) FOR UPDATE SKIP LOCKED
        ))
    )"""
    + _LETTERS
)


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
    """The pool's keeper does all the waiting and renewing, so a run that waits costs no connection, timer or query."""

    def __init__(self, database: Database, seconds: float) -> None:
        self.namespace, self.seconds, self.term = database.namespace, seconds, f"{seconds:f} seconds"
        self._database = database
        self._held: dict[str, Grant] = {}  # by topic
        self._call_soon = this_loop()
        self._is_kept = False
        self._loop_answers = True
        self._contact, self._warned = time.monotonic(), False
        self._outage: str | None = None

    def check(self, grant: Grant) -> None:
        self._database.require_open()
        if self._held.get(grant.topic) is not grant:
            raise grant.lost()

    async def is_held(self, tenant: str, session_id: str) -> bool:
        if topic(tenant, session_id) in self._held:
            return True
        query = "SELECT FROM leases WHERE tenant = $1 AND name = $2 AND expires > clock_timestamp()"
        with self._database.failing_as(JournalError):
            return bool(await self._database.rows(query, escape(tenant), escape(session_id)))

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
        overtaken = self._held.get(grant.topic)
        if overtaken:
            overtaken.wake()
        self._held[grant.topic] = grant
        if not self._is_kept:
            self._is_kept, self._contact = True, time.monotonic()
            self._database.pool.keeper.add(self)
        return grant

    async def release(self, grant: Grant) -> None:
        if self._forget(grant):
            await self._give_up([grant])

    async def close(self) -> None:
        if self._database.pool.is_inherited:  # the leases are the parent's
            return
        grants = [grant for grant in list(self._held.values()) if self._forget(grant)]
        try:
            if grants:
                await self._give_up(grants)
        finally:
            if self._is_kept:
                await self._database.pool.keeper.remove(self)

    def _forget(self, grant: Grant) -> bool:
        if self._held.get(grant.topic) is not grant:
            return False
        del self._held[grant.topic]
        grant.wake()
        return True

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
                found = await self._database.rows(_LETTERS.format(self.namespace), _fences([grant]))
            if not found:
                self._forget(grant)
                raise grant.lost()
            grant.letters = int(found[0][1])
            if grant.letters > seen:
                return
            await news.wait()
            if self._outage:
                raise JournalError(self._outage)

    # The keeper's thread calls the next three. They leave all changes to this journal's own event loop.

    async def renew(self, db: Connection) -> None:
        if not self._loop_answers:  # it is stalled, and its leases must run out
            return
        grants = list(self._held.values())
        rows = await db.rows(_RENEW.format(self.namespace), _fences(grants), self.term)
        self._loop_answers = False
        self._call_soon(partial(self._renewed, grants, {fence: int(letters) for fence, letters in rows}))

    def hear(self, topics: list[str]) -> None:
        for heard in topics:
            grant = self._held.get(heard)
            if grant:
                self._call_soon(grant.wake)

    def note_failure(self, failure: Failure) -> None:
        self._call_soon(partial(self._failed, self._database.explain(failure)))

    def _renewed(self, grants: list[Grant], standing: dict[str, int]) -> None:
        self._loop_answers = True
        self._contact, self._warned, self._outage = time.monotonic(), False, None
        for grant in grants:
            if grant.fence not in standing:
                self._forget(grant)
            elif standing[grant.fence] > grant.letters:
                grant.wake()

    def _failed(self, problem: str) -> None:
        if not self._warned:
            self._warned = True
            log.info("Reconnecting. %s", problem)
        # After so long, others may have the sessions.
        if time.monotonic() - self._contact > max(self.seconds, self._database.retry_seconds):
            self._outage = problem
            for grant in self._held.values():
                grant.wake()
