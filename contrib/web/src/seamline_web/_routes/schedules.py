"""An agent's schedules."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import APIRouter
from pydantic import BaseModel

from seamline_schedules import Schedule, Schedules, UnknownSchedule
from seamline_web import _bodies as bodies
from seamline_web._context import Context, Id, RequestContext
from seamline_web._refusals import Refusal

router = APIRouter(tags=["schedules"])


class ScheduleList(BaseModel):
    schedules: list[Schedule]


@router.get("/schedules")
async def list_schedules(context: Context) -> ScheduleList:
    """The oldest first, each with its `last` occurrence."""
    with _of(context) as schedules:
        return ScheduleList(schedules=await schedules.list())


@router.post("/schedules", status_code=201)
async def add_schedule(context: Context, body: bodies.NewSchedule) -> Schedule:
    """Run a prompt by a cron line, at an interval, or once. Each occurrence has a session of its own."""
    with _of(context) as schedules:
        return await schedules.create(**body.model_dump(), by=context.caller.user)


@router.post("/schedules/{schedule_id}/pause")
async def pause_schedule(context: Context, schedule_id: Id) -> Schedule:
    """Start no occurrence until it is resumed."""
    with _of(context) as schedules:
        return await schedules.pause(schedule_id)


@router.post("/schedules/{schedule_id}/resume")
async def resume_schedule(context: Context, schedule_id: Id) -> Schedule:
    """Go on from the next occurrence."""
    with _of(context) as schedules:
        return await schedules.resume(schedule_id)


@router.delete("/schedules/{schedule_id}", status_code=204)
async def delete_schedule(context: Context, schedule_id: Id) -> None:
    """Erase the schedule. The sessions of its occurrences stay."""
    with _of(context) as schedules:
        await schedules.delete(schedule_id)


@contextmanager
def _of(context: RequestContext) -> Iterator[Schedules]:
    try:
        yield Schedules(context.agent, tenant=context.tenant)
    except UnknownSchedule as error:
        raise Refusal(404, str(error)) from None
