"""The schedules, as the front ends show and change them."""

from functools import partial
from typing import Any

from seamline_frontend import Action, Field, Handle, Panel, Row, Rows
from seamline_schedules._options import ScheduleOptions
from seamline_schedules._schedule import Schedule
from seamline_schedules._schedules import Schedules
from seamline_schedules._times import moment_text, read_zone

_WHEN = 'For "every", such as 15m or 1d. For "cron", such as 0 9 * * 1-5. For "at", such as 2031-01-31T09:00 or +2h.'


def panel(options: ScheduleOptions) -> Panel:
    async def read(chat: Handle, phrase: str) -> Rows:
        """List the agent's schedules."""
        fields = [
            Field("prompt", "Prompt", multiline=True),
            Field("repeat", "Repeat", value="every", choices=("every", "cron", "at")),
            Field("when", "When", hint=_WHEN),
            Field("timezone", "Time zone", value=read_zone(options.timezone)),
            Field("name", "Name (optional)", required=False),
        ]
        return Rows(
            [_row(schedule) for schedule in await Schedules(chat.agent, chat.tenant).list()],
            actions=[Action("add", _add, label="Add a schedule", fields=fields)],
            empty="No schedules yet. A schedule sends the agent a prompt at set times, each in a new session.",
        )

    return Panel("schedules", "Schedules", read)


def _row(schedule: Schedule) -> Row:
    last, title = schedule.last, schedule.name or schedule.when
    facts = [schedule.when] if schedule.name else []
    if schedule.next_at and not schedule.paused:
        facts.append(f"Next: {moment_text(schedule.next_at, schedule.timezone)}")
    if last:
        facts.append(f"Last run: {moment_text(last.at, schedule.timezone)}, {last.status} {last.detail}".strip())
    actions = []
    if schedule.status == "active":
        actions.append(Action("pause", partial(_pause, schedule.id)))
    elif schedule.status == "paused":
        actions.append(Action("resume", partial(_resume, schedule.id)))
    actions.append(Action("delete", partial(_delete, schedule.id), confirm=f"Delete the schedule?\n{title}"))
    return Row(
        schedule.id,
        schedule.prompt,
        title=title,
        status=schedule.status,
        facts=facts,
        session_id=last.session_id if last else "",
        actions=actions,
    )


async def _add(chat: Handle, prompt: str, repeat: str, when: str, timezone: str, name: str) -> str:
    timing: dict[str, Any] = {repeat: when}
    await Schedules(chat.agent, chat.tenant).create(prompt, timezone=timezone, name=name, by=chat.user, **timing)
    return "Saved. It fires while `kernel serve` or `kernel schedules run` is running."


async def _pause(schedule_id: str, chat: Handle) -> str:
    await Schedules(chat.agent, chat.tenant).pause(schedule_id)
    return "Paused."


async def _resume(schedule_id: str, chat: Handle) -> str:
    await Schedules(chat.agent, chat.tenant).resume(schedule_id)
    return "Resumed."


async def _delete(schedule_id: str, chat: Handle) -> str:
    await Schedules(chat.agent, chat.tenant).delete(schedule_id)
    return "Deleted."
