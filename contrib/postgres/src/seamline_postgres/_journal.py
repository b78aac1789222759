"""The journal's operations, as SQL."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

import anyio
from pydantic import SecretStr
from pydantic_core import to_jsonable_python

from seamline import JournalError
from seamline.entries import Entry, Status
from seamline.journal import Journal, Lease, Letter, RunInfo, SessionInfo
from seamline_postgres._address import Address
from seamline_postgres._database import Database, closed
from seamline_postgres._failures import Failure
from seamline_postgres._leases import Grant, Leases, topic
from seamline_postgres._names import escape, unescape
from seamline_postgres._options import Options

if TYPE_CHECKING:
    from seamline_postgres._connection import Rows

R = TypeVar("R", Entry, Letter, RunInfo)
MAX_COMMIT_BYTES = 256_000_000
_SESSION = "(SELECT id FROM sessions WHERE tenant = $1 AND name = $2)"
_FEW = 200  # more records than this are decoded in a thread


class PostgresJournal(Journal):
    """A journal that many machines share. Use it inside `async with`, on one event loop. It has `Postgres`' options."""

    shared = True

    def __init__(
        self,
        url: str,
        *,
        namespace: str = "seamline",
        lease_seconds: float = 30,
        pool_size: int = 8,
        retry_seconds: float = 30,
        timeout_seconds: float = 30,
    ) -> None:
        self._options = Options(
            url=SecretStr(url),
            namespace=namespace,
            lease_seconds=lease_seconds,
            pool_size=pool_size,
            retry_seconds=retry_seconds,
            timeout_seconds=timeout_seconds,
        )
        self._address = Address(url)
        self._opened: Database | None = None

    async def __aenter__(self) -> Self:
        if self._opened:
            raise JournalError("The PostgreSQL journal is already open. Share it, or make another PostgresJournal.")
        given = self._options
        database = Database(self._address, given.namespace, given.pool_size, given.retry_seconds, given.timeout_seconds)
        try:
            await database.open()
        except BaseException:
            database.close()
            raise
        self._opened, self._leases = database, Leases(database, given.lease_seconds)
        self._keeping = anyio.CancelScope(shield=True)  # runs that are being cancelled still need their leases
        self._tasks = await anyio.create_task_group().__aenter__()
        self._tasks.start_soon(self._keep)
        return self

    async def _keep(self) -> None:
        with self._keeping:
            await self._leases.keep()

    async def __aexit__(self, *_: object) -> None:
        database, self._opened = self._database, None
        try:
            self._keeping.cancel()
            await self._leases.release_all()
        finally:
            database.close()
            await self._tasks.__aexit__(None, None, None)  # the block's own error goes on as it is, in no group

    @property
    def _database(self) -> Database:
        if self._opened is None:
            raise closed()
        return self._opened

    async def _rows(self, query: str, *values: object) -> Rows:
        with self._database.failing_as(JournalError):
            return await self._database.rows(query, *(escape(v) if isinstance(v, str) else v for v in values))

    async def _records(self, kind: type[R], query: str, *values: object) -> list[R]:
        rows = await self._rows(query, *values)
        return _revive(kind, rows) if len(rows) <= _FEW else await anyio.to_thread.run_sync(_revive, kind, rows)

    async def acquire(self, tenant: str, session_id: str) -> Lease:
        return _Lease(self._database, self._leases, await self._leases.grant(tenant, session_id))

    async def read(self, tenant: str, session_id: str, start: int = 0) -> Sequence[Entry]:
        query = """
            SELECT body, length FROM sessions LEFT JOIN entries ON session = id AND place >= $3::bigint
            WHERE tenant = $1 AND name = $2 AND length > $3::bigint ORDER BY place"""
        rows = await self._rows(query, tenant, session_id, start)
        if rows and (rows[0][0] is None or len(rows) != int(rows[0][1]) - start):
            raise JournalError(f"Entries of session {session_id!r} are missing. Restore the database from a backup.")
        return _revive(Entry, rows) if len(rows) <= _FEW else await anyio.to_thread.run_sync(_revive, Entry, rows)

    async def find_run(self, tenant: str, run_id: str) -> RunInfo | None:
        rows = await self._rows("SELECT body FROM runs WHERE tenant = $1 AND name = $2", tenant, run_id)
        return next(iter(_revive(RunInfo, rows)), None)

    async def runs(
        self,
        tenant: str,
        *,
        session_id: str | None = None,
        status: Status | None = None,
        prefix: str = "",
        limit: int | None = None,
    ) -> Sequence[RunInfo]:
        query = f"""
            SELECT body FROM runs WHERE tenant = $1 AND ($2::text IS NULL OR session = {_SESSION})
            AND ($3::text IS NULL OR status = $3) AND ($4 = '' OR starts_with(name, $4)) ORDER BY id DESC LIMIT $5"""
        return await self._records(RunInfo, query, tenant, session_id, status, prefix, limit)

    async def sessions(self, tenant: str, *, prefix: str = "", limit: int | None = None) -> Sequence[SessionInfo]:
        query = """
            SELECT name, extract(epoch FROM created), extract(epoch FROM updated), length, metadata, root FROM sessions
            WHERE tenant = $1 AND starts_with(name, $2) ORDER BY updated DESC, id DESC LIMIT $3"""
        return [
            SessionInfo(
                unescape(name),
                float(created),
                float(updated),
                int(length),
                {unescape(key): json.loads(value) for key, value in json.loads(metadata).items()},
                root and unescape(root),
            )
            for name, created, updated, length, metadata, root in await self._rows(query, tenant, prefix, limit)
        ]

    async def annotate(self, tenant: str, session_id: str, metadata: Mapping[str, Any]) -> None:
        plain = json.loads(json.dumps(dict(metadata), default=to_jsonable_python), parse_constant=str)
        changes = {escape(key): None if value is None else json.dumps(value) for key, value in plain.items()}
        query = "UPDATE sessions SET metadata = jsonb_strip_nulls(metadata || $3) WHERE tenant = $1 AND name = $2"
        with self._database.failing_as(JournalError):
            values = escape(tenant), escape(session_id), json.dumps(changes, ensure_ascii=False)
            if not await self._database.rows(f"{query} RETURNING 1", *values):
                raise JournalError(f"There is no session {session_id!r}.")

    async def post(self, tenant: str, session_id: str, letter: Letter) -> Letter:
        names, body = map(escape, (tenant, session_id, letter.key)), _within_limit(letter.to_json())
        with self._database.failing_as(JournalError):
            query = "SELECT post($1, $2, $3, $4, $5)"
            ((standing,),) = await self._database.rows(query, *names, body, topic(tenant, session_id))
        if standing is None:
            raise JournalError(f"There is no session {session_id!r}.")
        return _revive(Letter, [[standing or body]])[0]

    async def inbox(self, tenant: str, session_id: str, start: int = 0) -> Sequence[Letter]:
        query = f"SELECT body FROM letters WHERE session = {_SESSION} AND place >= $3::bigint ORDER BY place"
        return await self._records(Letter, query, tenant, session_id, start)


def _revive(kind: type[R], rows: Rows) -> list[R]:
    try:
        return [kind.from_json(row[0]) for row in rows]
    except ValueError as error:
        raise JournalError(
            f"The PostgreSQL journal holds a record that this version cannot read ({error}). Upgrade Seamline."
        ) from error


def _within_limit(text: str) -> str:
    if len(text) > MAX_COMMIT_BYTES:
        raise JournalError(f"One commit holds at most {MAX_COMMIT_BYTES // 10**6} MB. Keep such data in a file.")
    return text


class _Lease(Lease):
    def __init__(self, database: Database, leases: Leases, grant: Grant) -> None:
        self._database, self._leases, self._grant, self._serials = database, leases, grant, itertools.count()

    async def append(
        self, session_id: str, start: int, entries: Sequence[Entry], *, run: RunInfo | None = None, sync: bool = False
    ) -> None:
        """Every commit is synced: the server may restart while its clients live on."""
        self._leases.check(self._grant)
        lines = _within_limit("\n".join([entry.to_json() for entry in entries]))
        row = (escape(run.run_id), run.status, run.to_json(), next(self._serials)) if run else (None,) * 4
        query, lease = "SELECT append($1, $2, $3, $4, $5, $6, $7, $8, $9)", (self._grant.fence, self._leases.term)
        try:
            await self._database.rows(query, *lease, escape(session_id), start, lines, *row)
        except Failure as failure:
            if failure.code == "SL002":
                raise JournalError(f"This lease cannot write position {start} of session {session_id!r}.") from None
            if failure.code == "SL003" and run:
                raise JournalError(f"Another session has a run {run.run_id!r}. Choose another run id.") from None
            raise self._error(failure) from None

    async def wait(self, seen: int) -> None:
        await self._leases.wait(self._grant, seen)

    async def delete(self) -> None:
        self._leases.check(self._grant)
        try:
            await self._database.rows("SELECT erase($1)", self._grant.fence)
        except Failure as failure:
            raise self._error(failure) from None

    async def release(self) -> None:
        await self._leases.release(self._grant)

    def _error(self, failure: Failure) -> Exception:
        return self._grant.lost() if failure.code == "SL001" else JournalError(self._database.explain(failure))
