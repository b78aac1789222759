"""Creating, listing, pausing and deleting one agent's schedules for one tenant."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise, takewhile
from typing import Any

from seamline import Agent, ConfigError
from seamline.journal import MemoryJournal
from seamline_schedules._options import identity, options_of
from seamline_schedules._schedule import Missed, Schedule, changed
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


class Schedules:
    """The agent need not enable the plugin, nor be open. With `all_agents`, it reaches other agents' schedules too."""

    def __init__(
        self, agent: Agent[Any], tenant: str | None = "", *, all_agents: bool = False, clock: Clock = system_clock
    ) -> None:
        if tenant and not (len(tenant) <= 200 and tenant.isprintable()):
            raise ConfigError(f"tenant must be 1 to 200 printable characters, not {tenant!r:.80}.")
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
            return [await storage.refreshed(one) for one in sorted(found, key=lambda one: one.created_at)]

    async def get(self, schedule_id: str) -> Schedule:
        return await self._change(schedule_id, lambda schedule: schedule)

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
        if [cron, every, at].count(None) != 2:
            raise ConfigError("Give exactly one of cron, every and at.")
        if not prompt.strip() or len(prompt) > MAX_PROMPT_CHARS:
            raise ConfigError(f"A schedule's prompt has 1 to {MAX_PROMPT_CHARS:,} characters, and is not blank.")
        if re.search("[\ud800-\udfff]", prompt + by):
            raise ConfigError("The prompt is not valid Unicode. Give it as UTF-8.")
        if len(name) > MAX_NAME_CHARS or not name.isprintable():
            raise ConfigError(f"A schedule's name is one line of at most {MAX_NAME_CHARS} printable characters.")
        if missed not in ("once", "skip"):
            raise ConfigError(f"missed is 'once' or 'skip', not {missed!r:.80}.")
        now, zone = self._clock().astimezone(UTC).replace(microsecond=0), read_zone(timezone or self._options.timezone)
        schedule = Schedule(
            id=os.urandom(5).hex(),
            tenant=self._tenant,
            agent=self._identity or "",
            name=name,
            prompt=prompt,
            cron=None if cron is None else read_cron(cron),
            every=None if every is None else read_seconds(every),
            at=None if at is None else read_moment(at, zone, now),
            timezone=zone,
            missed=missed,
            created_at=now,
            created_by=by,
        )
        if (first := schedule.at or next(schedule.times(now), None)) is None:
            raise ConfigError(f"The cron line {cron!r:.80} matches no date. Check its days and months.")
        require_gap(schedule, self._options.min_seconds, "min_seconds")
        await self.check()
        return changed(schedule, next_at=first)

    async def _add(self, schedule: Schedule) -> Schedule:
        async with open_storage(self._agent) as storage:
            if not await storage.store.add(schedule, self._options.max_schedules):
                raise self._full()
        return schedule

    async def _require_room(self) -> None:
        if sum(one.next_at is not None for one in await self.list()) >= self._options.max_schedules:
            raise self._full()

    def _full(self) -> ConfigError:
        limit = f"its limit of {self._options.max_schedules} schedule(s)"
        return ConfigError(f"This agent has reached {limit}. Delete one, or raise schedules.max_schedules.")

    async def _find(self, storage: Storage, schedule_id: str) -> Schedule:
        found = await storage.store.get(self._tenant, schedule_id) if schedule_id.isprintable() else None
        if found is None or not (self._all or found.agent == self._identity):
            raise UnknownSchedule(f"This agent has no schedule {schedule_id!r:.80}. List its schedules for their ids.")
        return found

    async def _change(self, schedule_id: str, change: Callable[[Schedule], Schedule]) -> Schedule:
        async with open_storage(self._agent) as storage:
            if new := await storage.update(await self._find(storage, schedule_id), change):
                return await storage.refreshed(new)
        raise UnknownSchedule(f"Schedule {schedule_id} has just been deleted.")
