"""Firing schedules.

The store's compare-and-swap picks an occurrence and fixes its run id before anything runs. From then on any scheduler
may try that run id: the journal's lease admits one at a time, and a finished run is not run again.
"""

from __future__ import annotations

import inspect
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, chdir
from datetime import datetime
from typing import Any

import anyio
from anyio.abc import TaskGroup

from seamline import Agent, ConfigError, JournalError, RunResult, SessionBusy
from seamline_schedules._options import identity
from seamline_schedules._resuming import other_folder, why_not_resume
from seamline_schedules._schedule import Occurrence, Schedule, changed, claim_due, skip_due
from seamline_schedules._schedules import Clock, Schedules
from seamline_schedules._storage import Storage, ended, open_storage
from seamline_schedules._times import system_clock

log = logging.getLogger("seamline.schedules")
REPEAT_WARNING_SECONDS = 300


def _can_go_on(result: RunResult[Any]) -> bool:
    """Whether a paused run needs nobody, since each question is answered or has expired."""
    return all(question.expires_at is not None and question.expires_at <= time.time() for question in result.questions)


class Scheduler:
    """Fires the schedules of these agents, for every tenant.

    Args:
        max_concurrent: How many runs at once, or a limiter that is shared with other work. The rest wait.
        deps: Gives a run's `deps` from its schedule, sync or async.
        on_outcome: Is told of each run that this scheduler ended, and of each occurrence that it skipped.
        clock: Gives the time, with a zone. It is read every `poll_seconds`.
        change_folder: At the start, go on with cut runs that began in another folder, one at a time, with the whole
            process in that folder. Without it, those are left to `kernel resume`.
    """

    def __init__(
        self,
        agents: Agent[Any] | Iterable[Agent[Any]],
        *,
        max_concurrent: int | anyio.Semaphore | anyio.CapacityLimiter = 4,
        deps: Callable[[Schedule], Any] | None = None,
        on_outcome: Callable[[Schedule], object] | None = None,
        clock: Clock = system_clock,
        poll_seconds: float = 1,
        change_folder: bool = False,
    ) -> None:
        if (isinstance(max_concurrent, int) and max_concurrent < 1) or not poll_seconds > 0:
            raise ConfigError("max_concurrent must be at least 1, and poll_seconds above 0.")
        self._agents = [agents] if isinstance(agents, Agent) else list(agents)
        self._slots = anyio.Semaphore(max_concurrent) if isinstance(max_concurrent, int) else max_concurrent
        self._deps, self._on_outcome, self._clock, self._poll_seconds = deps, on_outcome, clock, poll_seconds
        self._change_folder = change_folder
        self._attended: set[tuple[str, str, str]] = set()
        self._warned: dict[str, float] = {}

    async def run(self) -> None:
        """Fire until cancelled. Runs under way then get the agent's `shutdown_grace`, and are resumed next time.

        A failing store or journal is logged, and tried again.
        """
        async with self._opened() as served, anyio.create_task_group() as tasks:
            while True:
                for key, (agent, storage) in served.items():
                    try:
                        self._start(tasks, agent, storage, await storage.store.due(key, self._clock()))
                    except Exception as error:
                        self._warn(f"The schedules of {agent.name} cannot be read", error)
                await anyio.sleep(self._poll_seconds)

    async def run_due(self) -> None:
        """Fire what is due now, resume what was cut, and wait for those runs."""
        async with self._opened() as served:
            due = {key: await storage.store.due(key, self._clock()) for key, (_, storage) in served.items()}
            async with anyio.create_task_group() as tasks:
                for key, schedules in due.items():
                    self._start(tasks, *served[key], schedules)

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[dict[str, tuple[Agent[Any], Storage]]]:
        served: dict[str, tuple[Agent[Any], Storage]] = {}
        async with AsyncExitStack() as stack:
            for agent in self._agents:
                storage = await stack.enter_async_context(open_storage(agent))
                await Schedules(agent).check()
                if (key := identity(agent) or "") in served:
                    raise ConfigError(f"Two agents are both known as '{key}'. Give each a name or agent_id of its own.")
                served[key] = agent, storage
            if self._change_folder:
                for key, (agent, storage) in served.items():
                    try:
                        await self._resume_in_other_folders(agent, storage, key)
                    except Exception as error:
                        self._warn(f"The cut runs of {agent.name} cannot be resumed", error)
            yield served

    async def _resume_in_other_folders(self, agent: Agent[Any], storage: Storage, key: str) -> None:
        """The current folder belongs to the whole process, so this comes before any other run starts."""
        for schedule in await storage.store.due(key, self._clock()):
            last = await self._last(storage, schedule)
            if last is None or last.status != "running":
                continue
            run = await storage.last_run(schedule)
            folder = run and other_folder(run, agent)
            if folder and os.path.isdir(folder):
                with chdir(folder):
                    await self._execute(agent, storage, schedule, last)

    def _start(self, tasks: TaskGroup, agent: Agent[Any], storage: Storage, due: Iterable[Schedule]) -> None:
        async def attend(schedule: Schedule, key: tuple[str, str, str], noticed: datetime) -> None:
            try:
                async with self._slots:
                    await self._attend(agent, storage, schedule.tenant, schedule.id, noticed)
            except Exception as error:
                self._warn(f"Schedule {schedule.id} will be tried again", error)
            finally:
                self._attended.discard(key)

        for schedule in due:
            if (key := (schedule.agent, schedule.tenant, schedule.id)) not in self._attended:
                self._attended.add(key)
                tasks.start_soon(attend, schedule, key, self._clock())

    async def _attend(self, agent: Agent[Any], storage: Storage, tenant: str, name: str, noticed: datetime) -> None:
        """Judged by when it was `noticed`, so that waiting for a slot makes no occurrence a missed one."""
        found = await storage.store.get(tenant, name)
        if found is None or found.wake_at is None or found.wake_at > noticed:
            return
        last = await self._last(storage, found)
        schedule = changed(found, last=last)
        if last is None or last.status != "running":
            schedule = claim_due(schedule, noticed)
        if schedule != found:
            schedule = changed(schedule, revision=found.revision + 1)
            if not await storage.store.replace(schedule):
                return  # another writer came first, and the next look starts afresh
        if schedule.last and schedule.last.status == "running":
            await self._execute(agent, storage, schedule, schedule.last)
        elif self._on_outcome and schedule.skipped_at != found.skipped_at:
            self._on_outcome(schedule)

    async def _last(self, storage: Storage, schedule: Schedule) -> Occurrence | None:
        """The last occurrence as it stands: `running` if this scheduler should try to go on with it."""
        last = schedule.last
        if last is None or last.status not in ("running", "paused"):
            return last
        result = await storage.standing(schedule)
        if result is None:
            deleted = {"status": "cancelled", "detail": "Its session was deleted."}
            return last if last.status == "running" else last.model_copy(update=deleted)
        if result.status == "paused" and _can_go_on(result):
            result = result.replace(status="running")
        return ended(last, result)

    async def _execute(self, agent: Agent[Any], storage: Storage, schedule: Schedule, last: Occurrence) -> None:
        if await storage.journal.is_leased(schedule.tenant, last.session_id):
            return  # another process is executing it
        run = await storage.last_run(schedule)
        problem = run and why_not_resume(run, agent)
        if problem and await storage.journal.is_leased(schedule.tenant, last.session_id):
            return  # a rival began it while we were reading
        if problem:
            result: RunResult[Any] = RunResult("failed", last.run_id, last.session_id, error=problem)
        else:
            result = await self._run(agent, schedule, last, has_begun=run is not None)
        if isinstance(result.exception, SessionBusy):
            return
        if isinstance(result.exception, JournalError):
            raise result.exception
        outcome = ended(last, result)
        if outcome.status == "running":
            return

        def record(stored: Schedule) -> Schedule:
            if stored.last is None or stored.last.run_id != last.run_id:
                return stored
            stored = changed(stored, last=outcome)
            return stored if stored.paused else skip_due(stored, self._clock(), "overlap")

        recorded = await storage.update(schedule, record) or schedule
        recorded = await storage.without_denied_prompt(recorded, result)
        if self._on_outcome:
            self._on_outcome(changed(recorded, last=outcome))

    async def _run(self, agent: Agent[Any], schedule: Schedule, last: Occurrence, has_begun: bool) -> RunResult[Any]:
        try:
            deps = self._deps(schedule) if self._deps else None
            deps = await deps if inspect.isawaitable(deps) else deps
        except Exception as error:
            return RunResult("failed", last.run_id, last.session_id, error=f"deps: {type(error).__name__}: {error}")
        options: dict[str, Any] = {"tenant": schedule.tenant or None, "deps": deps, "by": f"schedule {schedule.id}"}
        if has_begun and schedule.edited_at:  # it goes on with the prompt and the model that it began with
            stream = agent.resume_stream(last.run_id, **options)
        else:
            options |= {"user": schedule.user or None, "metadata": {"schedule": schedule.id}}
            options |= {"model": schedule.model, "settings": schedule.settings}
            stream = agent.stream(schedule.prompt, run_id=last.run_id, session_id=last.session_id, **options)
        async with stream:
            try:
                async for _ in stream:  # unread events would pile up
                    pass
            finally:
                # We are being cancelled. Merely leaving would be a caller's stop, which no scheduler lifts, and after
                # Ctrl-C it would cancel the run for good.
                if stream.result is None:
                    stream.shut_down(agent.shutdown_grace)
                    with anyio.CancelScope(shield=True):
                        await stream.wait()
        assert stream.result
        return stream.result

    def _warn(self, what: str, error: Exception) -> None:
        now = time.monotonic()
        self._warned = {key: at for key, at in self._warned.items() if now - at < REPEAT_WARNING_SECONDS}
        if what not in self._warned:
            self._warned[what] = now
            log.warning("%s: %s", what, error, exc_info=error)
