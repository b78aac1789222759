"""One journal's use of the pool, which outlasts a lost server by trying again."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

import anyio

from seamline import JournalError, SeamlineError
from seamline_postgres import _schema
from seamline_postgres._failures import CROWDED, REFUSED, Failure
from seamline_postgres._options import Options
from seamline_postgres._pool import Pool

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
    def __init__(self, pool: Pool, options: Options) -> None:
        self.pool, self.namespace, self.retry_seconds = pool, options.namespace, options.retry_seconds
        self._size, self._timeout = options.pool_size, options.timeout_seconds
        self._settings = (self.namespace, max(1, round(self._timeout * 1000)))
        self._opened = self._closed = False

    async def open(self) -> None:
        self.pool.join(self._size)
        try:
            with self.failing_as(JournalError):
                await self.rows("SELECT FROM leases LIMIT 0")
        except BaseException:
            self.close()
            raise
        self._opened = True

    def close(self) -> None:
        self._closed = True
        if not self.pool.is_inherited:
            self.pool.leave(self._size)

    def require_open(self) -> None:
        if self._closed:
            raise closed()
        if self.pool.is_inherited:
            raise JournalError("The PostgreSQL journal was opened before this process was forked. Open it anew.")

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
                    self.pool.drop_idle()
                if deadline is None:  # always a second try, since a pooled connection may have died long ago
                    deadline = anyio.current_time() + self.retry_seconds
                elif anyio.current_time() >= deadline:
                    raise
            await anyio.sleep(pause * random.uniform(0.5, 1.5))
            pause = min(pause * 2, 1)

    async def _attempt(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        self.require_open()
        pool, known_failure = self.pool, self.pool.unreachable
        # Each user of a connection gives up by then, unless its event loop is blocked, perhaps waiting for this one.
        patience = 60 + self._timeout + self.retry_seconds
        if not await pool.slots.acquire(patience):
            raise Failure(CROWDED, f"none of this process's connections came free in {patience:g} seconds")
        try:
            self.require_open()
            db = pool.take(self._settings) or await self._connect(known_failure)
            try:
                await self._prepare(db)
                return await work(db)
            finally:
                pool.give_back(db)
        finally:
            pool.slots.release()

    async def _connect(self, known_failure: Failure | None) -> Connection:
        from seamline_postgres._connection import Connection  # psycopg is slow to import

        failure = self.pool.unreachable
        if failure and failure is not known_failure:  # or all in the queue would wait out a timeout each, in turn
            raise Failure(failure.code, str(failure))
        try:
            db = await Connection.open(self.pool.address, self._timeout)
        except Failure as error:
            self.pool.unreachable = error if error.code == REFUSED else None
            raise
        self.pool.unreachable = None
        return db

    async def _prepare(self, db: Connection) -> None:
        """The connection may be new, or have last served another schema."""
        if db.settings == self._settings and self._opened:
            return
        db.settings, db.timeout = None, self._timeout
        await db.rows(_SETTINGS, *self._settings)
        await _schema.prepare(db, self.namespace, create=not self._opened)
        db.settings = self._settings

    def explain(self, failure: Failure) -> str:
        cause = self.pool.address.masked(str(failure))
        return f"Cannot use PostgreSQL ({self.pool.address}): {cause}. {failure.remedy(self.namespace)}".rstrip()

    @contextmanager
    def failing_as(self, kind: type[SeamlineError]) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            raise kind(self.explain(failure)) from None


def closed() -> JournalError:
    return JournalError("The PostgreSQL journal is closed. Use it inside its `async with`.")
