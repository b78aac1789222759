"""Granting, renewing and watching the leases of one open journal."""

from __future__ import annotations

import json
import logging
import os
import sqlite3
import time
from dataclasses import dataclass, field

import anyio

from seamline import JournalError, SessionBusy
from seamline_sqlite._database import Database
from seamline_sqlite._owners import Owner
from seamline_sqlite._records import SPAN, escape

POLL_SECONDS = 0.05
_NEWS = f"""
    SELECT fence, coalesce((
        SELECT id % {SPAN} + 1 FROM letters WHERE id >= sessions.id * {SPAN} AND id < (sessions.id + 1) * {SPAN}
        ORDER BY id DESC LIMIT 1
    ), 0)
    FROM leases LEFT JOIN sessions USING (tenant, name) WHERE fence IN (SELECT value FROM json_each(?))"""


@dataclass
class Grant:
    """The fence is never given twice, and a write is allowed only while the table has it."""

    tenant: str
    session_id: str
    fence: int
    renewed: float

    def lost(self) -> SessionBusy:
        return SessionBusy(
            f"This writer no longer holds session {self.session_id!r}: it released its lease, or stalled until "
            "another took over. Nothing more was written; look at the run before resuming it."
        )


@dataclass(eq=False)
class _Waiter:
    grant: Grant
    seen: int
    wake: anyio.Event = field(default_factory=anyio.Event)


class Leases:
    def __init__(self, database: Database, seconds: float) -> None:
        self.owner = Owner(database.path)
        self._database, self._seconds = database, seconds
        self._held: set[int] = set()
        self._waiters: dict[_Waiter, None] = {}

    def holder(self, db: sqlite3.Connection, tenant: str, session_id: str) -> int | None:
        """The process id of the live writer that holds the session. This only reads."""
        query = "SELECT fence, owner, pid, expires FROM leases WHERE tenant = ? AND name = ?"
        found = db.execute(query, (escape(tenant), escape(session_id))).fetchone()
        if not found:
            return None
        fence, owner, pid, expires = found
        if owner == self.owner.name:
            return int(pid) if fence in self._held else None
        is_live = expires > time.time() and self.owner.sees(owner)
        return int(pid) if is_live else None

    async def grant(self, tenant: str, session_id: str) -> Grant:
        key = escape(tenant), escape(session_id)

        def refuse_if_held(db: sqlite3.Connection) -> None:
            pid = self.holder(db, tenant, session_id)
            if pid is not None:
                raise SessionBusy(
                    f"Session {session_id!r} is busy with another run, in process {pid}. Wait for it, or steer it."
                )

        def take(db: sqlite3.Connection) -> Grant:
            refuse_if_held(db)
            self.owner.appear()
            now = time.time()
            fence = db.execute(
                "INSERT OR REPLACE INTO leases (tenant, name, owner, pid, expires) VALUES (?, ?, ?, ?, ?)",
                (*key, self.owner.name, os.getpid(), now + self._seconds),
            ).lastrowid
            assert fence
            return Grant(tenant, session_id, fence, now)

        await self._database.read(refuse_if_held)  # a refusal need not wait for the write lock
        grant = await self._database.write(take, adds=False)
        self._held.add(grant.fence)
        return grant

    def check(self, db: sqlite3.Connection, grant: Grant) -> None:
        """The fence. Call it in the transaction that writes."""
        found = db.execute("SELECT expires FROM leases WHERE fence = ?", (grant.fence,)).fetchone()
        if not found or grant.fence not in self._held:
            raise grant.lost()
        if found[0] - time.time() < self._seconds / 2:
            self._renew(db, [grant])

    def _renew(self, db: sqlite3.Connection, grants: list[Grant]) -> None:
        now = time.time()
        db.executemany(
            "UPDATE leases SET expires = ? WHERE fence = ?", [(now + self._seconds, g.fence) for g in grants]
        )
        for grant in grants:
            grant.renewed = now

    async def release(self, grant: Grant) -> None:
        def remove(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM leases WHERE fence = ?", (grant.fence,))

        if grant.fence not in self._held:
            return
        self._held.remove(grant.fence)
        try:
            with anyio.CancelScope(shield=True):
                await self._database.write(remove, adds=False)
        except JournalError as error:  # it lapses with this journal or in time, and must not hide the run's result
            logging.getLogger("seamline.sqlite").info("A lease was left to run out: %s", error)

    def announce(self, tenant: str, session_id: str) -> None:
        """A letter was posted through this journal, so its reader need not wait for the next poll."""
        for waiter in self._waiters:
            if waiter.grant.session_id == session_id and waiter.grant.tenant == tenant:
                waiter.wake.set()

    async def wait(self, grant: Grant, seen: int) -> None:
        """The longest waiter polls and renews for all, so the others cost no timer and no query of their own."""
        waiter = _Waiter(grant, seen)
        self._waiters[waiter] = None
        try:
            while True:
                waiter.wake = anyio.Event()
                letters = (await self._news([waiter])).get(grant.fence)
                if letters is None or grant.fence not in self._held:
                    raise grant.lost()
                if letters > seen:
                    return
                while next(iter(self._waiters)) is waiter and not waiter.wake.is_set():
                    await self._keep_all()
                    with anyio.move_on_after(min(POLL_SECONDS, self._seconds / 6)):
                        await waiter.wake.wait()
                await waiter.wake.wait()
        finally:
            polled = next(iter(self._waiters)) is waiter
            del self._waiters[waiter]
            if polled and self._waiters:
                next(iter(self._waiters)).wake.set()

    async def _news(self, waiters: list[_Waiter]) -> dict[int, int]:
        """By fence, for each lease that still stands, the number of letters in its inbox."""
        return dict(await self._database.rows(_NEWS, json.dumps([waiter.grant.fence for waiter in waiters])))

    async def _keep_all(self) -> None:
        now, waiters = time.time(), list(self._waiters)
        if any(abs(now - waiter.grant.renewed) > self._seconds / 3 for waiter in waiters):
            await self._database.write(lambda db: self._renew(db, [waiter.grant for waiter in waiters]), adds=False)
        news = await self._news(waiters)
        for waiter in waiters:
            if waiter.grant.fence not in news or news[waiter.grant.fence] > waiter.seen:
                waiter.wake.set()
