"""A schedule as a value, and what becomes of it as time passes."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count, takewhile
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, computed_field

from seamline_schedules._times import cron_text, cron_times, duration_text, moment_text

RUN_PREFIX = "schedule-"
GRACE = timedelta(minutes=5)  # an occurrence that is noticed later than this was missed
KEPT = 20  # earlier occurrences
Missed = Literal["once", "skip"]


class Occurrence(BaseModel):
    """One run of a schedule. It stays `running` when a shutdown cuts it, until it has been resumed.

    `interrupted` means that its process died. `Schedules` reports that from the journal, and it is never stored.
    A `skipped` one has no run, and its `detail` is "missed" or "overlap". It stands for all from `since` to `at`.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    at: AwareDatetime
    run_id: str
    session_id: str
    status: Literal["running", "interrupted", "completed", "paused", "stopped", "failed", "cancelled", "skipped"] = (
        "running"
    )
    detail: str = ""
    since: AwareDatetime | None = None
    manual: bool = False


class Schedule(BaseModel):
    """Exactly one of `cron`, `every` (seconds, counted from `created_at`) and `at` is set. Times are in UTC.

    `prompt` is empty once no occurrence is left, if a guardrail denied it or its run's session was deleted.
    `user` owns it and its runs, and is empty for the staff's. `earlier` has the latest occurrences other than `last`.
    Its runs have `model` and `settings` in place of the agent's.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    id: str
    tenant: str = ""
    user: str = ""
    agent: str
    name: str = ""
    prompt: str
    model: str | None = None
    settings: dict[str, Any] | None = None
    cron: str | None = None
    every: int | None = None
    at: AwareDatetime | None = None
    timezone: str = "UTC"
    missed: Missed = "once"
    created_at: AwareDatetime
    created_by: str = ""
    paused: bool = False
    next_at: AwareDatetime | None = None
    last: Occurrence | None = None
    earlier: tuple[Occurrence, ...] = ()
    edited_at: AwareDatetime | None = None
    skipped_at: AwareDatetime | None = None
    skipped_because: Literal["missed", "overlap"] | None = None
    revision: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Literal["active", "waiting", "paused", "finished"]:
        """It is "waiting" while its last run waits for an answer, which skips the occurrences meanwhile."""
        if self.paused:
            return "paused"
        if self.last and self.last.status == "paused":
            return "waiting"
        return "active" if self.wake_at else "finished"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def history(self) -> list[Occurrence]:
        """The latest occurrences, skipped ones too, the newest first."""
        return sorted([*self.earlier, *([self.last] if self.last else [])], key=lambda each: each.at)[::-1]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def when(self) -> str:
        if self.cron:
            return f"{cron_text(self.cron)} (cron {self.cron}, {self.timezone})"
        if self.at:
            return f"Once, on {moment_text(self.at, self.timezone)}"
        return f"Every {duration_text(self.every or 0)}"

    @property
    def wake_at(self) -> datetime | None:
        """From when a scheduler must look at it: always while a run is under way. A pause leaves only a manual one."""
        last = self.last
        if last and last.status in ("running", "interrupted") and (last.manual or not self.paused):
            return datetime.fromtimestamp(0, UTC)
        return None if self.paused else self.next_at

    def times(self, after: datetime) -> Iterator[datetime]:
        """Its occurrences that are later than `after`."""
        if self.cron:
            yield from cron_times(self.cron, self.timezone, after)
        elif self.every:
            step = timedelta(seconds=self.every)
            yield from (self.created_at + n * step for n in count(max(0, (after - self.created_at) // step) + 1))
        elif self.at and self.at > after:
            yield self.at

    def to_json(self) -> str:
        """What a store keeps."""
        return self.model_dump_json(exclude={"status", "when", "history"})

    @classmethod
    def from_json(cls, text: str | bytes) -> Schedule:
        """The reverse of `to_json`. Raises ValueError for anything else."""
        return cls.model_validate_json(text)


def by_model(run_id: str) -> str:
    """The `created_by` of a schedule that the model made."""
    return f"the model, in run {run_id}"


def changed(schedule: Schedule, **changes: Any) -> Schedule:
    return schedule.model_copy(update=changes)


def _latest_due(schedule: Schedule, now: datetime) -> datetime | None:
    """Searches back from now in growing steps, so that a long absence costs little."""
    if schedule.next_at is None or schedule.next_at > now:
        return None
    span = timedelta(minutes=1)
    while True:
        start = max(now - span, schedule.next_at)
        found = max(takewhile(lambda moment: moment <= now, schedule.times(start)), default=None)
        if found or start == schedule.next_at:
            return found or start
        span *= 4


def skip_due(schedule: Schedule, now: datetime, because: str) -> Schedule:
    if (due := _latest_due(schedule, now)) is None:
        return schedule
    earlier, since = list(schedule.earlier), schedule.next_at
    newest = next(iter(schedule.history), None)
    if newest and (newest.status, newest.detail) == ("skipped", because):  # a long wait would crowd out all the runs
        earlier.remove(newest)
        since = newest.since
    earlier.append(Occurrence(at=due, since=since, run_id="", session_id="", status="skipped", detail=because))
    schedule = changed(schedule, earlier=tuple(earlier[-KEPT:]), skipped_at=due, skipped_because=because)
    return changed(schedule, next_at=next(schedule.times(now), None))


def with_run(schedule: Schedule, at: datetime, *, manual: bool = False) -> Schedule:
    """The schedule with a new run under way."""
    run_id = f"{RUN_PREFIX}{schedule.id}-{at.astimezone(UTC):%Y%m%dT%H%M%SZ}"
    if manual or schedule.edited_at:  # then two runs may have the same time
        run_id += f"-{schedule.revision}"
    last = Occurrence(at=at, run_id=run_id, session_id=run_id, manual=manual)
    return changed(schedule, last=last, earlier=tuple(reversed(schedule.history[:KEPT])))


def claim_due(schedule: Schedule, now: datetime) -> Schedule:
    """Move past all that is due, and make the latest of it the run under way unless a rule skips it."""
    if schedule.paused or (due := _latest_due(schedule, now)) is None:
        return schedule
    if schedule.last and schedule.last.status in ("running", "paused"):
        return skip_due(schedule, now, "overlap")
    if schedule.missed == "skip" and now - due > GRACE:
        return skip_due(schedule, now, "missed")
    if due != schedule.next_at:
        schedule = skip_due(schedule, due - timedelta(seconds=1), "missed")
    return changed(with_run(schedule, due), next_at=next(schedule.times(now), None))
