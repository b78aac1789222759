"""An approver's changes to a call's arguments.

A correction is an approval with `arguments`. It is applied once: the call then passes `transform_call`, validation and
the gates again. It approves exactly the arguments that were shown, with its changes, and no others.
"""

from __future__ import annotations

import json
from dataclasses import field
from typing import Any

from seamline._engine.execution import Execution
from seamline._engine.questions import recorded_answer
from seamline._journal.state import RunState
from seamline._values.records import Record
from seamline._values.verdicts import Answer, Question

MAX_CORRECTIONS = 10  # of one call, so that an approver in code and a plugin cannot undo each other for ever


class Corrections(Record):
    """A call's corrections. `latest` is set if the last answer about the call is one, whether applied or not."""

    count: int = 0
    applied: dict[str, Any] = field(default_factory=dict)
    latest: tuple[Question, Answer] | None = None


async def corrections_of(ex: Execution, call_id: str) -> Corrections:
    run = ex.state.run
    count = 0
    latest = None
    for question in list(run.questions.values()):
        if question.subject == call_id and question.kind == "approval":
            answer = await recorded_answer(ex, question)
            if answer is not None and answer.arguments:
                count += 1
                latest = question, answer
            elif answer is not None:
                latest = None
    return Corrections(count, applied_changes(run, call_id), latest)


def applied_changes(run: RunState, call_id: str) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for question_id in run.corrected.get(call_id, ()):
        changes.update(run.answers[question_id].arguments or {})
    return changes


def approved_arguments(question: Question, answer: Answer) -> dict[str, Any]:
    return {**(question.arguments or {}), **(answer.arguments or {})}


def notice(run: RunState, call_id: str, tool: str) -> str:
    """What the model is told, since its own message keeps the arguments that it wrote."""
    final = run.changed_arguments[call_id]
    changes = {name: final.get(name) for name in applied_changes(run, call_id)}
    return f"[The approver changed the arguments of this call of {tool}: {json.dumps(changes, ensure_ascii=False)}]"
