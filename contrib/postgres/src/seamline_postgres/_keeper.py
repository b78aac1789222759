"""The one connection that listens for letters and renews leases, for all the journals of a pool.

It is apart from the pool, so that no queue delays a renewal. It has a thread of its own, so that one busy event loop
does not cost another its leases.
"""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING, Protocol

import anyio

from seamline_postgres._address import Address
from seamline_postgres._failures import Failure
from seamline_postgres._threads import CallSoon, this_loop

if TYPE_CHECKING:
    from seamline_postgres._connection import Connection


class Holder(Protocol):
    """The leases of one journal. The keeper's thread calls these methods."""

    namespace: str
    seconds: float

    async def renew(self, db: Connection) -> None: ...

    def hear(self, topics: list[str]) -> None: ...

    def note_failure(self, failure: Failure) -> None: ...


class Keeper:
    """Runs a thread for as long as it has holders."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._holders: tuple[Holder, ...] = ()
        self._lock = threading.Lock()
        self._ended: threading.Event | None = None  # None while there is no thread
        self._nap: tuple[CallSoon, anyio.CancelScope] | None = None

    def add(self, holder: Holder) -> None:
        with self._lock:
            if self._ended is None:
                threading.Thread(target=anyio.run, args=[self._serve], name="seamline-postgres", daemon=True).start()
                self._ended = threading.Event()
            self._holders += (holder,)
            self._wake()

    async def remove(self, holder: Holder) -> None:
        """After the last holder, this waits briefly for the connection to close."""
        with self._lock:
            self._holders = tuple(other for other in self._holders if other is not holder)
            ended = None if self._holders else self._ended
            self._wake()
        if ended:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(ended.wait, 0.2, limiter=anyio.CapacityLimiter(1))

    def _wake(self) -> None:
        if self._nap:
            call_soon, nap = self._nap
            call_soon(nap.cancel)

    def _look(self) -> tuple[tuple[Holder, ...], anyio.CancelScope]:
        """The holders, and a scope that is cancelled when they change."""
        with self._lock:
            self._nap = (this_loop(), anyio.CancelScope())
            return self._holders, self._nap[1]

    async def _serve(self) -> None:
        from seamline_postgres._connection import Connection  # psycopg is slow to import

        pause = 0.05
        while not self._end_if_unneeded():
            began = time.monotonic()
            try:
                db = await Connection.open(self._address, timeout=2)
                try:
                    await self._listen(db)
                finally:
                    db.close()
            except Failure as failure:
                holders, nap = self._look()
                for holder in holders:
                    holder.note_failure(failure)
                pause = 0.05 if time.monotonic() - began > 1 else pause * 1.2
                with nap:
                    await anyio.sleep(min(pause, 1, *(holder.seconds / 3 for holder in holders)))

    def _end_if_unneeded(self) -> bool:
        with self._lock:
            if self._holders:
                return False
            assert self._ended
            self._ended.set()
            self._ended = self._nap = None
            return True

    async def _listen(self, db: Connection) -> None:
        await db.rows("SET default_transaction_isolation = 'read committed'")
        channels: set[str] = set()
        due: dict[Holder, float] = {}
        while True:
            holders, nap = self._look()
            if not holders:
                return
            db.timeout = max(min(holder.seconds for holder in holders) / 3, 2)
            due = {holder: due.get(holder, 0) for holder in holders}
            for holder in holders:
                if holder.namespace not in channels:
                    await db.rows(f'LISTEN "{holder.namespace}"')
                    channels.add(holder.namespace)
                # A renewal also counts the letters, which finds those that came while nobody listened.
                if due[holder] <= time.monotonic():
                    due[holder] = time.monotonic() + holder.seconds / 3
                    await _renew(holder, db)
            with nap:
                topics = await db.notifications(max(min(due.values()) - time.monotonic(), 0))
                for holder in self._holders:
                    holder.hear(topics)


async def _renew(holder: Holder, db: Connection) -> None:
    try:
        await holder.renew(db)
    except Failure as failure:
        if not db.idle:
            raise
        holder.note_failure(failure)  # its schema is at fault, so the others go on
