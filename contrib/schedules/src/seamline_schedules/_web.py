"""The routes of /api/schedules. Only the web server imports this."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException
from pydantic import BaseModel, ConfigDict, Field

from seamline_schedules._schedule import Missed, Schedule
from seamline_schedules._schedules import Schedules, UnknownSchedule
from seamline_web import Context, Id, RequestContext

router = APIRouter(tags=["schedules"])
Name = Annotated[str, Field(min_length=1, max_length=200)]
Words = Annotated[str, Field(min_length=0)]  # any constraint makes pydantic refuse lone surrogates


class NewSchedule(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    prompt: Words
    cron: Name | None = Field(default=None, description="Give one of cron, every and at.", examples=["0 9 * * 1-5"])
    every: Name | None = Field(default=None, description="An interval, such as 15m or 1h30m.")
    at: Name | None = Field(default=None, description="One time, such as 2031-01-05T09:00 or +2h.")
    timezone: Name | None = Field(default=None, description="An IANA name. Default: the server's.")
    name: Words = ""
    missed: Missed = Field(default="once", description="What becomes of occurrences that were missed.")


class Changes(BaseModel):
    """What is left out stays. One of cron, every and at replaces the schedule's time."""

    model_config = ConfigDict(extra="forbid", strict=True)

    prompt: Words | None = None
    cron: Name | None = None
    every: Name | None = None
    at: Name | None = None
    timezone: Name | None = None
    name: Words | None = None
    missed: Missed | None = None


class ScheduleList(BaseModel):
    schedules: list[Schedule]


@router.get("/schedules")
async def list_schedules(context: Context) -> ScheduleList:
    """The caller's own or, for staff, all. The oldest first, each with its `last` run and its `history`."""
    with _of(context) as schedules:
        return ScheduleList(schedules=await schedules.list())


@router.post("/schedules", status_code=201)
async def add_schedule(context: Context, body: NewSchedule) -> Schedule:
    """Run a prompt by a cron line, at an interval, or once. Each occurrence has a session of its own."""
    with _of(context) as schedules:
        return await schedules.create(**body.model_dump(), by=context.caller.by)


@router.get("/schedules/{schedule_id}")
async def get_schedule(context: Context, schedule_id: Id) -> Schedule:
    """One schedule, with its `history`."""
    with _of(context) as schedules:
        return await schedules.get(schedule_id)


@router.patch("/schedules/{schedule_id}", dependencies=[Depends(get_schedule)])  # so 404 comes before 422
async def edit_schedule(context: Context, schedule_id: Id, body: Changes) -> Schedule:
    """Change its prompt, name or time. A run that is under way continues as it began."""
    with _of(context) as schedules:
        return await schedules.edit(schedule_id, **body.model_dump())


@router.post("/schedules/{schedule_id}/run", status_code=202)
async def run_schedule(context: Context, schedule_id: Id) -> Schedule:
    """Run it once more, now. `last` names the run, which begins at a scheduler's next look."""
    with _of(context) as schedules:
        return await schedules.run_now(schedule_id)


@router.post("/schedules/{schedule_id}/pause")
async def pause_schedule(context: Context, schedule_id: Id) -> Schedule:
    """Start no occurrence until it is resumed."""
    with _of(context) as schedules:
        return await schedules.pause(schedule_id)


@router.post("/schedules/{schedule_id}/resume")
async def resume_schedule(context: Context, schedule_id: Id) -> Schedule:
    """Resume from the next occurrence."""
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
        caller = context.caller
        yield Schedules(
            context.agent,
            caller.tenant,
            user=caller.user or "",
            staff=caller.staff,
            model=caller.model,
            settings=caller.settings,
        )
    except UnknownSchedule as error:
        raise HTTPException(404, str(error)) from None
