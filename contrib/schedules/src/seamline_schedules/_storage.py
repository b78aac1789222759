"""An agent's store and journal, opened without the rest of it, so that none of its servers starts."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from seamline import Agent, RunResult, hooks_of
from seamline.journal import Journal
from seamline_schedules._options import options_of
from seamline_schedules._schedule import Occurrence, Schedule, changed
from seamline_schedules._sqlite import SqliteScheduleStore
from seamline_schedules._store import ScheduleStore
from seamline_sessions import NotFound, Sessions, StoredRun

DETAIL_CHARS = 500
_ALONE: WeakKeyDictionary[Agent[Any], Agent[Any]] = WeakKeyDictionary()  # building one costs more than a query


def ended(occurrence: Occurrence, result: RunResult[Any]) -> Occurrence:
    """The occurrence after this result. A shutdown leaves it for the next scheduler, but a caller who left does not."""
    cut = result.stop_kind == "shutdown" and result.stopped_by != "caller"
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
        while current:
            new = change(current)
            if new == current:
                break
            new = changed(new, revision=current.revision + 1)
            if await self.store.replace(new):
                return new
            current = await self.store.get(schedule.tenant, schedule.id)
        return current

    async def last_run(self, schedule: Schedule) -> StoredRun | None:
        """All that the journal has of the last run. None if that has not begun, or was deleted."""
        with suppress(NotFound):
            if schedule.last:
                return await Sessions(self.journal, schedule.tenant).read(schedule.last.run_id)
        return None

    async def standing(self, schedule: Schedule) -> RunResult[Any] | None:
        """The last run's result as the journal has it, where anyone may have approved, resumed or cancelled it."""
        with suppress(NotFound):
            if schedule.last:
                return await Sessions(self.journal, schedule.tenant).inspect(schedule.last.run_id)
        return None

    async def refreshed(self, schedule: Schedule) -> Schedule:
        """The schedule with the true status of its runs."""
        schedule = await self._with_true_last(schedule)
        earlier = []
        for occurrence in schedule.earlier:
            if occurrence.status in ("stopped", "failed"):  # a person may have gone on with it since
                run = await self.journal.find_run(schedule.tenant, occurrence.run_id)
                if run and run.status in ("completed", "cancelled"):
                    occurrence = occurrence.model_copy(update={"status": run.status, "detail": ""})
            earlier.append(occurrence)
        return changed(schedule, earlier=tuple(earlier))

    async def _with_true_last(self, schedule: Schedule) -> Schedule:
        last = schedule.last
        if last is None or last.status in ("completed", "cancelled"):
            return schedule
        result = await self.standing(schedule)
        if result is None:
            return schedule
        schedule = await self.without_denied_prompt(schedule, result)
        new = ended(last, result)
        is_interrupted = False
        if result.status == "running":
            row = await Sessions(self.journal, schedule.tenant).run(last.run_id)
            is_interrupted = row.status == "interrupted"
        if last.status == "failed" and (is_interrupted or result.status == "stopped") and new.status == "running":
            return schedule  # a scheduler could not resume it, and `detail` says why
        if is_interrupted:
            new = new.model_copy(update={"status": "interrupted"})
        return changed(schedule, last=new)

    async def without_denied_prompt(self, schedule: Schedule, result: RunResult[Any]) -> Schedule:
        """Erase a prompt that a guardrail has denied, unless a later occurrence needs it."""
        if result.stop_kind != "guardrail" or schedule.next_at or not schedule.prompt:
            return schedule
        run = await self.last_run(schedule)
        if not (run and run.state.run.input_refused):
            return schedule
        return await self.update(schedule, lambda stored: changed(stored, prompt="")) or changed(schedule, prompt="")


@asynccontextmanager
async def open_storage(agent: Agent[Any]) -> AsyncIterator[Storage]:
    if agent not in _ALONE:
        # The agent's wiring knows the seam `schedule_store` only if it enables this plugin, so ask the hooks.
        givers = [
            plugin
            for plugin in agent.wiring.enabled.values()
            if any(hook.seam in ("schedule_store", "journal") for hook in hooks_of(plugin))
        ]
        _ALONE[agent] = Agent(plugins=[options_of(agent), *givers], folder=agent.folder)
    async with _ALONE[agent] as alone:
        yield Storage(await alone.seams.schedule_store(agent=alone) or SqliteScheduleStore(), await alone.journal())
