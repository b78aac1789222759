"""What a call must pass before it runs: `transform_call`, validation, the gates and any approval."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from seamline import entries as e
from seamline._engine import steps
from seamline._engine.blueprint import BaseTool
from seamline._engine.corrections import MAX_CORRECTIONS, Corrections, approved_arguments, corrections_of
from seamline._engine.execution import Execution, Offer
from seamline._engine.external import external_result, was_handed_out
from seamline._engine.gates import Subject, judge
from seamline._engine.invocation import Invocation
from seamline._journal.state import INTERRUPTED, RunState
from seamline._seams.dispatch import Hook, log
from seamline._seams.markers import HookInfo
from seamline._values.errors import JournalError, ToolError, explain, suggest
from seamline._values.json_values import plain
from seamline._values.messages import Call, Outcome, ToolResult, failure
from seamline._values.models import ToolCall
from seamline._values.secrets import Mask, mask_json
from seamline._values.verdicts import Ask

_OWN_GATE = HookInfo("before_tool_call", "needs_approval", ("run", "call"))
Versions = list[tuple[str, dict[str, Any]]]  # each plugin that changed the arguments, with its version of them


async def clear(ex: Execution, written: Call, offer: Offer | None, mask: Mask) -> Invocation | ToolResult:
    """The call, ready to run, or the result that it gets instead."""
    if ex.state.run.phase_of(written.id) == "started" and (offer is None or offer[1].replay == "never"):
        return failure("interrupted", INTERRUPTED)
    corrections = await corrections_of(ex, written.id)
    while corrections.count <= MAX_CORRECTIONS:
        cleared = await _pass_gates(ex, written, offer, mask, corrections)
        if isinstance(cleared, ToolResult):
            return cleared
        known = corrections.count
        corrections = await corrections_of(ex, written.id)
        if corrections.count > known:  # the approval that let it pass was for other arguments
            continue
        if cleared.call.tool.external:
            cleared.given = await external_result(ex, cleared.call, cleared.tool)
        elif not await steps.may_start(ex, written.id, cleared.call.tool.replay, cleared.call):
            return failure("interrupted", INTERRUPTED)
        return cleared
    return failure("denied", f"The approver changed the arguments {corrections.count} times, and none were accepted.")


async def _pass_gates(
    ex: Execution, written: Call, offer: Offer | None, mask: Mask, corrections: Corrections
) -> Invocation | ToolResult:
    run = ex.state.run
    phase = run.phase_of(written.id)
    try:
        changed = await _transformed(ex, written, mask, corrections.applied)
    except JournalError:
        raise
    except Exception as error:  # the model's arguments may be the cause, and would be again on every resume
        log.warning("A call of '%s' was not run: %s", written.name, explain(error), exc_info=True)
        return failure("interrupted" if phase else "not_run", f"A plugin failed on this call: {mask(explain(error))}")
    if changed.error:
        reply_was_whole = run.reply is None or run.reply.finish == "stop"
        return failure("invalid" if reply_was_whole else "not_run", changed.error)
    if offer is None:
        return failure("invalid", f"There is no tool '{written.name[:200]}'. {suggest(written.name, ex.offers or ())}")
    tool, spec = offer

    shown_before = [question.arguments for question in run.questions.values() if question.subject == written.id]
    validate = partial(tool.validate, shown=shown_before[-1] if shown_before else None)
    arguments, doubt = await _corrected(ex, written, changed, mask, corrections, validate)
    try:
        values, shown = validate(arguments)
    except ToolError as error:
        return failure("invalid", str(error))
    if corrections.latest and not doubt and shown != approved_arguments(*corrections.latest):
        doubt = "A plugin or the tool's own checks changed the arguments that you gave"

    call = ToolCall(written.id, written.name, shown, spec)
    is_nested = call.id not in ex.state.call_ids
    announced = mask_json(shown, mask) if is_nested else shown
    invocation = Invocation(ex, call, tool, arguments, values, announced)
    if spec.external and was_handed_out(ex, call):  # a gate can no longer stop it, and could only lose its result
        return invocation
    hooks = list(ex.hooks("before_tool_call"))
    if spec.needs_approval:
        own_run = ex.run_for(spec.plugin, call_id=call.id)
        hooks.append(Hook("needs_approval", _OWN_GATE, partial(_ask_if_wanted, tool, values), own_run, ex.depth))
    if doubt:  # nobody has approved these arguments, though the gates may be content with them
        hooks.append(Hook("kernel", _OWN_GATE, lambda run, call: Ask(doubt), ex.run_for("kernel"), 0))
    subject = Subject(call.id, "call", {"call": call}, (call.name, arguments), batch=tool.batch)
    if corrections.count:  # so that it is a new question, even if the arguments are back at what they were
        subject = subject.replace(content=(call.name, arguments, corrections.count))
    if is_nested:
        subject = subject.replace(nested_call=written.replace(arguments=mask_json(written.arguments, mask)))
    refusal = await judge(ex, hooks, subject)
    if refusal and phase:
        outcome: Outcome = "interrupted" if phase == "started" else "denied"
        return failure(outcome, f"{refusal.text}\nAn earlier attempt may have had effects.")
    if refusal:
        return failure("denied", refusal.text)
    return invocation


async def _transformed(ex: Execution, call: Call, mask: Mask, corrected: Mapping[str, Any]) -> Call:
    """The call after the `transform_call` hooks. One that has been past them before gets the record instead."""
    run = ex.state.run
    if _has_usable_record(run, call):
        arguments = run.changed_arguments.get(call.id)
        return call if arguments is None else call.replace(arguments=arguments, error=None)
    if call.error and call.unparsed is None:
        return call
    if corrected:
        call = call.replace(arguments={**call.arguments, **corrected})
    call, versions = await _call_hooks(ex, call)
    if not versions and call.id in run.changed_arguments:
        versions.append(("kernel", call.arguments))  # the old change is void
    _record(ex, call.id, versions, mask)  # only now, so that a hook which pauses is not skipped on resume
    return call


async def _corrected(
    ex: Execution, written: Call, call: Call, mask: Mask, corrections: Corrections, validate: Callable[..., Any]
) -> tuple[dict[str, Any], str]:
    """The call's arguments with a new correction applied. If it cannot be, they stay, and the text says why."""
    run = ex.state.run
    if corrections.latest is None or corrections.latest[0].id in run.corrected.get(call.id, ()):
        return call.arguments, ""
    if run.phase_of(call.id):
        return call.arguments, "The call has begun, so its arguments can no longer be changed"
    question, answer = corrections.latest
    # It starts from what the model wrote, so that no hook's change is made twice.
    start = call if written.error else written
    proposed = start.replace(arguments={**start.arguments, **corrections.applied, **(answer.arguments or {})})
    try:
        changed, versions = await _call_hooks(ex, proposed)
        validate(changed.arguments)
    except JournalError:
        raise
    except Exception as error:
        return call.arguments, f"Your arguments were not used. {mask(explain(error))}"
    _record(ex, call.id, [(answer.by, proposed.arguments)], mask, question.id)
    _record(ex, call.id, versions, mask)
    return changed.arguments, ""


async def _call_hooks(ex: Execution, call: Call) -> tuple[Call, Versions]:
    versions: Versions = []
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
    return call, versions


def _record(ex: Execution, call_id: str, versions: Versions, mask: Mask, question_id: str = "") -> None:
    for author, arguments in versions:
        stored = mask_json(arguments, mask)
        ex.writer.note(e.CallChanged(call_id, author, stored, masked=stored != arguments, question_id=question_id))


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
