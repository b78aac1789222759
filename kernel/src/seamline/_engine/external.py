"""Tools that do not run here: those that a browser or a webhook finishes, and those that a provider hosts."""

from __future__ import annotations

import json
import time

from seamline import entries as e
from seamline._engine.blueprint import BaseTool
from seamline._engine.execution import Execution
from seamline._engine.gates import Subject, judge
from seamline._engine.questions import ask, id_of
from seamline._engine.steps import lock
from seamline._journal.stored_runs import result_digest
from seamline._values.errors import ToolError
from seamline._values.messages import Call, Outcome, ToolResult, failure
from seamline._values.models import Request, ToolCall, ToolSpec
from seamline._values.records import digest
from seamline._values.verdicts import Question

MAX_RESULTS = 10  # that do not fit, for one call


def was_handed_out(ex: Execution, call: ToolCall) -> bool:
    """Whether the result of this very call has been asked for."""
    asked = [question for question in ex.state.run.questions.values() if question.kind == "result"]
    return any(question.subject == call.id and question.binding == digest(call.arguments, 0) for question in asked)


async def external_result(ex: Execution, call: ToolCall, tool: BaseTool) -> ToolResult | None:
    """Ask for the result of a call that has passed the gates. One that does not fit is asked for again.

    A replay gets None, and takes the result from its recording as for any other tool.
    """
    await ex.checkpoint()
    if ex.state.run.phase_of(call.id) is None:
        # Once the question is out, the call may have effects, and must never be reported as "not run".
        ex.writer.note(e.StepStarted(call.id))
        ex.writer.note(e.StepSuspended(call.id))
    reason = f"{call.name} is waiting for its result"
    for attempt in range(MAX_RESULTS):
        question = Question(
            id="",
            kind="result",
            reason=reason,
            tool=call.name,
            arguments=call.arguments,
            asked_by=(call.tool.plugin,),
            expires_at=tool.timeout and time.time() + tool.timeout,
            subject=call.id,
            binding=digest(call.arguments, attempt),
            about="call",
            call_id=call.id,
        )
        answer = await ask(ex, question, ex.depth)
        if not answer:
            outcome: Outcome = "timeout" if answer.by == "expiry" else "error"
            return failure(outcome, f"No result came, and it may have had effects. {answer.reason}".strip())
        given = ex.shared.session.inbox.texts.get(id_of(ex, question))
        if given is None:  # the session has moved here without its inbox
            continue
        try:
            return ex.shared.source.external_result(tool, json.loads(given.text))
        except ToolError as error:
            reason = str(error)
    return failure("error", reason)


def note_unchanged_result(ex: Execution, call_id: str) -> None:
    """The wrappers hid nothing in the result. So its digest may stay, to tell a repeated delivery from a rival."""
    question = [question for question in ex.state.run.questions.values() if question.subject == call_id][-1]
    given = ex.shared.session.inbox.texts.get(question.id)
    if given:  # else it was refused, or never came
        ex.writer.note(e.StepFinished(question.id, result_digest(json.loads(given.text))))


async def with_allowed_hosted_tools(ex: Execution, request: Request) -> Request:
    """The request, less the hosted tools that the gates refuse. Each is judged once in an attempt, for all its uses."""
    async with lock(ex, "hosted tools"):
        for name in request.settings.hosted_tools:
            if name not in ex.hosted_tools:
                spec = ToolSpec(name, "The model's provider runs it.", {}, effects=("network",), plugin="agent")
                call = ToolCall(f"hosted/{name}", name, {}, spec)
                subject = Subject(call.id, "call", {"call": call}, name, nested_call=Call(name, {}, call.id))
                ex.hosted_tools[name] = await judge(ex, ex.hooks("before_tool_call"), subject) is None
    allowed = [name for name in request.settings.hosted_tools if ex.hosted_tools[name]]
    return request.replace(settings=request.settings.replace(hosted_tools=allowed))
