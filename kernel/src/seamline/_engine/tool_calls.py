"""A call's way to its tool: transform, validate, gate, and then run and commit the result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from seamline import entries as e
from seamline._engine import steps
from seamline._engine.blueprint import BaseTool
from seamline._engine.execution import Execution, Offer
from seamline._engine.gates import Subject, judge
from seamline._engine.guardrails import release_progress
from seamline._engine.invocation import Invocation
from seamline._engine.preparation import collect_tools
from seamline._journal.state import INTERRUPTED, RunState
from seamline._seams.dispatch import Hook, log
from seamline._seams.markers import HookInfo
from seamline._seams.tasks import gather
from seamline._values.errors import JournalError, Paused, ToolError, explain, suggest
from seamline._values.json_values import plain
from seamline._values.messages import Call, Message, Outcome, ToolResult, failure
from seamline._values.models import ToolCall
from seamline._values.secrets import Mask, mask_json
from seamline._values.verdicts import Ask
from seamline.events import ToolFinished

_OWN_GATE = HookInfo("before_tool_call", "needs_approval", ("run", "call"))
Offered = tuple[Call, Offer | None]


async def run_turns_calls(ex: Execution) -> None:
    """Give each call of the open turn its result."""
    offers = await collect_tools(ex)
    await _run_calls(ex, [(call, offers.get(call.name)) for call in ex.state.unanswered()])


async def run_nested_calls(ex: Execution, calls: Sequence[Offered], mask: Mask) -> list[ToolResult]:
    """The results of a plugin's calls. Each call's id is a step's key, and its result is that step's value.

    The gates and the tool get the true arguments. The journal and the events get them through the caller's `mask`.
    """
    run = ex.state.run
    async with AsyncExitStack() as locks:
        for key in sorted(call.id for call, _ in calls):
            await locks.enter_async_context(steps.lock(ex, key))
        for call, _ in calls:
            steps.check_reuse(ex, call.id, call, is_taken=run.phase_of(call.id) == "finished")
        await _run_calls(ex, [(call, offer) for call, offer in calls if run.phase_of(call.id) != "finished"], mask)
    return [ToolResult.from_json(run.steps[call.id].value) for call, _ in calls]


async def _run_calls(ex: Execution, calls: Sequence[Offered], mask: Mask = str) -> None:
    """Those that may run do so, even if others must wait for an answer."""
    for batch in _batches(calls):
        cleared = []
        must_wait = False
        for call, offer in batch:
            try:
                outcome = await _clear(ex, call, offer, mask)
            except Paused:
                must_wait = True
                continue
            if isinstance(outcome, ToolResult):
                await _finish(ex, call, outcome)
            else:
                cleared.append(partial(_run_and_finish, ex, outcome))
        if cleared:
            await gather(cleared, ex.blueprint.max_parallel_calls)
        if must_wait:
            raise Paused


def _batches(calls: Sequence[Offered]) -> Iterator[list[Offered]]:
    """A batch is gated only when the one before it is done, so that gates judge the world as the call will find it."""
    batch: list[Offered] = []
    for call, offer in calls:
        if offer and not offer[0].parallel:
            yield batch
            yield [(call, offer)]
            batch = []
        else:
            batch.append((call, offer))
    yield batch


async def _run_and_finish(ex: Execution, invocation: Invocation) -> None:
    with invocation.as_effect():
        result = await invocation.run()
        await _finish(ex, invocation.call, result, invocation.author, invocation.based_on)


async def _finish(
    ex: Execution, call: Call | ToolCall, result: ToolResult, author: str = "kernel", based_on: str = ""
) -> None:
    """Commit a result: as a message for the model's call, and as a step's value for a nested one."""
    result = result.replace(call_id=call.id, name=call.name)
    if call.id in ex.state.call_ids:
        ex.writer.note(e.MessageAdded(Message("tool", (result,), author, based_on=based_on)))
    else:
        ex.writer.note(e.StepFinished(call.id, result.to_json()))
    await ex.writer.commit()
    try:
        await release_progress(ex)
    finally:
        ex.broadcast.emit(ToolFinished(result))


async def _clear(ex: Execution, written: Call, offer: Offer | None, mask: Mask) -> Invocation | ToolResult:
    """The call, ready to run, or the result that it gets instead."""
    run = ex.state.run
    phase = run.phase_of(written.id)
    if phase == "started" and (offer is None or offer[1].replay == "never"):
        return failure("interrupted", INTERRUPTED)
    try:
        changed = await _transformed(ex, written, mask)
    except JournalError:
        raise
    except Exception as error:  # the model's arguments may be the cause, and would be again on every resume
        log.warning("A call of '%s' was not run: %s", written.name, explain(error), exc_info=True)
        return failure("interrupted" if phase else "not_run", f"A plugin failed on this call: {mask(explain(error))}")
    arguments = changed.arguments
    if changed.error:
        reply_was_whole = run.reply is None or run.reply.finish == "stop"
        return failure("invalid" if reply_was_whole else "not_run", changed.error)
    if offer is None:
        return failure("invalid", f"There is no tool '{written.name[:200]}'. {suggest(written.name, ex.offers or ())}")
    tool, spec = offer

    shown_before = [question.arguments for question in run.questions.values() if question.subject == written.id]
    try:
        values, shown = tool.validate(arguments, *shown_before[-1:])
    except ToolError as error:
        return failure("invalid", str(error))

    call = ToolCall(written.id, written.name, shown, spec)
    hooks = ex.hooks("before_tool_call")
    if spec.needs_approval:
        own_gate = partial(_ask_if_wanted, tool, values)
        hooks = [
            *hooks,
            Hook("needs_approval", _OWN_GATE, own_gate, ex.run_for(spec.plugin, call_id=call.id), ex.depth),
        ]
    nested = None
    announced = shown
    if call.id not in ex.state.call_ids:
        nested = written.replace(arguments=mask_json(written.arguments, mask))
        announced = mask_json(shown, mask)
    subject = Subject(call.id, "call", {"call": call}, (call.name, arguments), nested_call=nested)
    refusal = await judge(ex, hooks, subject)
    if refusal and phase:
        outcome: Outcome = "interrupted" if phase == "started" else "denied"
        return failure(outcome, f"{refusal.text}\nAn earlier attempt may have had effects.")
    if refusal:
        return failure("denied", refusal.text)
    if not await steps.may_start(ex, call.id, spec.replay, call):
        return failure("interrupted", INTERRUPTED)
    return Invocation(ex, call, tool, arguments, values, announced)


async def _transformed(ex: Execution, call: Call, mask: Mask) -> Call:
    """The call after the `transform_call` hooks. One that has been past them before gets the record instead."""
    run = ex.state.run
    if _has_usable_record(run, call):
        arguments = run.changed_arguments.get(call.id)
        return call if arguments is None else call.replace(arguments=arguments, error=None)
    if call.error and call.unparsed is None:
        return call
    versions = []
    for hook in ex.hooks("transform_call"):
        given = await hook.call({"call": call}, (Mapping, Call))
        # Only a whole call repairs a broken one. A hook that just adds an argument must not make it run.
        if isinstance(given, Call):
            given = None if given.error else given.arguments
        elif call.error:
            given = None
        if given is not None and (call.error or given != call.arguments):
            call = call.replace(arguments=plain(dict(given)), error=None, unparsed=None)
            versions.append((hook.plugin, call.arguments))
    if not versions and call.id in run.changed_arguments:
        versions.append(("kernel", call.arguments))  # the old change is void
    for plugin, arguments in versions:  # only now, so that a hook which pauses is not skipped on resume
        stored = mask_json(arguments, mask)
        ex.writer.note(e.CallChanged(call.id, plugin, stored, masked=stored != arguments))
    return call


def _has_usable_record(run: RunState, call: Call) -> bool:
    """A nested call may come again with other arguments, or have only masked ones in its record."""
    judged = run.judged.get(call.id)
    if call.id in run.masked_changes or (judged and judged.call and judged.call != call):
        return False
    return bool(judged) or call.id in run.changed_arguments or call.id in run.steps


async def _ask_if_wanted(tool: BaseTool, values: Mapping[str, Any], run: Any, call: ToolCall) -> Ask | None:
    if await tool.wants_approval(values, run, call):
        return Ask(f"{call.name} needs approval")
    return None
