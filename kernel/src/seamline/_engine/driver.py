"""The way in: holding a root run's session, and deciding whether the run starts, resumes or is over."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

import anyio

from seamline._engine.abandoning import CANCELLED, abandon, abandon_child, latest_run
from seamline._engine.admission import check_input, check_owner, is_over, is_unannounced, start
from seamline._engine.attempt import attempt, resume, stored_result, typed
from seamline._engine.blueprint import Blueprint
from seamline._engine.broadcast import Listener
from seamline._engine.control import Control
from seamline._engine.execution import Execution, Shared
from seamline._engine.guardrails import keep_raw_messages, transform_input_early
from seamline._engine.request import RunRequest
from seamline._engine.run import Run
from seamline._engine.source import Source
from seamline._journal.inbox import Inbox
from seamline._journal.session import HeldSession
from seamline._journal.state import FINAL, fold
from seamline._journal.store import Journal, Lease, Letter
from seamline._journal.stored_runs import answer_run, inspect_run, locate, locate_root, root_session
from seamline._seams.dispatch import notify_all_or_raise
from seamline._seams.tasks import uninterrupted
from seamline._values.errors import ConfigError, SessionBusy
from seamline._values.records import digest
from seamline._values.result import RunResult
from seamline._values.session_change import SessionChange
from seamline.entries import RunStarted


class Driver:
    """One caller's request. It exists before the run does, so that a `Stream` can steer or cancel the run early."""

    def __init__(self, blueprint: Blueprint, request: RunRequest, source: Source) -> None:
        self.blueprint = blueprint
        self.request = request
        self.source = source
        self.control = Control()
        self.inbox = Inbox()
        self.listener: Listener | None = None
        self.has_acted = False
        """Whether the run has done anything that the caller would want to resume."""

    async def execute(self) -> RunResult[Any]:
        """Start or resume the run. What refuses it before it begins is raised; after that, a failure is a result."""
        async with AsyncExitStack() as stack:
            with self.control.opening_scope() as opening:
                await stack.enter_async_context(self.source.open(self.blueprint))
                journal = await self.source.journal(self.blueprint)
                await self._resolve_session(journal)
            if opening.cancelled_caught:
                return self._never_begun()
            try:
                lease = await self._acquire(journal)
            except SessionBusy:
                finished = await self._beside_the_holder(journal)
                if finished:
                    return finished
                lease = await self._acquire(journal)  # which raises, unless the holder has just left
            return await self._take_late_letters(journal, await self._hold_and_attempt(journal, lease))

    async def enqueue(self, journal: Journal) -> str:
        """Store a new run without executing it, and give the id of the run that will read its input."""
        if await self._resolve_session(journal):
            check_input(self.request, fold(await journal.read(self.request.tenant, self.request.session_id)))
            return self.request.run_id
        async with self._holding(journal, await self._acquire(journal)) as ex:
            if ex.id in ex.state.runs:
                check_input(self.request, ex.state)
                return ex.id
            paused = await start(ex)
            if paused:
                return paused.run_id
            keep_raw_messages(ex)
            await self._store_beginning(ex, sync=True)
            return ex.id

    async def cancel(self, journal: Journal) -> None:
        """Cancel a run, or a child alone: at once if nobody is executing it, else by a letter to whoever is."""
        run_id, tenant = self.request.run_id, self.request.tenant
        info = await locate(journal, tenant, run_id)
        if info.status in FINAL:
            return
        self.request = replace(self.request, session_id=await root_session(journal, tenant, info))
        await journal.post(tenant, self.request.session_id, Letter("cancel", run_id))
        with suppress(SessionBusy):
            async with self._holding(journal, await self._acquire(journal)) as ex:
                if info.parent_run_id:
                    await abandon_child(latest_run(ex), run_id, CANCELLED)
                elif ex.state.run.started.run_id == run_id and ex.state.run.status not in FINAL:
                    await abandon(ex, CANCELLED)
                await ex.shared.session.read_inbox()
                await ex.shared.session.tidy_inbox()

    def _never_begun(self) -> RunResult[Any]:
        result: RunResult[Any] = RunResult("cancelled", self.request.run_id, self.request.session_id)
        if self.control.cancelled:
            return result
        return result.replace(status="stopped", stop_reason="shutdown", stop_kind="shutdown", stopped_by="caller")

    async def _resolve_session(self, journal: Journal) -> bool:
        """Settle which session the run is in. True if the run exists."""
        request = self.request
        if request.message or (request.function and not request.answers):
            info = await journal.find_run(request.tenant, request.run_id)
        else:
            info = await locate_root(journal, request.tenant, request.run_id)
        if info and (info.parent_run_id or request.session_id not in ("", info.session_id)):
            where = "another session" if request.user else f"session '{info.session_id}'"  # it may be another user's
            raise ConfigError(f"Run '{request.run_id}' exists in {where}. Choose another run id.")
        # A new session's id is derived, so that two processes that start one run id meet at one lease.
        session_id = info.session_id if info else request.session_id or digest("session", request.run_id)
        self.request = replace(request, session_id=session_id)
        return info is not None

    def _blueprint_for(self, chosen: RunRequest | RunStarted) -> Blueprint:
        """A run may have a model and settings of its own: those in its request or, once it is stored, its record."""
        if chosen.model or chosen.settings:
            return self.blueprint.variants.for_run(chosen.model, chosen.settings)
        return self.blueprint

    async def _acquire(self, journal: Journal) -> Lease:
        return await journal.acquire(self.request.tenant, self.request.session_id)

    @asynccontextmanager
    async def _holding(self, journal: Journal, lease: Lease) -> AsyncIterator[Execution]:
        """Give an execution for the requested run, which may not exist yet, and release the lease afterwards."""
        request = self.request
        session = HeldSession(journal, request.tenant, request.session_id, lease, self.inbox)
        try:
            await session.load(request.run_id)
            check_owner(request, session.state)
            session.new_metadata = request.metadata or {}
            shared = Shared(request, session, self.source, self.listener, Run)
            shared.controls[request.run_id] = self.control
            run = session.state.runs.get(request.run_id)
            blueprint = self._blueprint_for(run.started if run else request)
            has_more_plugins = blueprint.wiring is not self.blueprint.wiring
            async with self.source.open(blueprint) if has_more_plugins else nullcontext():
                yield Execution(blueprint, shared, request.run_id, session.state, self.control, request.deps)
        finally:
            await uninterrupted(session.release)

    async def _hold_and_attempt(self, journal: Journal, lease: Lease) -> RunResult[Any]:
        request = self.request
        async with self._holding(journal, lease) as ex:
            resumed = request.run_id in ex.state.runs
            is_new_session = is_unannounced(ex.state)
            if resumed and is_over(request, ex.blueprint, ex.state):
                await self._store_answers(journal)  # which refuses any that conflict
                return await stored_result(ex)
            if resumed:
                await ex.shared.session.read_inbox()  # a `tools` hook may need an answer that is there
                await resume(ex, request.message, request.max_turns)
            else:
                paused = await start(ex)
                if paused:
                    return paused
            if ex.blueprint.model and not (request.function or ex.blueprint.wiring.with_role("loop")):
                await ex.provider(ex.blueprint.model)  # a missing key refuses the run before anything is stored
            if is_new_session:
                change = SessionChange("created", request.tenant, request.session_id, user=ex.user)
                await notify_all_or_raise(ex.hooks("on_session"), {"agent": self.blueprint.agent, "change": change})
            await self._store_answers(journal)
            early_error = None if resumed else await transform_input_early(ex)
            await self._store_beginning(ex)
            return await self._attempt_and_watch_inbox(ex, resumed, early_error)

    async def _beside_the_holder(self, journal: Journal) -> RunResult[Any] | None:
        """While another writer has the session, a finished run still gives its result, and answers are stored."""
        request = self.request
        if await journal.find_run(request.tenant, request.run_id) is None:
            return None
        state = fold(await journal.read(request.tenant, request.session_id))
        started = state.runs[request.run_id].started
        is_final = is_over(request, self._blueprint_for(started), state)
        await self._store_answers(journal)
        if not is_final:
            return None
        result = await inspect_run(journal, request.run_id, tenant=request.tenant)
        return typed(result, state.runs[request.run_id], self.blueprint)

    async def _store_answers(self, journal: Journal) -> None:
        request = self.request
        if request.answers:
            await answer_run(journal, request.run_id, request.answers, tenant=request.tenant, by=request.by)

    async def _store_beginning(self, ex: Execution, sync: bool = False) -> None:
        session = ex.shared.session
        await ex.writer.commit(sync=sync)
        if session.new_metadata:
            await session.journal.annotate(session.tenant, session.id, session.new_metadata)
            session.new_metadata = {}

    async def _attempt_and_watch_inbox(
        self, ex: Execution, resumed: bool, early_error: BaseException | None
    ) -> RunResult[Any]:
        session = ex.shared.session
        lost: Exception | None = None

        async def watch() -> None:
            nonlocal lost
            try:
                while True:
                    await session.lease.wait(self.inbox.position)  # this also keeps the lease
                    await self._obey_inbox(ex)
            except Exception as error:
                lost = error
                self.control.shut_down(0)

        await self._obey_inbox(ex)
        async with anyio.create_task_group() as background:
            background.start_soon(watch)
            result = await attempt(ex, resumed, early_error)
            background.cancel_scope.cancel()
        run = ex.state.run
        self.has_acted = bool(result.usage.requests or run.steps or run.children or run.questions)
        if lost and result.status not in FINAL:
            return RunResult("failed", ex.id, session.id, result.usage, error=str(lost), exception=lost)
        await session.tidy_inbox(may_erase=ex.writer.is_stored)
        return result

    async def _obey_inbox(self, ex: Execution) -> None:
        await ex.shared.session.read_inbox()
        for run_id in self.inbox.cancelled & ex.shared.controls.keys():
            ex.shared.controls[run_id].cancel()
        for question_id in self.inbox.answers.keys() & self.control.prompts.keys():
            self.control.prompts[question_id].cancel()

    async def _take_late_letters(self, journal: Journal, result: RunResult[Any]) -> RunResult[Any]:
        """Whoever answered or cancelled just before the lease was released found the session busy. We act on it."""
        self.request = request = replace(self.request, message=None, answers={}, max_turns=None, metadata=None)
        tried: set[str] = set()
        while result.questions and result.run_id == request.run_id:
            letters = await journal.inbox(request.tenant, request.session_id)
            waiting = {question.id: question for question in result.questions}
            late = {letter.key for letter in letters if letter.key in waiting}
            late |= {letter.key for letter in letters if letter.kind == "cancel" and letter.run_id == request.run_id}
            result = result.replace(questions=tuple(waiting[key] for key in waiting if key not in late))
            if late <= tried or result.status != "paused" or self.control.cause:
                break
            tried |= late
            try:
                lease = await self._acquire(journal)
            except SessionBusy:
                break
            result = await self._hold_and_attempt(journal, lease)
        return result
