"""The store of schedules."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING
from uuid import uuid4

from seamline_postgres._database import Database
from seamline_postgres._names import escape, unescape
from seamline_schedules import Schedule, ScheduleStore, ScheduleStoreError

if TYPE_CHECKING:
    from seamline_postgres._connection import Rows


def _row(schedule: Schedule) -> str:
    texts = {"tenant": schedule.tenant, "id": schedule.id, "agent": schedule.agent, "body": schedule.to_json()}
    times = {"next_at": schedule.next_at, "wake_at": schedule.wake_at}
    row = {key: escape(text) for key, text in texts.items()} | {key: at and at.isoformat() for key, at in times.items()}
    return json.dumps({**row, "revision": schedule.revision}, ensure_ascii=False)


class PostgresScheduleStore(ScheduleStore):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, schedule: Schedule, limit: int) -> bool:
        return await self._rows("SELECT add_schedule($1, $2)", _row(schedule), limit) == [["t"]]

    async def get(self, tenant: str, schedule_id: str) -> Schedule | None:
        return next(iter(await self._select("tenant = $1 AND id = $2", tenant, schedule_id)), None)

    async def list(self, tenant: str, agent: str | None = None) -> Sequence[Schedule]:
        return await self._select("tenant = $1 AND agent = coalesce($2, agent)", tenant, agent)

    async def due(self, agent: str, now: datetime) -> Sequence[Schedule]:
        return await self._select("agent = $1 AND wake_at <= $2 ORDER BY wake_at", agent, now.isoformat())

    async def replace(self, schedule: Schedule) -> bool:
        return await self._rows("SELECT replace_schedule($1, $2)", uuid4(), _row(schedule)) == [["t"]]

    async def delete(self, tenant: str, schedule_id: str) -> None:
        await self._rows("DELETE FROM schedules WHERE tenant = $1 AND id = $2", escape(tenant), escape(schedule_id))

    async def _select(self, where: str, *values: str | None) -> Sequence[Schedule]:
        rows = await self._rows(f"SELECT body FROM schedules WHERE {where}", *(v and escape(v) for v in values))
        try:
            return [Schedule.from_json(unescape(body)) for (body,) in rows]
        except ValueError as error:
            raise ScheduleStoreError(
                f"PostgreSQL holds a schedule that this version cannot read ({error}). Upgrade seamline-schedules."
            ) from error

    async def _rows(self, query: str, *values: object) -> Rows:
        with self._database.failing_as(ScheduleStoreError):
            return await self._database.rows(query, *values)
