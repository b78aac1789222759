"""Child runs. Each has its own session, under the root's tenant and lease."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

import anyio

from seamline import entries as e
from seamline._engine.abandoning import CANCELLED, abandon_child
from seamline._engine.attempt import attempt, begin, resume, stored_result
from seamline._engine.blueprint import Blueprint
from seamline._engine.control import Control, inside_effect
from seamline._engine.execution import Execution, Placement
from seamline._engine.steps import check_reuse
from seamline._journal.state import FINAL
from seamline._values.errors import (
    ConfigError,
    JournalError,
    Paused,
    PluginError,
    PolicyChanged,
    StoppedAtChild,
    explain,
)
from seamline._values.messages import Message
from seamline._values.records import digest
from seamline._values.result import RunResult
from seamline._values.transcript import malformation

MAX_DEPTH = 32


@dataclass(frozen=True)
class ChildRequest:
    """The arguments of `run.spawn`."""

    key: str
    plugin: str
    blueprint: Blueprint
    message: Message
    history: Sequence[Message]
    deps: Any
    max_turns: int | None
    resumable: bool  # whether one that failed or stopped is resumed with its parent
    placement: Placement


class Child:
    """A handle on a child run."""

    def __init__(self, parent: Execution, run_id: str, request: ChildRequest) -> None:
        self.run_id = run_id
        self._parent = parent
        self._request = request
        self._result: RunResult[Any] = RunResult("stopped", run_id, run_id)  # stands if it never begins
        self._done = anyio.Event()
        self._control = Control(parent.control)
        parent.shared.controls[run_id] = self._control
        if run_id in parent.shared.session.inbox.cancelled:
            self.cancel()
        parent.child_tasks.start_soon(self._run)

    @property
    def done(self) -> bool:
        """Whether `wait` would return or raise at once."""
        return self._done.is_set()

    def cancel(self) -> None:
        """End the child for good."""
        self._control.cancel()

    async def wait(self) -> RunResult[Any]:
        """The child's result, also if it failed or stopped. A paused child pauses the caller."""
        await self._done.wait()
        parent = self._parent
        if self._result.status not in FINAL:
            await anyio.lowlevel.checkpoint_if_cancelled()
            if parent.control.cause:  # what stopped this run stopped the child, and resuming rejoins it
                raise StoppedAtChild(parent.control.cause.reason)
            if self._control.cancelled:
                await abandon_child(parent, self.run_id, CANCELLED)
                self._result = self._result.replace(status="cancelled", questions=(), stop_kind=None, stopped_by=None)
        if self._result.status == "paused":
            raise Paused
        if isinstance(self._result.exception, JournalError | PolicyChanged):
            raise self._result.exception
        # The parent will act on this result, so a resumed parent must get the same one.
        if not self._request.resumable and self._request.key not in parent.state.run.steps:
            parent.writer.note(e.StepFinished(self._request.key))
        return self._result

    async def _run(self) -> None:
        inside_effect.set(False)  # a child stops on a shutdown, though a tool started it
        try:
            await self._execute()
        except Exception as error:
            self._result = RunResult("failed", self.run_id, self.run_id, error=explain(error), exception=error)
        finally:
            self._done.set()

    async def _execute(self) -> None:
        request = self._request
        shared = self._parent.shared
        state = await shared.session.read(self.run_id)
        ex = Execution(request.blueprint, shared, self.run_id, state, self._control, request.deps, request.placement)
        resumed = bool(state.runs)
        if resumed and (state.run.status in FINAL or request.key in self._parent.state.run.steps):
            self._result = await stored_result(ex)
            return
        async with AsyncExitStack() as stack:
            with self._control.opening_scope() as opening:
                await stack.enter_async_context(shared.source.open(request.blueprint))
            if opening.cancelled_caught:
                return
            if resumed:
                await resume(ex, request.message, request.max_turns)
            else:
                begin(ex, request.history, request.message, request.max_turns)
            self._result = await attempt(ex, resumed)


async def spawn(ex: Execution, request: ChildRequest) -> Child:
    """Start a child, or give the one that has the key."""
    await ex.checkpoint()
    key = request.key
    check_reuse(ex, key, (request.blueprint.name, request.message), is_taken=key in ex.children)
    if ex.depth >= MAX_DEPTH:
        raise ConfigError(f"Children are nested more than {MAX_DEPTH} deep, so they may loop: {' > '.join(ex.path)}.")
    problem = malformation([*request.history, request.message])
    if problem:
        raise PluginError(f"Plugin '{request.plugin}' gave a child a malformed history: {problem}.")
    run_id = digest(ex.session_id, ex.id, key)
    if key not in ex.state.run.children:
        ex.writer.note(e.Spawned(key, run_id, request.plugin, request.placement.call_id))
    await ex.writer.commit()
    if key not in ex.children:
        ex.children[key] = Child(ex, run_id, request)
    child: Child = ex.children[key]
    return child
