"""Child runs: each has its own session, under the root's tenant and lease."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

import anyio

from seamline import entries as e
from seamline._engine.attempt import attempt, begin, take_up
from seamline._engine.execution import Execution
from seamline._engine.state import FINAL, fold
from seamline._journals.stored_runs import abandon, family, summarise
from seamline._plugins.lifespans import opened
from seamline._values.errors import ConfigError, JournalError, Paused, PluginError, PolicyChanged, Stopped, explain
from seamline._values.messages import Message, malformation, without_reasoning
from seamline._values.records import digest
from seamline._values.result import RunResult

if TYPE_CHECKING:
    from seamline._agent import Agent

MAX_DEPTH = 32


class Child:
    """A handle on a child run."""

    def __init__(self, parent: Execution, key: str, run_id: str, foreground: bool, resume: bool) -> None:
        self._parent, self._key, self.run_id = parent, key, run_id
        self._foreground, self._resume = foreground, resume or foreground
        self._execution: Execution | None = None
        self._result: RunResult[Any] | None = None
        self._cancelled, self._done = False, anyio.Event()
        self._opening = anyio.CancelScope()

    @property
    def done(self) -> bool:
        """Whether `wait` would return or raise at once."""
        return self._done.is_set()

    def cancel(self) -> None:
        self._cancelled = True
        if self._execution:
            self._execution.cancel()
        else:
            self._opening.cancel()

    async def wait(self) -> RunResult[Any]:
        """The child's result, also if it failed or stopped. A paused child pauses the caller."""
        await self._done.wait()
        parent, result = self._parent, self._result
        if result is None or result.status not in FINAL:
            try:
                await parent.checkpoint()
            except Stopped as stop:  # what stopped this run stopped the child, and resuming rejoins it
                stop._at_child = True
                raise
        assert result
        if self._cancelled and result.status not in FINAL:
            tree = parent.tree
            await abandon(tree.journal, tree.tenant, tree.lease, self.run_id, "the run was cancelled.")
            result = self._result = result.replace(status="cancelled", questions=())
        if result.status == "paused":
            raise Paused
        if isinstance(result.exception, JournalError | PolicyChanged):
            raise result.exception
        if self._key not in parent.state.run.steps and not self._resume:
            parent.note(e.StepFinished(self._key))
        return result

    async def _run(
        self,
        agent: Agent[Any],
        message: Message,
        history: Sequence[Message],
        deps: Any,
        max_turns: int | None,
    ) -> None:
        parent, tree = self._parent, self._parent.tree
        try:
            state = fold(await tree.journal.read(tree.tenant, self.run_id))
            if state.runs and (state.run.status in FINAL or self._key in parent.state.run.steps):
                result = summarise(self.run_id, state, await family(tree.journal, tree.tenant, state.run))
                self._result = (
                    result.replace(_output=agent._parse(result.output)) if result.status == "completed" else result
                )
                return
            async with AsyncExitStack() as stack:
                with self._opening:
                    await stack.enter_async_context(opened(agent, unless=tree.replaying))
                if self._opening.cancelled_caught:
                    self._result = RunResult("stopped", self.run_id, self.run_id)  # which `wait` makes "cancelled"
                    return
                ex = self._execution = Execution(agent, tree, self.run_id, self.run_id, state, deps, parent)
                ex.foreground = self._foreground
                if resumed := bool(state.runs):
                    await take_up(ex, max_turns)
                else:
                    for earlier in history:
                        ex.note(e.MessageAdded(earlier))
                    begin(ex, message, max_turns)
                if self._cancelled:
                    ex.cancel()
                self._result = await attempt(ex, resumed)
        except Exception as error:
            self._result = RunResult("failed", self.run_id, self.run_id, error=explain(error), exception=error)
        finally:
            self._done.set()


async def spawn(
    ex: Execution,
    key: str,
    plugin: str,
    agent: Agent[Any],
    message: Message,
    history: Sequence[Message],
    deps: Any,
    max_turns: int | None,
    foreground: bool,
    resume: bool,
) -> Child:
    await ex.checkpoint()
    if key in ex.children:
        return ex.children[key]
    if len(ex.path) >= MAX_DEPTH:
        raise ConfigError(f"Children are nested more than {MAX_DEPTH} deep, so they may loop: {' > '.join(ex.path)}.")
    history = _settled(history)
    if problem := malformation([*history, message]):
        raise PluginError(f"Plugin '{plugin}' gave a child a malformed history: {problem}.")
    max_turns = max_turns or (ex.state.run.max_turns if foreground else None)
    run_id = digest(ex.session_id, ex.id, key)
    if key not in ex.state.run.children:
        ex.note(e.Spawned(key, run_id, plugin))
    await ex.commit()
    if key not in ex.children:
        child = ex.children[key] = ex.tree.descendants[run_id] = Child(ex, key, run_id, foreground, resume)
        child._cancelled = run_id in ex.tree.unwanted
        ex.tasks.start_soon(child._run, agent._under(ex.agent), message, history, deps, max_turns)
    return ex.children[key]


def _settled(history: Sequence[Message]) -> list[Message]:
    """Without the turn that is still open, as the caller's own is when a tool hands over `run.messages`."""
    messages = list(without_reasoning(history))
    last = next((index for index in reversed(range(len(messages))) if messages[index].role != "tool"), 0)
    return messages[:last] if messages and len(messages[last].calls) > len(messages) - last - 1 else messages
