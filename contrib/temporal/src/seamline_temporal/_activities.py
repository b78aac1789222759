"""What a worker does with a ticket: see in the journal whether the run should go on, and execute it."""

from __future__ import annotations

import asyncio
import inspect
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import anyio
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from seamline import Agent, ConfigError, JournalError, ModelError, RunResult, SessionBusy, Stream, events
from seamline.entries import Configured, RunEnded
from seamline.journal import Journal, RunInfo
from seamline_sessions import Sessions
from seamline_temporal._options import options_of
from seamline_temporal._refusals import note_refusal, refusal, why_unfit
from seamline_temporal._workflow import ADVANCE, CANCEL, Outcome, Ticket

log = logging.getLogger("seamline.temporal")
LONGEST_RETRY = 300


class _NotNow(Exception):
    """Temporal should offer the run again. The text is a fixed word, since Temporal records it."""

    def __init__(self, word: str, seconds: float) -> None:
        self.word, self.seconds = word, seconds


class Activities:
    def __init__(
        self, agent: Agent[Any], journal: Journal, name: str, deps_for: Callable[[str, str], Any], allow_changed: bool
    ) -> None:
        self.agent, self.journal, self.name, self.allow_changed = agent, journal, name, allow_changed
        self._deps_for = deps_for
        self._streams: set[Stream[Any]] = set()
        self._draining = False

    def drain(self) -> None:
        self._draining = True
        for stream in self._streams:
            stream.shut_down(self.agent.shutdown_grace)

    @activity.defn(name=ADVANCE)
    async def advance(self, ticket: Ticket) -> Outcome:
        return await self._guarded(self._advance, ticket)

    @activity.defn(name=CANCEL)
    async def cancel(self, ticket: Ticket) -> Outcome:
        return await self._guarded(self._cancel, ticket)

    async def _guarded(self, work: Callable[[Ticket], Awaitable[Outcome]], ticket: Ticket) -> Outcome:
        """Send heartbeats, and let no error's text reach Temporal.

        Temporal cancels an activity that it has lost sight of. That must not end the run: the lease says who may go on.
        """
        task = asyncio.ensure_future(work(ticket))
        while not task.done():
            activity.heartbeat()
            try:
                await asyncio.wait([task], timeout=ticket.heartbeat_seconds / 4)
            except asyncio.CancelledError:
                if self._draining and (details := activity.cancellation_details()) and details.worker_shutdown:
                    raise
        try:
            return task.result()
        except _NotNow as later:
            word, seconds = later.word, later.seconds
        except SessionBusy:
            word, seconds = "busy", 1
        except Exception as error:
            log.warning("Run %s will be tried again: %s", ticket.run_id, error, exc_info=True)
            word, seconds = "journal" if isinstance(error, JournalError) else "error", 2
        delay = timedelta(seconds=seconds)
        raise ApplicationError(word, type=word, next_retry_delay=delay, category=ApplicationErrorCategory.BENIGN)

    async def _cancel(self, ticket: Ticket) -> Outcome:
        with suppress(ConfigError):  # it is over already: deleted, or followed by another run
            await Sessions(self.journal, ticket.tenant, agent=self.agent).cancel(ticket.run_id)
        return Outcome("cancelled")

    async def _advance(self, ticket: Ticket) -> Outcome:
        sessions = Sessions(self.journal, ticket.tenant)
        began = time.time()
        run = await self.journal.find_run(ticket.tenant, ticket.run_id)
        if run is None:
            log.warning("This journal has no run %s. It was deleted, or two journals share a queue.", ticket.run_id)
            return Outcome("missing")
        if run.status == "completed" or run.status == "cancelled":
            return Outcome(run.status)
        letters = await self.journal.inbox(ticket.tenant, run.session_id)
        seen = sum(letter.kind in ("answer", "cancel") for letter in letters)
        wake = ticket.wake
        if run.status == "paused" and not wake and seen == ticket.seen:
            standing = await sessions.inspect(run.run_id)
            if standing.questions and not any(q.expires_at and q.expires_at <= began for q in standing.questions):
                return _paused(standing, seen, began)

        refused = await refusal(self.journal, ticket.tenant, run)
        allow_changed = self.allow_changed
        # Most tries are a run's first or follow a pause, and those are spared a reading of the whole session.
        is_retry = activity.info().attempt > 1 or run.status in ("stopped", "failed")
        if is_retry or refused or (wake and wake.allow_changed):
            stored = await sessions.read(run.run_id)
            ended = stored.state.run.ended
            is_asked = wake is not None and wake.length == stored.state.length
            if stored.followed_by:
                return Outcome("stopped" if run.status == "stopped" else "failed")
            if ended and ended.status == "stopped" and not is_asked and not _was_drained(ended):
                return Outcome("stopped")  # only a person lifts such a stop
            problem = why_unfit(stored, is_asked=is_asked)
            if problem:
                return await self._refuse(ticket, run, problem, refused)
            if wake and wake.allow_changed:
                # A request accepts one change. Else the next worker, with the old policy, would use it to undo that.
                since = [*stored.before, *stored.entries][wake.length :]
                allow_changed |= not any(isinstance(entry, Configured) for entry in since)
        return await self._execute(ticket, run, seen, began, refused=refused, allow_changed=allow_changed)

    async def _execute(
        self, ticket: Ticket, run: RunInfo, seen: int, began: float, *, refused: str | None, allow_changed: bool
    ) -> Outcome:
        if self._draining:
            raise _NotNow("draining", 0.1)
        wake, failures, started = ticket.wake, ticket.failures, False
        try:
            # A journal need not keep a run's user in its index.
            session = None if run.user else await self.journal.find_session(ticket.tenant, run.session_id)
            deps = self._deps_for(ticket.tenant, session.user if session else run.user)
            deps = await deps if inspect.isawaitable(deps) else deps
        except JournalError:
            raise
        except Exception as error:
            return await self._refuse(ticket, run, f"The worker's deps_for failed: {error!r}", refused)
        stream = self.agent.resume_stream(
            run.run_id,
            tenant=ticket.tenant,
            deps=deps,
            by=f"{wake.by}, at {self.name}" if wake else self.name,
            allow_changed=allow_changed,
            max_turns=wake.max_turns if wake else None,
        )
        async with stream:
            self._streams.add(stream)
            try:
                if self._draining:
                    stream.shut_down(0)
                async for event in stream:
                    if isinstance(event, events.Reply):
                        failures = 0
                    elif isinstance(event, events.Started) and not started:
                        started = True
                        if refused:
                            await self._withdraw_refusal(ticket, run)
            finally:
                self._streams.discard(stream)
                if stream.result is None:  # merely leaving would be a caller's stop, which no worker lifts
                    stream.shut_down(0)
                    with anyio.CancelScope(shield=True):
                        await stream.wait()
        result = await stream.wait()
        if isinstance(result.exception, JournalError):
            raise result.exception
        if result.status == "failed" and not started:
            return await self._refuse(ticket, run, str(result.error), refused)
        return self._outcome(result, failures, seen, began)

    async def _refuse(self, ticket: Ticket, run: RunInfo, why: str, earlier: str | None) -> Outcome:
        text = f"A worker will not take run {run.run_id}. {why}"
        if text != earlier:
            log.warning("%s", text)
            await note_refusal(self.journal, ticket.tenant, run, text)
        return Outcome("refused")

    async def _withdraw_refusal(self, ticket: Ticket, run: RunInfo) -> None:
        try:
            with anyio.move_on_after(10):
                await note_refusal(self.journal, ticket.tenant, run, None)
        except JournalError as error:
            log.warning("Run %s is still marked as refused: %s", run.run_id, error)

    def _outcome(self, result: RunResult[Any], failures: int, seen: int, began: float) -> Outcome:
        if result.status == "running" or _was_drained(result):
            raise _NotNow("draining", 0.1)
        if result.status == "paused":
            return _paused(result, seen, began)
        if result.status == "failed":
            log.warning("Run %s failed: %s", result.run_id, result.error)
            error = result.exception
            if isinstance(error, ModelError) and error.retryable and failures < options_of(self.agent).retries:
                delay = min(max(error.retry_after or 0, 2**failures), LONGEST_RETRY)
                return Outcome("retrying", again_in=delay, failures=failures + 1)
        return Outcome(result.status)


def _was_drained(ended: RunEnded | RunResult[Any]) -> bool:
    """Whether the run stopped because its process was shut down. One whose caller left waits for a person."""
    return ended.stop_kind == "shutdown" and ended.stopped_by != "caller"


def _paused(result: RunResult[Any], seen: int, began: float) -> Outcome:
    """An expiry from before this try has been acted on, so it sets no timer."""
    expiries = [q.expires_at for q in result.questions if q.expires_at and q.expires_at > began]
    return Outcome("paused", seen, max(0, min(expiries) - time.time()) + 0.05 if expiries else None)
