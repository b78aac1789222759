"""The store as a SQLite file."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import anyio

from seamline import home
from seamline_schedules._schedule import Schedule
from seamline_schedules._store import ScheduleStore, ScheduleStoreError
from seamline_sqlite import FileFormat, SqliteFile

T = TypeVar("T")
_TABLES_1 = [
    """CREATE TABLE schedules (tenant TEXT, id TEXT, agent TEXT NOT NULL, revision INTEGER NOT NULL,
        next_at REAL, wake_at REAL, body TEXT NOT NULL, PRIMARY KEY (tenant, id))""",
    "CREATE INDEX waking ON schedules (agent, wake_at)",
]
_FORMAT = FileFormat(
    noun="store of schedules",
    package="seamline-schedules",
    elsewhere="use another SEAMLINE_HOME",
    error=ScheduleStoreError,
    application_id=0x534D4C53,
    # Format 2 has the same tables. Its schedules have users, whom an older release would overlook.
    steps=[_TABLES_1, []],
)


def _columns(schedule: Schedule) -> dict[str, Any]:
    times = {"next_at": schedule.next_at, "wake_at": schedule.wake_at}
    keys = schedule.model_dump(include={"tenant", "id", "agent", "revision"})
    return {**keys, **{name: at and at.timestamp() for name, at in times.items()}, "body": schedule.to_json()}


class SqliteScheduleStore(ScheduleStore):
    """A store for the processes of one machine. The default path is `schedules.db` under SEAMLINE_HOME."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path) if path else home() / "schedules.db"
        self._file = SqliteFile(self.path, _FORMAT)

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
        query = "DELETE FROM schedules WHERE tenant = ? AND id = ?"
        if await self._do(lambda db: db.execute(query, (tenant, schedule_id)).rowcount):
            await anyio.to_thread.run_sync(self._file.rewrite)

    async def _select(self, where: str, *values: object) -> Sequence[Schedule]:
        def read(db: sqlite3.Connection) -> Sequence[Schedule]:
            rows = db.execute(f"SELECT body FROM schedules WHERE {where}", values)
            return [Schedule.from_json(body) for (body,) in rows]

        if not os.path.lexists(self._file.path):  # a transaction would create it
            return []
        return await self._do(read, write=False)

    async def _do(self, work: Callable[[sqlite3.Connection], T], *, write: bool = True) -> T:
        def transact() -> T:
            with self._file.transaction(write=write) as db:
                return work(db)

        try:
            return await anyio.to_thread.run_sync(transact)
        except ValueError as error:  # a row that is no schedule, or text that SQLite cannot take
            raise ScheduleStoreError(
                f"Cannot use the schedules in {self.path}: {error}. If the file is damaged, restore it from a backup."
            ) from error
