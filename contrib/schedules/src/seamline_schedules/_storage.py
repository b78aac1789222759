"""An agent's store and journal, opened without the rest of it, so that none of its servers starts."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from seamline import Agent, RunResult
from seamline.journal import Journal, inspect_run
from seamline_schedules._options import options_of
from seamline_schedules._schedule import Occurrence, Schedule, changed
from seamline_schedules._sqlite import SqliteScheduleStore
from seamline_schedules._store import ScheduleStore

DETAIL_CHARS = 500
_ALONE: WeakKeyDictionary[Agent[Any], Agent[Any]] = WeakKeyDictionary()  # building one costs more than a query


def ended(occurrence: Occurrence, result: RunResult[Any]) -> Occurrence:
    cut = (result.status, result.stop_reason) == ("stopped", "shutdown")
    detail = result.error or result.stop_reason or "; ".join(question.reason for question in result.questions)
    detail = detail[:DETAIL_CHARS].encode(errors="replace").decode()
    return occurrence.model_copy(update={"status": "running" if cut else result.status, "detail": detail})


@dataclass
class Storage:
    store: ScheduleStore
    journal: Journal

    async def update(self, schedule: Schedule, change: Callable[[Schedule], Schedule]) -> Schedule | None:
        """Apply `change`, again if another writer came first. None once the schedule is deleted."""
        current: Schedule | None = schedule
        while current and (new := change(current)) != current:
            if await self.store.replace(new := changed(new, revision=current.revision + 1)):
                return new
            current = await self.store.get(schedule.tenant, schedule.id)
        return current

    async def standing(self, schedule: Schedule) -> RunResult[Any] | None:
        """The last run as the journal has it, where anyone may have approved, resumed or cancelled it."""
        last = schedule.last
        if last and await self.journal.find_run(schedule.tenant, last.run_id):
            return await inspect_run(self.journal, last.run_id, tenant=schedule.tenant)
        return None

    async def refreshed(self, schedule: Schedule) -> Schedule:
        last = schedule.last
        if last is None or last.status in ("completed", "cancelled") or not (result := await self.standing(schedule)):
            return schedule
        new = ended(last, result)
        could_not_resume = (last.status, new.status) == ("failed", "running")
        return schedule if could_not_resume else changed(schedule, last=new)


@asynccontextmanager
async def open_storage(agent: Agent[Any]) -> AsyncIterator[Storage]:
    if agent not in _ALONE:
        givers = [p for p in agent.plugins.values() if hasattr(p, "schedule_store") or hasattr(p, "journal")]
        _ALONE[agent] = Agent(plugins=[options_of(agent), *givers], folder=agent.folder)
    async with _ALONE[agent] as alone:
        yield Storage(await alone.seams.schedule_store(agent=alone) or SqliteScheduleStore(), await alone.journal())
