"""What Temporal runs and records for one run. Its history holds these dataclasses, so none may carry a text.

Histories are replayed by later versions, so a change to the order of activities and timers needs `workflow.patched`.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Literal

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, CancelledError

WORKFLOW, ADVANCE, CANCEL, WAKE = "seamline.run", "seamline.advance", "seamline.cancel", "wake"
LONGEST_GAP = 20  # times `recheck_seconds`
MOST_MISSES = 5
RETRY = RetryPolicy(timedelta(seconds=0.2), backoff_coefficient=1.5, maximum_interval=timedelta(seconds=2))


@dataclass(frozen=True)
class Wake:
    """Somebody's request to go on. `length` is the session's then: a stop that came later is not lifted."""

    by: str
    length: int
    allow_changed: bool = False
    max_turns: int | None = None


@dataclass(frozen=True)
class Ticket:
    """`seen` counts the answers and cancellations that the run had at its last pause, `failures` those in a row."""

    tenant: str
    run_id: str
    heartbeat_seconds: float
    recheck_seconds: float
    seen: int = -1
    failures: int = 0
    wake: Wake | None = None


@dataclass(frozen=True)
class Outcome:
    """`again_in` is when to look again at the latest, in seconds."""

    state: Literal["completed", "cancelled", "stopped", "failed", "paused", "retrying", "refused", "missing"]
    seen: int = -1
    again_in: float | None = None
    failures: int = 0


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self.woken: Wake | None = None

    @workflow.signal(name=WAKE)
    def wake(self, wake: Wake) -> None:
        self.woken = _merged(self.woken, wake)

    @workflow.run
    async def run(self, ticket: Ticket) -> str:
        try:
            return await self._see_through(ticket)
        except (asyncio.CancelledError, ActivityError) as error:
            if isinstance(error, ActivityError) and not isinstance(error.cause, CancelledError):
                raise
            await _execute(CANCEL, ticket)  # an operator cancelled the workflow, and the journal must say so too
            raise

    async def _see_through(self, ticket: Ticket) -> str:
        idle = misses = 0
        while True:
            if self.woken:
                ticket, self.woken, idle = replace(ticket, wake=_merged(ticket.wake, self.woken)), None, 0
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(ticket)
            outcome = await _execute(ADVANCE, ticket)
            state = outcome.state
            misses = misses + 1 if state == "missing" else 0
            if state in ("completed", "cancelled") or misses == MOST_MISSES:
                return state
            if state in ("stopped", "failed") and not self.woken:
                return state
            if state in ("refused", "missing"):  # another worker may do better, so soon at first
                gap = min(2.0**idle, ticket.recheck_seconds * LONGEST_GAP)
            else:
                idle = idle if outcome.seen == ticket.seen else 0
                ticket = replace(ticket, seen=outcome.seen, failures=outcome.failures, wake=None)
                gap = ticket.recheck_seconds * min(2**idle, LONGEST_GAP)
            if outcome.again_in is not None:
                gap = outcome.again_in if state == "retrying" else min(gap, outcome.again_in)
            idle = min(idle + 1, 30)
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self.woken is not None, timeout=gap)


def _merged(earlier: Wake | None, later: Wake) -> Wake:
    """A request that no worker has acted on yet keeps what it granted, and who granted it."""
    if earlier is None:
        return later
    granter = earlier if earlier.allow_changed and not later.allow_changed else later
    return replace(granter, length=later.length, max_turns=later.max_turns or earlier.max_turns)


async def _execute(activity: str, ticket: Ticket) -> Outcome:
    outcome: Outcome = await workflow.execute_activity(
        activity,
        ticket,
        result_type=Outcome,
        start_to_close_timeout=timedelta(days=365),  # a run's own limits are its budget's
        heartbeat_timeout=timedelta(seconds=ticket.heartbeat_seconds),
        retry_policy=RETRY,
    )
    return outcome
