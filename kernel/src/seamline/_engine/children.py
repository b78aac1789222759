"""Child runs. Each has a new session or continues a named one, under the root's tenant and lease."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

import anyio

from seamline import entries as e
from seamline._engine.abandoning import CANCELLED, DISPLACED, abandon_child, make_way
from seamline._engine.attempt import attempt, begin, resume, stored_result
from seamline._engine.blueprint import DEFAULT_MAX_TURNS, Blueprint
from seamline._engine.control import Control, inside_effect
from seamline._engine.execution import Act, Execution, Placement
from seamline._engine.steps import check_reuse
from seamline._journal.state import FINAL
from seamline._journal.stored_runs import child_session_id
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
from seamline._values.records import Record, digest
from seamline._values.result import RunResult
from seamline._values.transcript import malformation

MAX_DEPTH = 32


class ChildRequest(Record):
    """The arguments of `run.spawn` or `run.spawn_act`."""

    key: str
    plugin: str
    blueprint: Blueprint
    message: Message | None
    deps: Any
    session: str  # the name of the session that it continues, if any
    call_id: str | None
    history: Sequence[Message] = ()
    max_turns: int | None = None
    resumable: bool = False  # whether one that failed or stopped is resumed with its parent
    foreground: bool = False
    act: Act | None = None  # in place of a message


class Child:
    """A handle on a child run."""

    def __init__(self, parent: Execution, spawned: e.Spawned, request: ChildRequest) -> None:
        self.run_id = spawned.run_id
        self.session_id = spawned.child_session_id
        self._parent = parent
        self._request = request
        self._start()

    def _start(self) -> None:
        parent = self._parent
        self._result: RunResult[Any] = RunResult("stopped", self.run_id, self.session_id)  # stands if it never begins
        self._done = anyio.Event()
        self._control = parent.shared.controls[self.run_id] = Control(parent.control)
        if self.run_id in parent.shared.session.inbox.cancelled:
            self.cancel()
        parent.child_tasks.start_soon(self._run)

    @property
    def done(self) -> bool:
        """Whether `wait` would return or raise at once."""
        return self._done.is_set()

    def cancel(self) -> None:
        """Cancel the child permanently."""
        self._control.cancel()

    def resume(self) -> None:
        """Resume a child that failed or stopped, if it was spawned with `resume=True`. Then `wait` for it again."""
        if not (self.done and self._request.resumable and self._result.status in ("failed", "stopped")):
            raise PluginError("Only a child that was spawned with resume=True, and failed or stopped, can be resumed.")
        self._start()

    async def wait(self) -> RunResult[Any]:
        """Wait for the child's result, even if it failed or stopped. If the child pauses, this run pauses too."""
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
        answer = self._result.messages[-1] if self._result.messages else None
        if answer and answer.citations:
            parent.cited[answer.text] = tuple(answer.citations)
        return self._result

    async def _run(self) -> None:
        inside_effect.set(False)  # a child stops on a shutdown, though a tool started it
        try:
            await self._execute()
        except Exception as error:
            self._result = RunResult("failed", self.run_id, self.session_id, error=explain(error), exception=error)
        finally:
            self._done.set()

    async def _execute(self) -> None:
        request = self._request
        parent = self._parent
        shared = parent.shared
        state = await shared.session.read(self.session_id, keep=bool(request.session))
        stored = state.runs.get(self.run_id)
        blueprint = _inheriting(request.blueprint, parent.blueprint, state.configured if stored else None)
        placement = Placement(parent, self.session_id, request.call_id, request.foreground, request.act)
        ex = Execution(blueprint, shared, self.run_id, state, self._control, request.deps, placement)
        if stored and (stored.status in FINAL or stored is not state.run or request.key in parent.state.run.steps):
            self._result = await stored_result(ex)
            return
        async with AsyncExitStack() as stack:
            with self._control.opening_scope() as opening:
                await stack.enter_async_context(shared.source.open(blueprint))
            if opening.cancelled_caught:
                return
            try:
                if stored:
                    await resume(ex, request.message, request.max_turns)
                else:
                    await self._begin(ex)
                self._result = await attempt(ex, bool(stored))
            finally:
                if self._result.exception or not ex.writer.is_stored:
                    shared.session.doubt(self.session_id)

    async def _begin(self, ex: Execution) -> None:
        request = self._request
        if any(call.id in ex.state.call_ids for message in request.history for call in message.calls):
            raise PluginError(
                f"Plugin '{request.plugin}' gave a child a history with calls that are already in the child's session. "
                "Pass only the messages that are new to it."
            )
        await make_way(ex, DISPLACED)
        begin(ex, (), request.message, request.max_turns, title=request.act.title if request.act else "")
        if request.history:
            ex.writer.note(e.HistoryGiven(tuple(request.history)))


def _inheriting(child: Blueprint, parent: Blueprint, resumed: e.Configured | None) -> Blueprint:
    """The child, with its parent's model and compaction if it has none. A resumed one gains no plugin."""
    if not child.wiring.hooks("compact"):
        for hook in parent.wiring.hooks("compact"):
            if not hook.info.inherit and (resumed is None or hook.plugin in resumed.policy["plugins"]):
                child = child.variants.with_plugin(parent.wiring.plugins[hook.plugin])
    return child.variants.under(parent) if parent.model and not child.model else child


def turn_limit(parent: Execution, child: Blueprint, foreground: bool) -> int | None:
    """The limit for a child that takes its parent's turns: in the foreground, or for a parent that has no loop."""
    has_no_loop = bool(parent.blueprint.wiring.with_role("loop"))
    if parent.state.run.max_turns and (foreground or has_no_loop):
        return parent.state.run.max_turns
    if has_no_loop and child.max_turns == DEFAULT_MAX_TURNS != parent.blueprint.max_turns:
        return parent.blueprint.max_turns
    return None


def _is_busy(ex: Execution, session_id: str) -> bool:
    """Whether a child of this attempt has yet to finish in the session."""
    for key, spawned in ex.state.run.children.items():
        if spawned.session_id == session_id and key in ex.key_inputs:
            child = ex.children.get(key)
            if child is None or not child.done or child._result.status == "paused":
                return True
    return False


async def spawn(ex: Execution, request: ChildRequest) -> Child:
    """Start a child, or give the one that has the key."""
    await ex.checkpoint()
    key = request.key
    check_reuse(ex, key, (request.blueprint.name, request.message), is_taken=key in ex.children)
    if ex.depth >= MAX_DEPTH:
        raise ConfigError(f"Children are nested more than {MAX_DEPTH} deep, so they may loop: {' > '.join(ex.path)}.")
    problem = request.message and malformation([*request.history, request.message])
    if problem:
        raise PluginError(f"Plugin '{request.plugin}' gave a child a malformed history: {problem}.")
    if key not in ex.state.run.children:
        session_id = request.session and child_session_id(ex.session_id, request.session)
        if session_id and _is_busy(ex, session_id):
            raise PluginError(
                f"Plugin '{request.plugin}' spawned a child in a busy session. Wait for the previous child."
            )
        run_id = digest(ex.session_id, ex.id, key)
        place = (request.call_id, request.foreground, request.session, session_id)
        ex.writer.note(e.Spawned(key, run_id, request.plugin, *place))
    await ex.writer.commit()
    if key not in ex.children:
        ex.children[key] = Child(ex, ex.state.run.children[key], request)
    child: Child = ex.children[key]
    return child
