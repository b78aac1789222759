"""Creating, listing, changing and deleting one agent's schedules for one tenant."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise, takewhile
from typing import Any

from seamline import Agent, ConfigError, Run
from seamline.journal import MemoryJournal
from seamline_schedules._options import identity, options_of
from seamline_schedules._schedule import Missed, Schedule, changed, with_run
from seamline_schedules._storage import Storage, open_storage
from seamline_schedules._times import duration_text, read_cron, read_moment, read_seconds, read_zone, system_clock

MAX_PROMPT_CHARS = 20_000
MAX_NAME_CHARS = 200
Clock = Callable[[], datetime]


class UnknownSchedule(ConfigError):
    """This agent and tenant have no schedule of that id."""


def require_gap(schedule: Schedule, seconds: int, option: str) -> None:
    """1,500 occurrences cover a whole day of any cron line, and five years all that its dates can do."""
    gap = schedule.every or seconds
    if schedule.cron and seconds > 60:
        horizon = schedule.created_at + timedelta(days=5 * 366)
        times = takewhile(lambda at: at < horizon, islice(schedule.times(schedule.created_at), 1500))
        gap = min((int((later - earlier).total_seconds()) for earlier, later in pairwise(times)), default=seconds)
    if gap < seconds:
        raise ConfigError(
            f"Its runs would come as little as {duration_text(gap)} apart, and the least allowed is "
            f"{duration_text(seconds)}. Run it less often, or lower schedules.{option}."
        )


def _check_texts(schedule: Schedule) -> None:
    prompt, name = schedule.prompt, schedule.name
    if not prompt.strip() or len(prompt) > MAX_PROMPT_CHARS:
        raise ConfigError(f"A schedule's prompt has 1 to {MAX_PROMPT_CHARS:,} characters, and is not blank.")
    if re.search("[\ud800-\udfff]", prompt + schedule.created_by):
        raise ConfigError("The prompt is not valid Unicode. Give it as UTF-8.")
    if len(name) > MAX_NAME_CHARS or not name.isprintable():
        raise ConfigError(f"A schedule's name is one line of at most {MAX_NAME_CHARS} printable characters.")
    if schedule.missed not in ("once", "skip"):
        raise ConfigError(f"missed is 'once' or 'skip', not {schedule.missed!r:.80}.")


def _own_settings(run: Run) -> dict[str, Any]:
    return run.agent.settings.model_dump(mode="json", exclude_unset=True)


class Schedules:
    """The agent need not enable the plugin, nor be open. With `all_agents`, it reaches other agents' schedules too.

    A `user` owns the schedules that it creates and, unless they are `staff`, finds no others. "" stands for those that
    have no user. Without a user it reaches all the tenant's.

    The schedules that it creates run with `model` and `settings`, as in `Agent.run`. So do the user's own that it
    edits.
    """

    def __init__(
        self,
        agent: Agent[Any],
        tenant: str | None = "",
        *,
        user: str | None = None,
        staff: bool = False,
        model: str | None = None,
        settings: Mapping[str, Any] | None = None,
        all_agents: bool = False,
        clock: Clock = system_clock,
    ) -> None:
        for what, name in (("tenant", tenant), ("user", user)):
            if name and not (len(name) <= 200 and name.isprintable()):
                raise ConfigError(f"{what} must be 1 to 200 printable characters, not {name!r:.80}.")
        self._user, self._staff = user, staff or user is None
        self._model, self._settings = model, settings
        self._agent, self._tenant, self._all, self._clock = agent, tenant or "", all_agents, clock
        self._options, self._identity = options_of(agent), identity(agent)

    async def check(self) -> None:
        """Raise ConfigError if this agent cannot have schedules."""
        async with open_storage(self._agent) as storage:
            if isinstance(storage.journal, MemoryJournal):
                raise ConfigError(
                    f"The journal of agent '{self._agent.name}' is only in memory, so a scheduled run could be "
                    'repeated or lost. Add [plugins.sqlite] to its file, or "sqlite" to its plugins.'
                )
        if self._identity is None:
            raise ConfigError("An agent that is built in code needs a name to have schedules. Give it name=.")

    async def create(
        self,
        prompt: str,
        *,
        cron: str | None = None,
        every: str | float | timedelta | None = None,
        at: str | datetime | None = None,
        timezone: str | None = None,
        name: str = "",
        missed: Missed = "once",
        by: str = "",
    ) -> Schedule:
        """Give one of `cron`, `every` ("15m") and `at` (ISO 8601, or "+2h"). `by` is recorded as its creator."""
        return await self._add(await self._draft(prompt, cron, every, at, timezone, name, missed, by))

    async def list(self) -> list[Schedule]:
        """The oldest first."""
        async with open_storage(self._agent) as storage:
            found = await storage.store.list(self._tenant, None if self._all else self._identity or "")
            return [
                await storage.refreshed(one)
                for one in sorted(filter(self._reaches, found), key=lambda one: one.created_at)
            ]

    async def get(self, schedule_id: str) -> Schedule:
        return await self._change(schedule_id, lambda schedule: schedule)

    async def edit(
        self,
        schedule_id: str,
        *,
        prompt: str | None = None,
        cron: str | None = None,
        every: str | float | timedelta | None = None,
        at: str | datetime | None = None,
        timezone: str | None = None,
        name: str | None = None,
        missed: Missed | None = None,
    ) -> Schedule:
        """Change what is given. A new time replaces the old, and an interval still counts from the creation."""
        texts = {"prompt": prompt, "name": name, "missed": missed}
        has_new_time = [cron, every, at] != [None] * 3
        chosen = await self._chosen()

        def edited(schedule: Schedule) -> Schedule:
            new = changed(schedule, **{key: text for key, text in texts.items() if text is not None})
            _check_texts(new)
            if schedule.user == (self._user or ""):
                new = changed(new, **chosen)
            zone = read_zone(timezone or schedule.timezone)
            if has_new_time:
                new = self._timed(new, cron, every, at, zone)
            elif zone != schedule.timezone and schedule.cron:
                new = self._timed(new, schedule.cron, None, None, zone)
            new = changed(new, timezone=zone)
            return schedule if new == schedule else changed(new, edited_at=self._now())

        if has_new_time and (await self.get(schedule_id)).next_at is None:  # it will count again
            await self._require_room()
        return await self._change(schedule_id, edited)

    async def run_now(self, schedule_id: str) -> Schedule:
        """Have a scheduler run it once more at its next look, even if it is paused or finished. Its times stay."""
        seen = await self.get(schedule_id)

        def started(schedule: Schedule) -> Schedule:
            if schedule.last and seen.last and schedule.last.run_id == seen.last.run_id:
                schedule = changed(schedule, last=seen.last)  # with its true status
            last = schedule.last
            if last and last.status in ("running", "interrupted", "paused"):
                raise ConfigError(f"Its run {last.run_id} has not ended. Wait for it, answer it or cancel it.")
            if not schedule.prompt:
                raise ConfigError("Its prompt was erased. Edit the schedule to give it one.")
            return with_run(schedule, self._now(), manual=True)

        return await self._change(schedule_id, started)

    async def pause(self, schedule_id: str) -> Schedule:
        """Start nothing more. A run that is under way goes on."""
        return await self._change(schedule_id, lambda schedule: changed(schedule, paused=schedule.status != "finished"))

    async def resume(self, schedule_id: str) -> Schedule:
        """Go on from now. A one-off whose time passed meanwhile counts as missed."""

        def resumed(schedule: Schedule) -> Schedule:
            if schedule.paused and not schedule.at:
                schedule = changed(schedule, next_at=next(schedule.times(self._clock()), None))
            return changed(schedule, paused=False)

        return await self._change(schedule_id, resumed)

    async def delete(self, schedule_id: str) -> None:
        """Its runs stay in the journal, and one that is under way goes on."""
        async with open_storage(self._agent) as storage:
            await storage.store.delete(self._tenant, (await self._find(storage, schedule_id)).id)

    async def _draft(
        self,
        prompt: str,
        cron: str | None,
        every: str | float | timedelta | None,
        at: str | datetime | None,
        timezone: str | None,
        name: str,
        missed: Missed,
        by: str,
    ) -> Schedule:
        schedule = Schedule(
            id=os.urandom(5).hex(),
            tenant=self._tenant,
            user=self._user or "",
            agent=self._identity or "",
            prompt="",
            created_at=self._now(),
        )
        schedule = changed(schedule, prompt=prompt, name=name, missed=missed, created_by=by, **await self._chosen())
        _check_texts(schedule)
        schedule = self._timed(schedule, cron, every, at, timezone or self._options.timezone)
        await self.check()
        return schedule

    def _timed(
        self,
        schedule: Schedule,
        cron: str | None,
        every: str | float | timedelta | None,
        at: str | datetime | None,
        timezone: str | None,
    ) -> Schedule:
        """The schedule with these times, from now on."""
        if [cron, every, at].count(None) != 2:
            raise ConfigError("Give exactly one of cron, every and at.")
        now, zone = self._now(), read_zone(timezone)
        schedule = changed(
            schedule,
            cron=None if cron is None else read_cron(cron),
            every=None if every is None else read_seconds(every),
            at=None if at is None else read_moment(at, zone, now),
            timezone=zone,
        )
        if (first := schedule.at or next(schedule.times(now), None)) is None:
            raise ConfigError(f"The cron line {cron!r:.80} matches no date. Check its days and months.")
        require_gap(schedule, self._options.min_seconds, "min_seconds")
        return changed(schedule, next_at=first)

    async def _chosen(self) -> dict[str, Any]:
        """The fields for the model and the settings that were given."""
        chosen: dict[str, Any] = {"model": self._model} if self._model else {}
        if self._settings:
            # An empty run refuses what the schedule's runs would, such as a credential, before that is stored.
            checked = await Agent().act(_own_settings, settings=self._settings)
            chosen["settings"] = checked.output
        return chosen

    def _now(self) -> datetime:
        return self._clock().astimezone(UTC).replace(microsecond=0)

    def _reaches(self, schedule: Schedule) -> bool:
        return self._staff or schedule.user == self._user

    async def _add(self, schedule: Schedule) -> Schedule:
        async with open_storage(self._agent) as storage:
            if not await storage.store.add(schedule, self._options.max_schedules):
                raise self._full()
        return schedule

    async def _require_room(self) -> None:
        async with open_storage(self._agent) as storage:
            everyones = await storage.store.list(self._tenant, self._identity or "")
        if sum(one.next_at is not None for one in everyones) >= self._options.max_schedules:
            raise self._full()

    def _full(self) -> ConfigError:
        limit = f"its limit of {self._options.max_schedules} schedule(s)"
        return ConfigError(f"This agent has reached {limit}. Delete one, or raise schedules.max_schedules.")

    async def _find(self, storage: Storage, schedule_id: str) -> Schedule:
        found = await storage.store.get(self._tenant, schedule_id) if schedule_id.isprintable() else None
        if found is None or not self._reaches(found) or not (self._all or found.agent == self._identity):
            raise UnknownSchedule(f"This agent has no schedule {schedule_id!r:.80}. List its schedules for their ids.")
        return found

    async def _change(self, schedule_id: str, change: Callable[[Schedule], Schedule]) -> Schedule:
        async with open_storage(self._agent) as storage:
            if new := await storage.update(await self._find(storage, schedule_id), change):
                return await storage.refreshed(new)
        raise UnknownSchedule(f"Schedule {schedule_id} has just been deleted.")
