"""Schedules in words, for approvals, the model and the terminal."""

from __future__ import annotations

from itertools import islice

from seamline_schedules._schedule import Occurrence, Schedule
from seamline_schedules._times import moment_text

_SKIPPED = {"missed": "no scheduler saw it in time", "overlap": "the run before it had not ended"}


def _prompt(text: str) -> str:
    return "Prompt: " + "\n  > ".join(text.splitlines())


def proposal(schedule: Schedule) -> str:
    """What will run and when. The prompt is whole and comes last, so that it cannot pass for another line."""
    lines = [f"Agent: {schedule.agent}", f"When: {schedule.when}"]
    lines += [f"Model: {schedule.model}"] if schedule.model else []
    if schedule.next_at and not schedule.at:
        times = [schedule.next_at, *islice(schedule.times(schedule.next_at), 2)]
        lines.append(f"Runs: {'; '.join(moment_text(at, schedule.timezone) for at in times)}; and so on until deleted")
    lines.append(f"If missed: {'runs once, late' if schedule.missed == 'once' else 'is skipped'}")
    return "\n".join([*lines, _prompt(schedule.prompt)])


def outcome(schedule: Schedule) -> list[str]:
    lines = []
    if last := schedule.last:
        detail = f": {' '.join(last.detail.split())}" if last.detail else ""
        lines.append(f"Last: {last.status}, due {moment_text(last.at, schedule.timezone)}, run {last.run_id}{detail}")
    if schedule.skipped_at and schedule.skipped_because:
        at = moment_text(schedule.skipped_at, schedule.timezone)
        lines.append(f"Last skipped: {at}, since {_SKIPPED[schedule.skipped_because]}")
    return lines


def occurrence_text(occurrence: Occurrence, timezone: str) -> str:
    at = moment_text(occurrence.at, timezone)
    if occurrence.status == "skipped":
        if occurrence.since and occurrence.since != occurrence.at:
            at = f"{moment_text(occurrence.since, timezone)} to {at}"
        return f"{at}: skipped, since {_SKIPPED[occurrence.detail]}"
    state = "waiting for an answer" if occurrence.status == "paused" else occurrence.status
    detail = f" ({' '.join(occurrence.detail.split())})" if occurrence.detail else ""
    return f"{at}{', by hand' if occurrence.manual else ''}: {state}{detail}"


def summary(schedule: Schedule, *, with_agent: bool = False) -> str:
    lines = [f"{schedule.id}  {schedule.status}  {schedule.name}".rstrip()]
    lines += [f"Agent: {schedule.agent}"] if with_agent else []
    lines += [f"User: {schedule.user}"] if schedule.user else []
    lines += [f"Model: {schedule.model}"] if schedule.model else []
    lines.append(f"When: {schedule.when}")
    if schedule.next_at and not schedule.paused:
        lines.append(f"Next: {moment_text(schedule.next_at, schedule.timezone)}")
    prompt = " ".join(schedule.prompt.split()) or "[denied by a guardrail, and erased]"
    return "\n  ".join([*lines, *outcome(schedule), _prompt(prompt if len(prompt) <= 300 else prompt[:300] + " [...]")])
