"""The journal's operations, as SQL."""

from __future__ import annotations

import json
import math
import os
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import anyio
from pydantic_core import to_jsonable_python

from seamline import ConfigError, JournalError, home
from seamline.entries import Entry, Status
from seamline.journal import Journal, Lease, Letter, RunInfo, SessionInfo
from seamline_sqlite._database import CHECKPOINT_BYTES, Database
from seamline_sqlite._failures import Damaged
from seamline_sqlite._format import SPAN, escape, seal, starting_with, unescape, unseal
from seamline_sqlite._leases import Grant, Leases

R = TypeVar("R", Entry, Letter, RunInfo)
_SESSION = "(SELECT id FROM sessions WHERE tenant = ? AND name = ?)"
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

    def _revive(self, kind: type[R], rows: Iterable[tuple[object, object]]) -> list[R]:
        try:
            return [kind.from_json(unseal(*row)) for row in rows]
        except Damaged as error:
            raise self._database.failure(error) from error
        except ValueError as error:  # its checksum is right, so this is what was written
            raise JournalError(
                f"The journal {self.path} holds a record that this version cannot read ({error}). Upgrade Seamline."
            ) from error

    async def acquire(self, tenant: str, session_id: str) -> Lease:
        return _Lease(self._database, self._leases, await self._leases.grant(tenant, session_id))

    async def read(self, tenant: str, session_id: str, start: int = 0) -> Sequence[Entry]:
        def fetch(db: sqlite3.Connection, most: float = math.inf) -> list[Any] | None:
            query = "SELECT id, length FROM sessions WHERE tenant = ? AND name = ?"
            session, length = db.execute(query, (escape(tenant), escape(session_id))).fetchone() or (0, 0)
            if length - start > most:
                return None
            query = "SELECT crc, body FROM entries WHERE id >= ? AND id < ? ORDER BY id"
            rows = db.execute(query, (session * SPAN + min(start, length), (session + 1) * SPAN)).fetchall()
            if len(rows) != max(length - start, 0):
                raise Damaged(f"entries of session {session_id!r} are missing")
            return rows

        database = self._database
        if (few := await database.read(lambda db: fetch(db, _FEW))) is not None:
            return self._revive(Entry, few)
        rows = await database.read(fetch, thread=True) or ()
        return await database.in_thread(lambda: self._revive(Entry, rows))

    async def find_run(self, tenant: str, run_id: str) -> RunInfo | None:
        query = "SELECT crc, body FROM runs WHERE tenant = ? AND name = ?"
        return next(iter(self._revive(RunInfo, await self._database.rows(query, escape(tenant), escape(run_id)))), None)

    async def runs(
        self,
        tenant: str,
        *,
        session_id: str | None = None,
        status: Status | None = None,
        prefix: str = "",
        limit: int | None = None,
    ) -> Sequence[RunInfo]:
        where = "tenant = ?" if session_id is None else f"session = {_SESSION}"
        rows = await self._database.rows(
            f"SELECT crc, body FROM runs WHERE {where} AND name BETWEEN ? AND ? AND status = coalesce(?, status) "
            "ORDER BY id DESC LIMIT coalesce(?, -1)",
            *map(escape, [tenant] if session_id is None else [tenant, session_id]),
            *starting_with(prefix),
            status,
            limit,
            thread=session_id is None,
        )
        return self._revive(RunInfo, rows)

    async def sessions(self, tenant: str, *, prefix: str = "", limit: int | None = None) -> Sequence[SessionInfo]:
        def fetch(db: sqlite3.Connection) -> list[SessionInfo]:
            rows = db.execute(
                "SELECT name, created, updated, length, metadata, root FROM sessions "
                "WHERE tenant = ? AND name BETWEEN ? AND ? ORDER BY updated DESC, id DESC LIMIT coalesce(?, -1)",
                (escape(tenant), *starting_with(prefix), limit),
            ).fetchall()
            return [
                SessionInfo(unescape(name), created, updated, length, _metadata(metadata), root and unescape(root))
                for name, created, updated, length, metadata, root in rows
            ]

        return await self._database.read(fetch, thread=True)

    async def annotate(self, tenant: str, session_id: str, metadata: Mapping[str, Any]) -> None:
        changes = json.loads(json.dumps(dict(metadata), default=to_jsonable_python), parse_constant=str)

        def merge(db: sqlite3.Connection) -> None:
            session = _existing(db, tenant, session_id)
            (old,) = db.execute("SELECT metadata FROM sessions WHERE id = ?", (session,)).fetchone()
            new = {key: value for key, value in (_metadata(old) | changes).items() if value is not None}
            db.execute("UPDATE sessions SET metadata = ? WHERE id = ?", (json.dumps(new), session))

        await self._database.write(merge)

    async def post(self, tenant: str, session_id: str, letter: Letter) -> Letter:
        sealed = seal(letter.to_json())

        def add(db: sqlite3.Connection) -> list[Any]:
            key = _existing(db, tenant, session_id), escape(letter.key)
            db.execute("INSERT OR IGNORE INTO letters (session, key, crc, body) VALUES (?, ?, ?, ?)", key + sealed)
            return db.execute("SELECT crc, body FROM letters WHERE session = ? AND key = ?", key).fetchall()

        database = self._database
        (standing,) = self._revive(Letter, await database.write(add, len(sealed[1])))
        self._leases.announce(tenant, session_id)
        await database.flush()  # whoever is told that a denial or a cancel is stored may rely on it
        return standing

    async def inbox(self, tenant: str, session_id: str, start: int = 0) -> Sequence[Letter]:
        query = f"SELECT crc, body FROM letters WHERE session = {_SESSION} ORDER BY id LIMIT -1 OFFSET ?"
        return self._revive(Letter, await self._database.rows(query, escape(tenant), escape(session_id), start))


def _existing(db: sqlite3.Connection, tenant: str, session_id: str) -> int:
    session: int | None = db.execute(f"SELECT {_SESSION}", (escape(tenant), escape(session_id))).fetchone()[0]
    if session is None:
        raise JournalError(f"There is no session {session_id!r}.")
    return session


def _metadata(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise Damaged("a session's metadata is not JSON") from error


class _Lease(Lease):
    def __init__(self, database: Database, leases: Leases, grant: Grant) -> None:
        self._database, self._leases, self._grant = database, leases, grant
        self._tenant, self._root = escape(grant.tenant), escape(grant.session_id)

    async def append(
        self, session_id: str, start: int, entries: Sequence[Entry], *, run: RunInfo | None = None, sync: bool = False
    ) -> None:
        tenant, name, sealed = self._tenant, escape(session_id), [seal(entry.to_json()) for entry in entries]

        def commit(db: sqlite3.Connection) -> None:
            self._leases.check(db, self._grant)
            found = db.execute("SELECT id, root, length FROM sessions WHERE tenant = ? AND name = ?", (tenant, name))
            session, root, length = found.fetchone() or (None, None if name == self._root else self._root, 0)
            if (name if root is None else root) != self._root or not 0 <= start <= length:
                raise JournalError(f"This lease cannot write position {start} of session {session_id!r}.")
            if new := sealed[length - start :]:
                now = time.time()
                if session is None:
                    session = db.execute(
                        "INSERT INTO sessions (tenant, name, root, created, updated, length) VALUES (?, ?, ?, ?, ?, ?)",
                        (tenant, name, root, now, now, len(new)),
                    ).lastrowid
                else:
                    query = "UPDATE sessions SET length = ?, updated = ? WHERE id = ?"
                    db.execute(query, (length + len(new), now, session))
                assert session
                rows = [(place, *record) for place, record in enumerate(new, session * SPAN + length)]
                db.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)
            if run and session:
                self._index(db, session, run)

        await self._database.write(commit, sum(len(body) for _, body in sealed))
        if sync:
            await self._database.flush()

    def _index(self, db: sqlite3.Connection, session: int, run: RunInfo) -> None:
        if not db.execute(
            "INSERT INTO runs (tenant, name, session, status, crc, body) VALUES (?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (tenant, name) DO UPDATE "
            "SET status = excluded.status, crc = excluded.crc, body = excluded.body WHERE session = excluded.session",
            (self._tenant, escape(run.run_id), session, run.status, *seal(run.to_json())),
        ).rowcount:
            raise JournalError(f"Another session has a run {run.run_id!r}. Choose another run id.")

    async def wait(self, seen: int) -> None:
        await self._leases.wait(self._grant, seen)

    async def delete(self) -> None:
        def erase(db: sqlite3.Connection) -> None:
            self._leases.check(db, self._grant)
            query = "SELECT id FROM sessions WHERE tenant = ? AND ? IN (name, root)"
            for (session,) in db.execute(query, (self._tenant, self._root)).fetchall():
                db.execute("DELETE FROM entries WHERE id >= ? AND id < ?", (session * SPAN, (session + 1) * SPAN))
                db.execute("DELETE FROM runs WHERE session = ?", (session,))
                db.execute("DELETE FROM letters WHERE session = ?", (session,))
                db.execute("DELETE FROM sessions WHERE id = ?", (session,))

        await self._database.write(erase, CHECKPOINT_BYTES)
        try:
            await self._database.purge()
        except JournalError as error:
            raise JournalError(
                f"The session is deleted, but traces may remain until the next delete. {error}"
            ) from error

    async def release(self) -> None:
        await self._leases.release(self._grant)
