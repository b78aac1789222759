"""The schedules, as the front ends show and change them."""

from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from seamline_frontend import Action, Field, Handle, Panel, Row, Rows
from seamline_schedules._options import ScheduleOptions
from seamline_schedules._schedule import Schedule
from seamline_schedules._schedules import Schedules
from seamline_schedules._text import occurrence_text
from seamline_schedules._times import moment_text, read_zone

_WHEN = 'For "every", such as 15m or 1d. For "cron", such as 0 9 * * 1-5. For "at", such as 2031-01-31T09:00 or +2h.'
_FIRING = "while `kernel serve` or `kernel schedules run` is running."


def panel(options: ScheduleOptions) -> Panel:
    async def read(chat: Handle, phrase: str) -> Rows:
        """List the agent's schedules."""
        fields = _fields("", "every", "", read_zone(options.timezone), "")
        return Rows(
            [_row(schedule, chat) for schedule in await _of(chat).list()],
            actions=[Action("add", _add, label="Add a schedule", fields=fields)],
            empty="No schedules yet. A schedule sends the agent a prompt at set times, each in a new session.",
        )

    return Panel("schedules", "Schedules", read)


def _of(chat: Handle) -> Schedules:
    """A scheduler fires the first agent's, whoever holds the conversation."""
    return Schedules(
        chat.first.agent, chat.tenant, user=chat.owner, staff=chat.staff, model=chat.model, settings=chat.settings
    )


def _fields(prompt: str, repeat: str, when: str, timezone: str, name: str) -> list[Field]:
    return [
        Field("prompt", "Prompt", value=prompt, multiline=True),
        Field("repeat", "Repeat", value=repeat, choices=("every", "cron", "at")),
        Field("when", "When", value=when, hint=_WHEN),
        Field("timezone", "Time zone", value=timezone),
        Field("name", "Name (optional)", value=name, required=False),
    ]


def _timing(schedule: Schedule) -> tuple[str, str]:
    """The values of the fields `repeat` and `when`."""
    if schedule.cron:
        return "cron", schedule.cron
    if schedule.at:
        return "at", schedule.at.astimezone(ZoneInfo(schedule.timezone)).isoformat()
    seconds = schedule.every or 0
    unit, size = next(pair for pair in (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1)) if seconds % pair[1] == 0)
    return "every", f"{seconds // size}{unit}"


def _state(schedule: Schedule) -> str:
    """The state of a run that has not ended says more than that of its schedule, and so does a one-off's bad end."""
    last = schedule.last
    if last and last.status in ("running", "interrupted"):
        return last.status
    if last and last.status != "completed" and schedule.status == "finished":
        return last.status
    if schedule.status == "finished" and last is None:
        return "skipped"
    return schedule.status


def _row(schedule: Schedule, chat: Handle) -> Row:
    last, title = schedule.last, schedule.name or schedule.when
    facts = [schedule.when] if schedule.name else []
    if schedule.user != chat.owner:
        facts.append(f"For {schedule.user or 'the staff'}")
    if schedule.model:
        facts.append(f"Model: {schedule.model}")
    if schedule.next_at and not schedule.paused:
        facts.append(f"Next: {moment_text(schedule.next_at, schedule.timezone)}")
    if last:
        facts.append(f"Last run: {occurrence_text(last, schedule.timezone)}")
    skipped = next((each for each in schedule.history if each.status == "skipped"), None)
    if skipped:
        facts.append(occurrence_text(skipped, schedule.timezone))

    fields = _fields(schedule.prompt, *_timing(schedule), schedule.timezone, schedule.name)
    actions = [Action("edit", partial(_edit, schedule), fields=fields)]
    if not (last and last.status in ("running", "interrupted", "paused")):
        actions.append(Action("run", partial(_run_now, schedule.id), label="Run now"))
    if schedule.history:
        actions.append(Action("history", partial(_history, schedule.id)))
    if schedule.paused:
        actions.append(Action("resume", partial(_resume, schedule.id)))
    elif schedule.status != "finished":
        actions.append(Action("pause", partial(_pause, schedule.id)))
    actions.append(Action("delete", partial(_delete, schedule.id), confirm=f"Delete the schedule?\n{title}"))
    return Row(
        schedule.id,
        schedule.prompt,
        title=title,
        status=_state(schedule),
        facts=facts,
        session_id=last.session_id if last else "",
        actions=actions,
    )


async def _add(chat: Handle, prompt: str, repeat: str, when: str, timezone: str, name: str) -> str:
    timing: dict[str, Any] = {repeat: when}
    await _of(chat).create(prompt, timezone=timezone, name=name, by=chat.user, **timing)
    return f"Saved. It fires {_FIRING}"


async def _edit(old: Schedule, chat: Handle, prompt: str, repeat: str, when: str, timezone: str, name: str) -> str:
    timing: dict[str, Any] = {} if (repeat, when) == _timing(old) else {repeat: when}
    await _of(chat).edit(old.id, prompt=prompt, timezone=timezone, name=name, **timing)
    return "Saved."


async def _run_now(schedule_id: str, chat: Handle) -> str:
    await _of(chat).run_now(schedule_id)
    return f"It starts at once, {_FIRING}"


async def _history(schedule_id: str, chat: Handle) -> Rows:
    schedule = await _of(chat).get(schedule_id)
    rows = [
        Row(str(number), occurrence_text(each, schedule.timezone), session_id=each.session_id)
        for number, each in enumerate(schedule.history, 1)
    ]
    return Rows(rows, empty="It has not run yet.")


async def _pause(schedule_id: str, chat: Handle) -> str:
    await _of(chat).pause(schedule_id)
    return "Paused."


async def _resume(schedule_id: str, chat: Handle) -> str:
    await _of(chat).resume(schedule_id)
    return "Resumed."


async def _delete(schedule_id: str, chat: Handle) -> str:
    await _of(chat).delete(schedule_id)
    return "Deleted."
