"""What anyone can do with the journal, as SQL."""

from __future__ import annotations

import json
import logging
import math
import os
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import anyio
from pydantic_core import to_jsonable_python

from seamline import ConfigError, JournalError, home
from seamline.entries import Entry, Status
from seamline.journal import Journal, Lease, Letter, RunInfo, SessionInfo
from seamline_sqlite import _attachments, _entries, _erasing, _search
from seamline_sqlite._database import Database, revive
from seamline_sqlite._disk import connect
from seamline_sqlite._failures import FAILURES, Damaged
from seamline_sqlite._format import ERASING, JOURNAL
from seamline_sqlite._handles import Handle
from seamline_sqlite._leases import Leases
from seamline_sqlite._records import (
    Sealed,
    escape,
    get_text,
    put_text,
    span_of,
    starting_with,
    text_of,
    unescape,
    unframe,
)
from seamline_sqlite._titles import title_in
from seamline_sqlite._versioned import failure, stored_version
from seamline_sqlite._writer import Writer, letter_body

_FEW = 200  # more records than this are read in a thread


class SqliteJournal(Journal):
    """A journal in one file, which many processes may share. Use it inside `async with`, on one event loop."""

    def __init__(
        self, path: str | os.PathLike[str] | None = None, *, lease_seconds: float = 30, busy_seconds: float = 30
    ) -> None:
        if not (0 < lease_seconds < math.inf and busy_seconds >= 0):
            raise ConfigError("lease_seconds must be finite and above 0, and busy_seconds at least 0.")
        self.path = Path(os.path.realpath(os.path.expanduser(home() / "journal.db" if path is None else path)))
        self._lease_seconds, self._busy_seconds = lease_seconds, busy_seconds
        self._opened: Database | None = None

    async def __aenter__(self) -> Self:
        if self._opened:
            raise JournalError(f"The journal {self.path} is already open. Share it, or make another SqliteJournal.")
        self._opened = Database(self.path, self._busy_seconds)
        self._leases = Leases(self._opened, self._lease_seconds)
        try:
            await self._opened.open()
            if await _erasing.is_unfinished(self._opened):
                with suppress(JournalError):  # the next deletion reports what is in the way
                    await _erasing.finish(self._opened)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        database, leases, self._opened = self._database, self._leases, None
        try:
            with anyio.CancelScope(shield=True):
                await database.close()
        finally:
            leases.owner.leave()

    @property
    def _database(self) -> Database:
        if self._opened is None:
            raise JournalError(f"The journal {self.path} is closed. Use it inside its `async with`.")
        return self._opened

    async def acquire(self, tenant: str, session_id: str) -> Lease:
        return Writer(self._database, self._leases, await self._leases.grant(tenant, session_id))

    async def is_leased(self, tenant: str, session_id: str) -> bool:
        return await self._database.read(lambda db: self._leases.holder(db, tenant, session_id) is not None)

    async def read(self, tenant: str, session_id: str, start: int = 0) -> Sequence[Entry]:
        def fetch(db: sqlite3.Connection, most: float = math.inf) -> Sequence[Sealed] | None:
            session, length = _look_up(db, tenant, session_id)
            if length - start > most:
                return None
            return _attachments.filled(db, session, _entries.fetch(db, session, start, length))

        database = self._database
        few = await database.read(partial(fetch, most=_FEW))
        if few is not None:
            return database.revive(Entry, few)
        records = await database.read(fetch, thread=True) or ()
        return await database.in_thread(lambda: database.revive(Entry, records))

    def read_blocking(self, tenant: str, session_id: str) -> Sequence[Entry]:
        handle = Handle()  # which keeps a fork waiting meanwhile
        try:
            # Writable, since the last connection to close removes the log only if it is.
            with handle.in_use, closing(connect(self.path, "rw", self._busy_seconds)) as db:
                db.execute("BEGIN")
                stored_version(db, self.path, JOURNAL)
                session, length = _look_up(db, tenant, session_id)
                records = _attachments.filled(db, session, _entries.fetch(db, session, 0, length))
            return revive(self.path, Entry, records)
        except FAILURES as error:
            raise failure(self.path, JOURNAL, error) from error

    async def snapshot(self, tenant: str, session_id: str) -> str | None:
        def fetch(db: sqlite3.Connection) -> str | None:
            session, _ = _look_up(db, tenant, session_id)
            text = get_text(db, "snapshots", session)
            return text and _attachments.filled_text(db, session, text)

        text = await self._database.read(fetch)
        return None if text is None else str(json.loads(text))

    async def search(self, tenant: str, words: Sequence[str], *, limit: int, offset: int = 0) -> Sequence[str] | None:
        return await self._search(tenant, partial(_search.find, tenant=tenant, words=words), limit, offset)

    async def user_search(
        self, tenant: str, user: str, words: Sequence[str], *, limit: int, offset: int = 0
    ) -> Sequence[str] | None:
        find = partial(_search.find_for, tenant=tenant, user=user, words=words)
        return await self._search(tenant, find, limit, offset)

    async def _search(self, tenant: str, find: Callable[..., list[str]], limit: int, offset: int) -> list[str] | None:
        database = self._database
        try:
            await _search.catch_up(database, tenant)
        except JournalError as error:  # on a full disk, say, the sessions can still be read
            logging.getLogger("seamline.sqlite").warning("The search index is out of date, and is not used. %s", error)
            return None
        found = await database.read(partial(find, count=offset + limit), thread=True)
        return found[offset:]

    async def find_run(self, tenant: str, run_id: str) -> RunInfo | None:
        found = await self._select_runs("runs", "tenant = ? AND name = ?", [escape(tenant), escape(run_id)], limit=1)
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
        table, where, values = "runs", "tenant = ?", [escape(tenant)]
        if session_id is not None:
            where = "session = (SELECT id FROM sessions WHERE tenant = ? AND name = ?)"
            values.append(escape(session_id))
        elif status not in (None, "completed"):
            table = "runs INDEXED BY unfinished_runs"
            where += " AND status != 'completed'"
        if status is not None:
            where += " AND status = ?"
            values.append(status)
        where += " AND name BETWEEN ? AND ?"
        values += starting_with(prefix)
        return await self._select_runs(table, where, values, limit=limit, thread=session_id is None)

    async def user_runs(
        self, tenant: str, user: str, *, status: Status | None = None, limit: int | None = None
    ) -> Sequence[RunInfo]:
        where = "session IN (SELECT id FROM sessions WHERE tenant = ? AND owner = ?) AND status = coalesce(?, status)"
        return await self._select_runs("runs", where, [escape(tenant), escape(user), status], limit=limit, thread=True)

    async def tenants_with_runs(self, status: Status) -> Sequence[str]:
        query = "SELECT DISTINCT tenant FROM runs WHERE status = ?"
        if status != "completed":
            query += " AND status != 'completed'"  # which lets SQLite use the index of unfinished runs
        rows = await self._database.read(lambda db: db.execute(query, [status]).fetchall(), thread=True)
        return [unescape(tenant) for (tenant,) in rows]

    async def _select_runs(
        self, table: str, where: str, values: Sequence[str | None], *, limit: int | None, thread: bool = False
    ) -> list[RunInfo]:
        query = f"""
            SELECT crc, chosen.body, titles.body FROM (
                SELECT * FROM {table} WHERE {where} AND session NOT IN (SELECT id FROM sessions WHERE tenant = ?)
                ORDER BY id DESC LIMIT coalesce(?, -1)
            ) AS chosen LEFT JOIN titles ON titles.id = title ORDER BY chosen.id DESC"""

        def fetch(db: sqlite3.Connection) -> list[RunInfo]:
            rows = db.execute(query, (*values, ERASING, limit)).fetchall()
            runs = revive(self.path, RunInfo, [(crc, body) for crc, body, _ in rows])
            return [run.replace(title=title_in(row[2])) for run, row in zip(runs, rows, strict=True)]

        return await self._database.read(fetch, thread=thread)

    async def sessions(self, tenant: str, *, prefix: str = "", limit: int | None = None) -> Sequence[SessionInfo]:
        return await self._select_sessions(tenant, "name BETWEEN ? AND ?", starting_with(prefix), limit)

    async def user_sessions(self, tenant: str, user: str, *, limit: int | None = None) -> Sequence[SessionInfo]:
        return await self._select_sessions(tenant, "owner = ?", [escape(user)], limit)

    async def find_session(self, tenant: str, session_id: str) -> SessionInfo | None:
        return next(iter(await self._select_sessions(tenant, "name = ?", [escape(session_id)], 1, thread=False)), None)

    async def child_sessions(self, tenant: str, root: str) -> Sequence[str]:
        query = "SELECT name FROM sessions WHERE tenant = ? AND root = ?"
        return [unescape(name) for (name,) in await self._database.rows(query, escape(tenant), escape(root))]

    async def _select_sessions(
        self, tenant: str, where: str, values: Sequence[str], limit: int | None, *, thread: bool = True
    ) -> list[SessionInfo]:
        query = f"""
            SELECT name, created, updated, length, body, root, owner FROM (
                SELECT * FROM sessions WHERE tenant = ? AND {where}
                ORDER BY updated DESC, id DESC LIMIT coalesce(?, -1)
            ) LEFT JOIN metadata USING (id) ORDER BY updated DESC, id DESC"""

        def fetch(db: sqlite3.Connection) -> list[SessionInfo]:
            found = []
            rows = db.execute(query, (escape(tenant), *values, limit)).fetchall()
            for name, created, updated, length, body, root, owner in rows:
                metadata = _metadata(body and text_of(body))
                root, user = root and unescape(root), unescape(owner or "")
                found.append(SessionInfo(unescape(name), created, updated, length, metadata, root, user))
            return found

        return await self._database.read(fetch, thread=thread)

    async def annotate(self, tenant: str, session_id: str, metadata: Mapping[str, Any]) -> None:
        changes = json.loads(json.dumps(dict(metadata), default=to_jsonable_python), parse_constant=str)

        def merge(db: sqlite3.Connection) -> None:
            session = _existing(db, tenant, session_id)
            merged = _metadata(get_text(db, "metadata", session)) | changes
            kept = {key: value for key, value in merged.items() if value is not None}
            put_text(db, "metadata", session, json.dumps(kept))
            if "title" in changes:
                db.execute("UPDATE sessions SET stale = random() | 1 WHERE id = ?", (session,))

        await self._database.write(merge)

    async def post(self, tenant: str, session_id: str, letter: Letter) -> Letter:
        body = letter_body(letter)

        def add(db: sqlite3.Connection) -> list[Sealed]:
            session, key = _existing(db, tenant, session_id), escape(letter.key)
            query = "SELECT body FROM letter_keys JOIN letters ON id = letter WHERE session = ? AND key = ?"
            standing = db.execute(query, (session, key)).fetchone()
            if standing:
                return unframe(standing[0])
            first, last = span_of(session)
            query = "SELECT coalesce(max(id) + 1, ?) FROM letters WHERE id BETWEEN ? AND ?"
            (place,) = db.execute(query, (first, first, last)).fetchone()
            db.execute("INSERT INTO letters VALUES (?, ?)", (place, body))
            db.execute("INSERT INTO letter_keys VALUES (?, ?, ?)", (session, key, place))
            return unframe(body)

        database = self._database
        (standing,) = database.revive(Letter, await database.write(add, len(body)))
        self._leases.announce(tenant, session_id)
        # Whoever is told that a denial or a cancel is stored may rely on it. Held text is as safe as the next commit.
        if letter.kind != "held":
            await database.flush()
        return standing

    async def inbox(self, tenant: str, session_id: str, start: int = 0) -> Sequence[Letter]:
        def fetch(db: sqlite3.Connection) -> list[Sealed]:
            session, _ = _look_up(db, tenant, session_id)
            rows = db.execute("SELECT body FROM letters WHERE id BETWEEN ? AND ? ORDER BY id", span_of(session, start))
            return [unframe(body)[0] for (body,) in rows.fetchall()]

        return self._database.revive(Letter, await self._database.read(fetch))


def _look_up(db: sqlite3.Connection, tenant: str, session_id: str) -> tuple[int, int]:
    """A session's id and length. Both are 0 for an unknown one, and no row belongs to session 0."""
    query = "SELECT id, length FROM sessions WHERE tenant = ? AND name = ?"
    return db.execute(query, (escape(tenant), escape(session_id))).fetchone() or (0, 0)


def _existing(db: sqlite3.Connection, tenant: str, session_id: str) -> int:
    session, _ = _look_up(db, tenant, session_id)
    if not session:
        raise JournalError(f"There is no session {session_id!r}.")
    return session


def _metadata(text: str | None) -> dict[str, Any]:
    try:
        return dict(json.loads(text or "{}"))
    except (ValueError, TypeError) as error:
        raise Damaged("a session's metadata is not JSON") from error
