"""One attempt at a run, root or child: from its first entry, or its resumption, to its `RunEnded`."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import anyio

from seamline import entries as e
from seamline._engine.abandoning import CANCELLED, abandon_child
from seamline._engine.blueprint import Blueprint
from seamline._engine.broadcast import OBSERVERS_GRACE
from seamline._engine.control import StopCause
from seamline._engine.execution import Execution
from seamline._engine.guardrails import admit, enqueue, judge_output, keep_raw_messages, release_progress
from seamline._engine.loop import loop
from seamline._engine.preparation import collect_tools
from seamline._journal.inbox import with_detail
from seamline._journal.state import FINAL, RunState, closing_entries
from seamline._journal.stored_runs import summarise
from seamline._seams.dispatch import Around, Hook, Values, notify
from seamline._seams.tasks import resolved, uninterrupted
from seamline._values.errors import Paused, PluginError, Stopped, explain, most_severe
from seamline._values.json_values import as_text, plain, scrub
from seamline._values.messages import Message, Text
from seamline._values.records import digest
from seamline._values.result import RunResult
from seamline._values.usage import Spending
from seamline._values.verdicts import Finish
from seamline.events import ChildFinished, Finished, Started


def weak_digest(run_id: str, message: Message) -> str:
    """For an input that may be denied or redacted, where a whole digest would let a short secret be guessed.

    It covers the length and one byte of a digest. So it tells another input of that length 255 times in 256, and a
    guesser gains only 8 bits.
    """
    return digest(len(message.text), digest(run_id, message)[:2])


def begin(
    ex: Execution, history: Sequence[Message], message: Message | None, max_turns: int | None, **more: Any
) -> None:
    """Note a new run's first entries. `more` are further fields of `RunStarted`."""
    is_guarded = bool(ex.hooks("input_guardrail") or ex.hooks("transform_input"))
    started = e.RunStarted(
        run_id=ex.id,
        agent=ex.blueprint.name,
        input=weak_digest(ex.id, message) if message and is_guarded else digest(message),
        parent_run_id=ex.parent.id if ex.parent else None,
        max_turns=max_turns,
        origin=ex.blueprint.origin,
        is_act=message is None,
        folder=ex.blueprint.folder,
        user=ex.user,
        history=len(history),
        **more,
    )
    with suppress(OSError):  # the current folder may have been deleted
        started = started.replace(cwd=os.getcwd())
    if not (ex.state.length or ex.parent) and is_guarded:
        ex.writer.note(e.SessionOpened(ex.user))
    for earlier in history:
        ex.writer.note(e.MessageAdded(ex.masked(earlier)))
    ex.writer.note(started)
    _note_policy(ex)
    if message:
        enqueue(ex, e.MessageQueued("input", message, "input"))


async def resume(ex: Execution, message: Message | None, max_turns: int | None) -> None:
    """Ready a stored run for another attempt, or raise PolicyChanged."""
    request = ex.shared.request
    run = ex.state.run
    ex.blueprint.policy.check(ex.state.configured, request.allow_changed, ex.mask)
    ex.spending = Spending((await stored_result(ex)).usage)
    new_origin = None if ex.blueprint.origin == run.origin else ex.blueprint.origin
    ex.writer.note(e.RunResumed(request.by, max_turns, new_origin))
    held_input = ex.state.queue.get("input")
    if message and isinstance(held_input, e.MessageHeld) and held_input.letter not in ex.shared.session.inbox.texts:
        enqueue(ex, e.MessageQueued("input", message, "input"))  # a crash came before its text was stored
    if run.prepared:
        # A hook that must ask will do so in the attempt, which then checks the tools.
        with ex.control.attempt_scope(), suppress(Paused, Stopped):
            await collect_tools(ex)
    _note_policy(ex)


def _note_policy(ex: Execution) -> None:
    entry = ex.blueprint.policy.entry_after(ex.state.configured, ex.mask)
    if entry:
        ex.writer.note(entry)


async def stored_result(ex: Execution) -> RunResult[Any]:
    """The run's result as the journal has it, with its output in the agent's type."""
    session = ex.shared.session
    run = ex.state.runs[ex.id]
    below = [child for _, child in await session.family(run)]
    return typed(summarise(ex.session_id, ex.state, run, below, session.inbox.texts), run, ex.blueprint)


def typed(result: RunResult[Any], run: RunState, blueprint: Blueprint) -> RunResult[Any]:
    if result.status == "completed" and not run.started.is_act:
        return result.replace(_output=blueprint.parse_output(result.output))
    return result


async def attempt(ex: Execution, resumed: bool, early_error: BaseException | None = None) -> RunResult[Any]:
    """Execute the run until it ends or must wait. The end is recorded whatever happens, and a failure is a result."""
    wrappers = _RunWrappers(ex)
    result: RunResult[Any] | None = None  # stays None if the attempt is cut short
    try:
        async with ex.broadcast.observed_by(ex.hooks("on_event")):
            ex.broadcast.emit(Started(ex.session_id, resumed, ex.foreground))
            with ex.control.attempt_scope():
                async with anyio.create_task_group() as ex.child_tasks:
                    result = await wrappers.run(early_error)
                    _release_children(ex, result)
    finally:
        ended = await uninterrupted(partial(_end, ex, result, wrappers.last_word))
    return ended


def _result(ex: Execution, status: e.Status, **fields: Any) -> RunResult[Any]:
    texts = ex.shared.session.inbox.texts
    questions = tuple(with_detail(question, texts) for question in ex.state.run.open.values())
    usage = ex.spending.total
    return RunResult(status, ex.id, ex.session_id, usage, questions=questions, messages=ex.state.messages, **fields)


def _stopped(ex: Execution, cause: StopCause) -> RunResult[Any]:
    reason = scrub(str(cause.reason)) or "stopped"
    return _result(ex, "stopped", stop_reason=reason, stop_kind=cause.kind, stopped_by=cause.by)


def _failed(ex: Execution, error: Exception) -> RunResult[Any]:
    return _result(ex, "failed", error=scrub(explain(error)), exception=error)


class _RunWrappers(Around):
    """The `wrap_run` hooks around the loop. At each layer, a pause or a stop becomes a result."""

    expected = (RunResult, Finish)

    def __init__(self, ex: Execution) -> None:
        hooks = ex.hooks("wrap_run")
        self.act = ex.placement.act if ex.parent else ex.shared.request
        self.function = self.act.function if self.act else None
        if self.function:  # it replaces the loop, and so whatever else would
            hooks = [hook for hook in hooks if "call_next" in hook.info.parameters]
        super().__init__(hooks)
        self.ex = ex
        self.author = self.hooks[-1].plugin if self.hooks else None  # of an output that no message holds
        self.last_word: Message | None = None  # such an output, as a message

    async def run(self, early_error: BaseException | None) -> RunResult[Any]:
        try:
            return await self._settled(self._guarded_output(early_error))
        except Exception as error:
            return _failed(self.ex, error)

    async def _guarded_output(self, early_error: BaseException | None) -> RunResult[Any] | Finish:
        ex = self.ex
        await ex.writer.commit()
        if early_error:
            raise early_error
        result = await self.enter({})
        ex.writer.note_plugin_states()  # state with no JSON form fails the run here, where that can be recorded
        if result.status != "completed":
            if result.run_id != ex.id:
                raise PluginError("A wrap_run hook returned another run's unfinished result. Return Finish(output).")
            return result
        await admit(ex, ("input",))  # for a hook that replaced the loop, and never asked for it
        await release_progress(ex)
        output = plain(result.output)
        is_act = ex.state.run.started.is_act
        if not is_act:
            ex.blueprint.parse_output(output)
        is_silent = self.function and output is None
        refusal = await judge_output(ex, "" if is_silent else as_text(output))
        if refusal:
            ex.stop(refusal)
        if self.author and not (ex.state.waiting or is_act or is_silent):
            text = as_text(output)  # if it is a child's answer, it keeps its sources
            self.last_word = Message("assistant", (Text(text, citations=ex.cited.get(text, ())),), self.author)
            ex.broadcast.show(self.last_word)
        return Finish(output)

    def inward(self, hook: Hook, values: Values) -> Values:
        return values

    async def enter(self, values: Values, layer: int = 0) -> RunResult[Any]:
        return await self._settled(super().enter(values, layer))

    async def innermost(self, values: Values) -> Finish:
        if self.act and self.function:
            await admit(self.ex, ("input",))
            self.author = self.act.plugin
            output = await resolved(self.function(self.ex.run_for(self.author)))
            return output if isinstance(output, Finish) else Finish(output)
        self.author = None
        finish, self.author = await loop(self.ex)
        return finish

    async def _settled(self, work: Awaitable[Finish | RunResult[Any]]) -> RunResult[Any]:
        try:
            given = await work
        except (Paused, Stopped, BaseExceptionGroup) as raised:
            signal = most_severe(raised)
            if isinstance(signal, Paused):
                return _result(self.ex, "paused")
            if isinstance(signal, Stopped):
                return _stopped(self.ex, self.ex.control.cause or StopCause(str(signal), "plugin"))
            raise signal from signal.__cause__
        if isinstance(given, Finish):
            return _result(self.ex, "completed", _output=given.output)
        return given


def _release_children(ex: Execution, result: RunResult[Any]) -> None:
    """No child outlives its parent. After a pause they run on until they finish or pause too."""
    if result.status in FINAL:
        for child in ex.children.values():
            child.cancel()
    elif result.status != "paused":
        ex.control.stop(StopCause("the parent failed", "shutdown"))


async def _end(ex: Execution, result: RunResult[Any] | None, last_word: Message | None) -> RunResult[Any]:
    """Record the attempt's end, and announce it."""
    if ex.control.cancelled and (result is None or result.status != "completed"):
        result = _result(ex, "cancelled")
    elif result is None:
        shutdown = ex.control.lineage[0].cause
        result = _stopped(
            ex, shutdown if shutdown and shutdown.kind == "shutdown" else StopCause("shutdown", "shutdown")
        )
    try:
        await _record_end(ex, result, last_word)
        result = (await stored_result(ex)).replace(exception=result.exception)
    except Exception as error:
        result = _failed(ex, error)
    if ex.parent:
        ex.broadcast.emit(ChildFinished(result))
    ex.writer.closed = True
    ex.broadcast.listeners.clear()
    with anyio.move_on_after(OBSERVERS_GRACE):
        await notify(ex.hooks("on_event"), {"event": Finished(result, **ex.broadcast.speaker)})
    return result


async def _record_end(ex: Execution, result: RunResult[Any], last_word: Message | None) -> None:
    run = ex.state.run
    draft = "" if run.reply else "".join(ex.broadcast.draft)  # text that was streamed, and is in no reply
    if result.status != "completed":
        last_word = None
    if result.status == "cancelled" and draft:
        last_word = Message("assistant", (Text(draft),), ex.blueprint.model or "", draft=True)
    elif not run.reply:
        ex.broadcast.discard_draft()
    if result.status in FINAL:
        for entry in closing_entries(ex.state, CANCELLED if result.status == "cancelled" else "the run had ended."):
            ex.writer.note(entry)
    if result.status != "cancelled":
        keep_raw_messages(ex)
    for child in run.children.values():
        control = ex.shared.controls.get(child.run_id)
        if result.status in FINAL or (control and control.cancelled):
            await abandon_child(ex, child.run_id, CANCELLED)
    await ex.writer.commit()
    if last_word:  # in one commit with the end, since no request may end on it
        ex.writer.note(e.MessageAdded(last_word))
    ended = e.RunEnded(result.status, result.stop_reason, result.error, result._output)
    if result.status == "stopped":  # a wrapper that made the result itself may have left these out
        ended = ended.replace(stopped_by=result.stopped_by or "kernel", stop_kind=result.stop_kind or "plugin")
    ex.writer.note(ended)
    await ex.writer.commit()
