"""The journal's operations, as SQL."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self

import anyio
from pydantic import SecretStr
from pydantic_core import to_jsonable_python

from seamline import JournalError
from seamline.entries import Entry, Status
from seamline.journal import Journal, Lease, Letter, RunInfo, SessionInfo
from seamline_postgres import _search
from seamline_postgres._address import Address
from seamline_postgres._database import Database, closed
from seamline_postgres._leases import Leases, topic
from seamline_postgres._names import escape, unescape
from seamline_postgres._options import Options
from seamline_postgres._pool import Pool, pool_for
from seamline_postgres._records import R, revive, within_limit
from seamline_postgres._writer import Writer
from seamline_sqlite.attachments import digests_in, joined

if TYPE_CHECKING:
    from seamline_postgres._connection import Rows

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
        database = Database(pool_for(self._address), self._options)
        await database.open()
        self._opened, self._leases = database, Leases(database, self._options.lease_seconds)
        return self

    async def __aexit__(self, *_: object) -> None:
        database, self._opened = self._database, None
        try:
            await self._leases.close()
        finally:
            database.close()

    @property
    def _database(self) -> Database:
        if self._opened is None:
            raise closed()
        return self._opened

    async def _rows(self, query: str, *values: object) -> Rows:
        with self._database.failing_as(JournalError):
            return await self._database.rows(query, *(escape(v) if isinstance(v, str) else v for v in values))

    async def _records(self, kind: type[R], query: str, *values: object) -> list[R]:
        return await _revive(kind, await self._rows(query, *values))

    async def acquire(self, tenant: str, session_id: str) -> Lease:
        return Writer(self._database, self._leases, await self._leases.grant(tenant, session_id), tenant)

    async def is_leased(self, tenant: str, session_id: str) -> bool:
        self._database.require_open()
        return await self._leases.is_held(tenant, session_id)

    async def read(self, tenant: str, session_id: str, start: int = 0) -> Sequence[Entry]:
        return await _read(self._database, tenant, session_id, start)

    def read_blocking(self, tenant: str, session_id: str) -> Sequence[Entry]:
        async def read() -> Sequence[Entry]:
            # Apart from the shared pool, all of which may be in use by the event loop that this call blocks.
            database = Database(Pool(self._address), self._options)
            await database.open()
            try:
                return await _read(database, tenant, session_id, 0)
            finally:
                database.close()

        shared = pool_for(self._address)
        with shared.blocking_read, ThreadPoolExecutor(1) as thread:
            return thread.submit(anyio.run, read).result()

    async def snapshot(self, tenant: str, session_id: str) -> str | None:
        rows = await self._rows(f"SELECT body FROM snapshots WHERE session = {_SESSION}", tenant, session_id)
        return str(json.loads((await _filled(self._database, rows))[0][0])) if rows else None

    async def search(self, tenant: str, words: Sequence[str], *, limit: int, offset: int = 0) -> Sequence[str] | None:
        return await self._search(tenant, None, words, limit, offset)

    async def user_search(
        self, tenant: str, user: str, words: Sequence[str], *, limit: int, offset: int = 0
    ) -> Sequence[str] | None:
        return await self._search(tenant, user, words, limit, offset)

    async def _search(
        self, tenant: str, user: str | None, words: Sequence[str], limit: int, offset: int
    ) -> list[str] | None:
        database = self._database
        try:
            with database.failing_as(JournalError):
                await _search.catch_up(database, tenant)
        except JournalError as error:  # a role that may only read, say, can still read the sessions
            logging.getLogger("seamline.postgres").warning(
                "The search index is out of date, and is not used. %s", error
            )
            return None
        with database.failing_as(JournalError):
            if user is None:
                return (await _search.find(database, tenant, words, offset + limit))[offset:]
            return (await _search.find_for(database, tenant, user, words, offset + limit))[offset:]

    async def find_run(self, tenant: str, run_id: str) -> RunInfo | None:
        found = await self._records(RunInfo, "SELECT body FROM runs WHERE tenant = $1 AND name = $2", tenant, run_id)
        return next(iter(found), None)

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

    async def user_runs(
        self, tenant: str, user: str, *, status: Status | None = None, limit: int | None = None
    ) -> Sequence[RunInfo]:
        query = """
            SELECT body FROM runs WHERE session = ANY (ARRAY(SELECT id FROM sessions WHERE tenant = $1 AND owner = $2))
            AND ($3::text IS NULL OR status = $3) ORDER BY id DESC LIMIT $4"""
        return await self._records(RunInfo, query, tenant, user, status, limit)

    async def tenants_with_runs(self, status: Status) -> Sequence[str]:
        rows = await self._rows("SELECT DISTINCT tenant FROM runs WHERE status = $1", status)
        return [unescape(tenant) for (tenant,) in rows]

    async def sessions(self, tenant: str, *, prefix: str = "", limit: int | None = None) -> Sequence[SessionInfo]:
        return await self._select_sessions(tenant, "starts_with(name, $2)", prefix, limit)

    async def user_sessions(self, tenant: str, user: str, *, limit: int | None = None) -> Sequence[SessionInfo]:
        return await self._select_sessions(tenant, "owner = $2", user, limit)

    async def find_session(self, tenant: str, session_id: str) -> SessionInfo | None:
        return next(iter(await self._select_sessions(tenant, "name = $2", session_id, None)), None)

    async def child_sessions(self, tenant: str, root: str) -> Sequence[str]:
        rows = await self._rows("SELECT name FROM sessions WHERE tenant = $1 AND root = $2", tenant, root)
        return [unescape(name) for (name,) in rows]

    async def _select_sessions(self, tenant: str, where: str, value: str, limit: int | None) -> list[SessionInfo]:
        query = f"""
            SELECT name, extract(epoch FROM created), extract(epoch FROM updated), length, metadata, root, owner
            FROM sessions WHERE tenant = $1 AND {where} ORDER BY updated DESC, id DESC LIMIT $3"""
        return [
            SessionInfo(
                unescape(name),
                float(created),
                float(updated),
                int(length),
                {unescape(key): json.loads(value) for key, value in json.loads(metadata).items()},
                root and unescape(root),
                unescape(owner or ""),
            )
            for name, created, updated, length, metadata, root, owner in await self._rows(query, tenant, value, limit)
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
        names, body = map(escape, (tenant, session_id, letter.key)), within_limit(letter.to_json())
        with self._database.failing_as(JournalError):
            query = "SELECT post($1, $2, $3, $4, $5)"
            ((standing,),) = await self._database.rows(query, *names, body, topic(tenant, session_id))
        if standing is None:
            raise JournalError(f"There is no session {session_id!r}.")
        return revive(Letter, [standing or body])[0]

    async def inbox(self, tenant: str, session_id: str, start: int = 0) -> Sequence[Letter]:
        query = f"SELECT body FROM letters WHERE session = {_SESSION} AND place >= $3::bigint ORDER BY place"
        return await self._records(Letter, query, tenant, session_id, start)


async def _read(database: Database, tenant: str, session_id: str, start: int) -> list[Entry]:
    query = f"""
        SELECT body, length FROM sessions
        LEFT JOIN entries ON session = {_SESSION} AND place >= $3::bigint
        WHERE tenant = $1 AND name = $2 AND length > $3::bigint ORDER BY place"""
    with database.failing_as(JournalError):
        rows = await database.rows(query, escape(tenant), escape(session_id), start)
    if rows and (rows[0][0] is None or len(rows) != int(rows[0][1]) - start):
        raise JournalError(f"Entries of session {session_id!r} are missing. Restore the database from a backup.")
    return await _revive(Entry, await _filled(database, rows))


async def _filled(database: Database, rows: Rows) -> Rows:
    """The rows with the attachments put back in their first column."""
    digests = {digest for row in rows for digest in digests_in(row[0])}
    if not digests:
        return rows
    with database.failing_as(JournalError):
        query = "SELECT digest, body FROM attachments WHERE digest = ANY (string_to_array($1, ' '))"
        attachments = {row[0]: row[1] for row in await database.rows(query, " ".join(digests))}
    if len(attachments) < len(digests):
        raise JournalError("An attachment is missing. Unless its session was just deleted, restore it from a backup.")
    return [[joined(row[0], attachments)] for row in rows]


async def _revive(kind: type[R], rows: Rows) -> list[R]:
    lines = [row[0] for row in rows]
    if len(lines) <= _FEW:
        return revive(kind, lines)
    return await anyio.to_thread.run_sync(revive, kind, lines)
