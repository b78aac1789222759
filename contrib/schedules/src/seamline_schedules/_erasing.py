"""Erasing what the schedules hold of a session that is being deleted, and erasing or exporting a user's."""

from __future__ import annotations

import logging
from functools import partial
from typing import Any

from seamline import Agent, SessionChange
from seamline_schedules._schedule import Schedule, by_model, changed
from seamline_schedules._sqlite import SqliteScheduleStore
from seamline_schedules._storage import Storage

log = logging.getLogger("seamline.schedules")


async def erase_session(agent: Agent[Any], change: SessionChange) -> None:
    """The schedules that the model made there go, since their prompts come from that conversation."""
    storage = await _storage(agent)
    runs = await storage.journal.runs(change.tenant, session_id=change.session_id)
    makers = {by_model(run.run_id) for run in runs}
    for schedule in await storage.store.list(change.tenant):
        if schedule.created_by in makers:
            await storage.store.delete(change.tenant, schedule.id)
            if schedule.next_at:
                log.warning("Schedule %s is deleted too, since it was made in that session.", schedule.id)
        else:
            await storage.update(schedule, partial(_without_session, change.session_id))


async def erase_user(agent: Agent[Any], tenant: str, user: str | None) -> None:
    store = (await _storage(agent)).store
    for schedule in await store.list(tenant):
        if user in (None, schedule.user):
            await store.delete(tenant, schedule.id)


async def export_user(agent: Agent[Any], tenant: str, user: str) -> list[dict[str, Any]]:
    schedules = await (await _storage(agent)).store.list(tenant)
    return [schedule.model_dump(mode="json", exclude={"earlier"}) for schedule in schedules if schedule.user == user]


async def _storage(agent: Agent[Any]) -> Storage:
    return Storage(await agent.seams.schedule_store(agent=agent) or SqliteScheduleStore(), await agent.journal())


def _without_session(session_id: str, schedule: Schedule) -> Schedule:
    schedule = changed(schedule, earlier=tuple(each for each in schedule.earlier if each.session_id != session_id))
    last = schedule.last
    if last is None or last.session_id != session_id:
        return schedule
    # A run that is gone cannot go on. Left unfinished, it would be started again, or hold up the next.
    status = last.status if last.status in ("completed", "stopped", "failed") else "cancelled"
    schedule = changed(schedule, last=last.model_copy(update={"status": status, "detail": ""}))
    if schedule.at and not schedule.next_at:  # its prompt was the session's input, and nothing else needs it
        return changed(schedule, prompt="")
    return schedule
