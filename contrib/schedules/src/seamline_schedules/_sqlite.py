"""The store as a SQLite file."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import anyio

from seamline import home
from seamline_schedules._schedule import Schedule
from seamline_schedules._store import ScheduleStore, ScheduleStoreError

T = TypeVar("T")
FORMAT = 1
APPLICATION_ID = 0x534D4C53
BUSY_SECONDS = 30
_SCHEMA = f"""
    CREATE TABLE schedules (tenant TEXT, id TEXT, agent TEXT NOT NULL, revision INTEGER NOT NULL,
        next_at REAL, wake_at REAL, body TEXT NOT NULL, PRIMARY KEY (tenant, id));
    CREATE INDEX waking ON schedules (agent, wake_at);
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {FORMAT}
"""
_CREATING = threading.Lock()  # closing a descriptor of a file drops the locks that other threads have on it


def _columns(schedule: Schedule) -> dict[str, Any]:
    times = {"next_at": schedule.next_at, "wake_at": schedule.wake_at}
    keys = schedule.model_dump(include={"tenant", "id", "agent", "revision"})
    return {**keys, **{name: at and at.timestamp() for name, at in times.items()}, "body": schedule.to_json()}


class SqliteScheduleStore(ScheduleStore):
    """A store for the processes of one machine. The default path is `schedules.db` under SEAMLINE_HOME."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path) if path else home() / "schedules.db"

    async def add(self, schedule: Schedule, limit: int) -> bool:
        row = _columns(schedule) | {"limit": limit}

        def insert(db: sqlite3.Connection) -> bool:
            db.execute(
                """INSERT OR IGNORE INTO schedules SELECT :tenant, :id, :agent, :revision, :next_at, :wake_at, :body
                WHERE (SELECT count(next_at) FROM schedules WHERE tenant = :tenant AND agent = :agent) < :limit""",
                row,
            )
            return bool(db.execute("SELECT 1 FROM schedules WHERE tenant = :tenant AND id = :id", row).fetchone())

        return await self._do(insert)

    async def get(self, tenant: str, schedule_id: str) -> Schedule | None:
        return next(iter(await self._select("tenant = ? AND id = ?", tenant, schedule_id)), None)

    async def list(self, tenant: str, agent: str | None = None) -> Sequence[Schedule]:
        return await self._select("tenant = ? AND agent = coalesce(?, agent) ORDER BY rowid", tenant, agent)

    async def due(self, agent: str, now: datetime) -> Sequence[Schedule]:
        return await self._select("agent = ? AND wake_at <= ? ORDER BY wake_at", agent, now.timestamp())

    async def replace(self, schedule: Schedule) -> bool:
        update = """UPDATE schedules SET revision = :revision, next_at = :next_at, wake_at = :wake_at, body = :body
            WHERE tenant = :tenant AND id = :id AND revision = :revision - 1"""
        return await self._do(lambda db: db.execute(update, _columns(schedule)).rowcount == 1)

    async def delete(self, tenant: str, schedule_id: str) -> None:
        await self._do(
            lambda db: db.execute("DELETE FROM schedules WHERE tenant = ? AND id = ?", (tenant, schedule_id))
        )

    async def _select(self, where: str, *values: object) -> Sequence[Schedule]:
        def read(db: sqlite3.Connection) -> Sequence[Schedule]:
            rows = db.execute(f"SELECT body FROM schedules WHERE {where}", values)
            return [Schedule.from_json(body) for (body,) in rows]

        return await self._do(read, writes=False) if os.path.lexists(self.path) else []

    async def _do(self, work: Callable[[sqlite3.Connection], T], *, writes: bool = True) -> T:
        def transact() -> T:
            with _CREATING:
                if not self.path.exists():
                    self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
                    self.path.touch(0o600)
            mode = "IMMEDIATE" if writes or not self.path.stat().st_size else "DEFERRED"
            with closing(sqlite3.connect(self.path, timeout=BUSY_SECONDS, isolation_level=None)) as db, db:
                db.execute(f"BEGIN {mode}")
                self._prepare(db)
                return work(db)

        try:
            return await anyio.to_thread.run_sync(transact)
        except (sqlite3.Error, OSError, ValueError) as error:
            raise ScheduleStoreError(
                f"Cannot use the schedules in {self.path}: {error}. Check the disk and the file's permissions, "
                "or restore the file from a backup."
            ) from error

    def _prepare(self, db: sqlite3.Connection) -> None:
        marks = db.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
        if marks == (0, 0) and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in _SCHEMA.split(";"):
                db.execute(statement)
        elif marks[0] != APPLICATION_ID:
            raise ScheduleStoreError(f"{self.path} is a database, but not one of schedules. Move it away.")
        elif marks[1] > FORMAT:
            raise ScheduleStoreError(
                f"{self.path} has format {marks[1]}, newer than this version's {FORMAT}. Upgrade seamline-schedules."
            )
