"""One attempt at a run, root or child: from its first entry or its resumption to its `RunEnded`."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio

from seamline import entries as e
from seamline._engine.execution import Execution
from seamline._engine.guardrails import admit, refusal_of
from seamline._engine.loop import loop
from seamline._engine.model_calls import discard, show
from seamline._engine.preparation import collect_tools
from seamline._engine.state import FINAL, SessionState, closing_entries
from seamline._engine.tasks import gravest, uninterrupted
from seamline._journals.stored_runs import abandon, family, summarise
from seamline._plugins.dispatch import Hook, Values, around, log, notify
from seamline._plugins.policy import differences
from seamline._values.errors import Paused, PluginError, PolicyChanged, Stopped, explain
from seamline._values.messages import Message, Text, as_text
from seamline._values.records import digest, plain, scrub
from seamline._values.result import RunResult
from seamline._values.verdicts import Finish
from seamline.events import ChildFinished, Event, Finished, Started

if TYPE_CHECKING:
    from seamline._agent import Agent

OBSERVERS_GRACE = 10


def begin(
    ex: Execution, message: Message, max_turns: int | None, needs: Iterable[str] = (), executor: str = ""
) -> None:
    agent, parent = ex.agent, ex.parent.id if ex.parent else None
    origin = agent.origin if agent._rebuildable else None
    ex.note(e.RunStarted(ex.id, agent.name, digest(message), parent, tuple(needs), max_turns, origin, executor))
    _note_configuration(ex)
    ex.note(e.MessageQueued("input", message, "input"))


async def take_up(ex: Execution, max_turns: int | None) -> None:
    """Ready a stored run for another attempt, or raise PolicyChanged."""
    state, tree = ex.state, ex.tree
    ex.usage = summarise(ex.session_id, state, await family(tree.journal, tree.tenant, state.run)).usage
    ex.note(e.RunResumed(tree.by, max_turns))
    check_policy(state, ex.agent, tree.allow_changed)
    if state.run.prepared:
        with suppress(Paused, Stopped):  # a hook that must ask will do so in the attempt, which then checks the tools
            await collect_tools(ex)
    _note_configuration(ex)


def check_policy(state: SessionState, agent: Agent[Any], allow_changed: bool) -> None:
    changes = list(differences(state.configured and state.configured.policy, agent.policy))
    if changes and not allow_changed:
        raise PolicyChanged(changes)


def _note_configuration(ex: Execution) -> None:
    old, policy, versions = ex.state.configured, ex.agent.policy, ex.agent._versions
    if old is None or old.versions != versions or any(differences(old.policy, policy)):
        ex.note(e.Configured(policy, versions))


async def attempt(ex: Execution, resumed: bool) -> RunResult[Any]:
    """Raises nothing but the caller's own cancellation, and records the end even then."""
    result: RunResult[Any] | None = None
    try:
        async with anyio.create_task_group() as background:
            observers = _Observers(ex, background) if ex.hooks("on_event") and not ex.tree.replaying else None
            try:
                ex.emit(Started(ex.session_id, resumed, ex.foreground))
                with ex.scope:
                    async with anyio.create_task_group() as ex.tasks:
                        result = await _wrapped_loop(ex)
                        _settle_children(ex, result)
            finally:
                if observers:
                    observers.close()
    finally:
        ended = await uninterrupted(partial(_end, ex, result))
    return ended


def _outcome(ex: Execution, status: e.Status, **fields: Any) -> RunResult[Any]:
    questions = tuple(ex.state.run.open.values())
    return RunResult(status, ex.id, ex.session_id, ex.usage, questions=questions, messages=ex.state.messages, **fields)


async def _settled(ex: Execution, work: Awaitable[Finish | RunResult[Any]]) -> RunResult[Any]:
    try:
        given = await work
        return _outcome(ex, "completed", _output=given.output) if isinstance(given, Finish) else given
    except (Paused, Stopped, BaseExceptionGroup) as raised:
        if isinstance(signal := gravest(raised), Paused):
            return _outcome(ex, "paused")
        if isinstance(signal, Stopped):
            return _outcome(ex, "stopped", stop_reason=str(signal))
        raise signal from signal.__cause__


async def _wrapped_loop(ex: Execution) -> RunResult[Any]:
    entered = False

    async def innermost(_: Values) -> RunResult[Any]:
        nonlocal entered
        entered = True
        return await _settled(ex, loop(ex))

    def descend(hook: Hook, values: Values) -> Values:
        return values

    async def outermost() -> Finish | RunResult[Any]:
        await ex.commit()
        given = await around(ex.hooks("wrap_run"), {}, innermost, descend, (RunResult, Finish), partial(_settled, ex))
        if isinstance(given, RunResult) and given.status != "completed":
            if given.run_id != ex.id:
                raise PluginError("A wrap_run hook returned another run's unfinished result. Return Finish(output).")
            return given
        await admit(ex, ("input",))
        output = plain(given.output)
        ex.agent._parse(output)
        if refusal := await refusal_of(ex, text := as_text(output)):
            ex.stop(refusal)
        if (author := ex.finisher if entered else ex.hooks("wrap_run")[-1].plugin) and not ex.state.waiting:
            ex.last_word = Message("assistant", (Text(text),), author)
            show(ex, ex.last_word)
        return Finish(output)

    try:
        return await _settled(ex, outermost())
    except Exception as error:
        return _outcome(ex, "failed", error=scrub(explain(error)), exception=error)


def _settle_children(ex: Execution, result: RunResult[Any]) -> None:
    """None outlives its parent. After a pause they run on until they finish or pause too."""
    if result.status in FINAL:
        for child in ex.children.values():
            child.cancel()
    elif result.status != "paused":
        ex.halt("the parent failed")


async def _end(ex: Execution, result: RunResult[Any] | None) -> RunResult[Any]:
    tree, state = ex.tree, ex.state
    cancelled = any(member.cancelled for member in ex.lineage)
    if result is None or (cancelled and result.status != "completed"):
        suspended = tree.shutdown_at < math.inf and not cancelled
        result = _outcome(ex, "stopped", stop_reason="shutdown") if suspended else _outcome(ex, "cancelled")
    try:
        if state.run.reply:
            ex.draft.clear()  # that text is in the reply
        last_word = ex.last_word if result.status == "completed" else None
        if result.status == "cancelled" and any(ex.draft):
            last_word = Message("assistant", (Text("".join(ex.draft)),), ex.agent.model or "", draft=True)
        else:
            discard(ex)
        if result.status in FINAL:
            why = "the run was cancelled." if result.status == "cancelled" else "the run had ended."
            for entry in closing_entries(state, why):
                ex.note(entry)
        for key, child in state.run.children.items():
            if result.status in FINAL or (key in ex.children and ex.children[key]._cancelled):
                await abandon(tree.journal, tree.tenant, tree.lease, child, "the run was cancelled.")
        await ex.commit()
        if last_word:  # in one commit with the end, since no request may end on it
            ex.note(e.MessageAdded(last_word))
        stopper = ex.stopped_by if result.status == "stopped" else ""
        ex.note(e.RunEnded(result.status, result.stop_reason, result.error, result._output, stopper))
        await ex.commit()
        ended = summarise(ex.session_id, state, await family(tree.journal, tree.tenant, state.run))
        output = ex.agent._parse(ended.output) if ended.status == "completed" else None
        result = ended.replace(exception=result.exception, _output=output)
    except Exception as error:
        result = _outcome(ex, "failed", error=scrub(explain(error)), exception=error)
    if ex.parent and tree.listener:
        tree.listener(ChildFinished(result, run_id=ex.id, path=ex.path))
    ex.closed = True
    if ex.observe:
        with anyio.move_on_after(OBSERVERS_GRACE):
            await notify(ex.hooks("on_event"), {"event": Finished(result, run_id=ex.id, path=ex.path)})
    return result


class _Observers:
    """Feeds the `on_event` hooks from a task of its own, so that none can delay a turn."""

    def __init__(self, ex: Execution, tasks: anyio.abc.TaskGroup) -> None:
        self.ex, self.scope = ex, anyio.CancelScope(shield=True)
        self.sender, self.receiver = anyio.create_memory_object_stream[Event](math.inf)
        ex.observe = self.sender.send_nowait
        tasks.start_soon(self.feed)

    async def feed(self) -> None:
        with self.scope, self.receiver:
            async for event in self.receiver:
                await notify(self.ex.hooks("on_event"), {"event": event})
        if self.scope.cancelled_caught:
            log.warning("An on_event hook was still busy %d s after the run, and missed events.", OBSERVERS_GRACE)

    def close(self) -> None:
        self.ex.observe = lambda event: None
        self.sender.close()
        self.scope.deadline = anyio.current_time() + OBSERVERS_GRACE
