"""The pool of connections, which outlasts a lost server by trying again."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

import anyio

from seamline import JournalError, SeamlineError
from seamline_postgres import _schema
from seamline_postgres._address import Address
from seamline_postgres._failures import REFUSED, Failure

if TYPE_CHECKING:
    from seamline_postgres._connection import Connection, Rows

T = TypeVar("T")

# Whatever the server's defaults: a commit is on disk when it is confirmed, each statement sees the latest commits, and
# a process that freezes inside a transaction loses its locks.
_SETTINGS = """
    SELECT set_config('search_path', quote_ident($1) || ', pg_temp', false),
        set_config('statement_timeout', $2, false),
        set_config('default_transaction_isolation', 'read committed', false),
        set_config('idle_in_transaction_session_timeout', '5s', false),
        set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)"""


class Database:
    def __init__(self, address: Address, namespace: str, size: int, retry: float, timeout: float) -> None:
        self.namespace, self.retry_seconds, self._address, self._timeout = namespace, retry, address, timeout
        self._slots = anyio.Semaphore(size, fast_acquire=True)
        self.lock_takers = anyio.Semaphore(max(1, size // 4))  # so that a queue for a lock never fills the pool
        self._idle: list[Connection] = []
        self._unreachable: Failure | None = None
        self._opened = self._closed = False

    async def open(self) -> None:
        with self.failing_as(JournalError):
            await self.rows("SELECT FROM leases LIMIT 0")
        self._opened = True

    def close(self) -> None:
        self._closed = True
        self._drop_idle()

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def connect(self, timeout: float | None = None) -> Connection:
        from seamline_postgres._connection import Connection  # psycopg is slow to import

        db = await Connection.open(self._address, timeout or self._timeout)
        try:
            await db.rows(_SETTINGS, self.namespace, max(1, round(self._timeout * 1000)))
            await _schema.prepare(db, self.namespace, create=not self._opened)
        except BaseException:
            db.close()
            raise
        return db

    async def rows(self, query: str, *values: object) -> Rows:
        """Run one statement, which must be harmless to repeat."""
        return await self.run(lambda db: db.rows(query, *values))

    async def run(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """Call `work`, and again on a new connection after a passing failure, though it may have been committed."""
        pause, deadline = 0.02, None
        while True:
            await anyio.lowlevel.checkpoint_if_cancelled()
            try:
                return await self._attempt(work)
            except Failure as failure:
                if not failure.passing or (failure.code == REFUSED and not self._opened):
                    raise
                if failure.disconnected:
                    self._drop_idle()
                if deadline is None:  # always a second try, since a pooled connection may have died long ago
                    deadline = anyio.current_time() + self.retry_seconds
                elif anyio.current_time() >= deadline:
                    raise
            await anyio.sleep(pause * random.uniform(0.5, 1.5))
            pause = min(pause * 2, 1)

    async def _attempt(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        known = self._unreachable
        async with self._slots:
            if self._closed:
                raise closed()
            if not self._idle and (failure := self._unreachable) and failure is not known:
                raise Failure(failure.code, str(failure))  # or all in the queue would wait out a timeout each, in turn
            try:
                db = self._idle.pop() if self._idle else await self.connect()
            except Failure as error:
                self._unreachable = error if error.code == REFUSED else None
                raise
            self._unreachable = None
            try:
                return await work(db)
            finally:
                if db.idle and not self._closed:
                    self._idle.append(db)
                else:
                    db.close()

    def explain(self, failure: Failure) -> str:
        cause = self._address.masked(str(failure))
        return f"Cannot use PostgreSQL ({self._address}): {cause}. {failure.remedy(self.namespace)}".rstrip()

    @contextmanager
    def failing_as(self, kind: type[SeamlineError]) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            raise kind(self.explain(failure)) from None


def closed() -> JournalError:
    return JournalError("The PostgreSQL journal is closed. Use it inside its `async with`.")
