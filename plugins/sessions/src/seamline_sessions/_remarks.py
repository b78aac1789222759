"""What a conversation's messages do not show: plugins' changes, people's answers, and the acts in between."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from seamline_sessions._calls import StoredCall, StoredQuestion
from seamline_sessions._stored import Line
from seamline_sessions._whole import StoredSession


@dataclass(frozen=True)
class Remark:
    """`message` is the number of the message that it is about, or else that it follows.

    For "call_corrected", `plugin` is the approver.
    """

    message: int
    kind: Literal["input_changed", "call_changed", "call_repaired", "call_corrected", "question", "act"]
    text: str
    plugin: str | None = None
    call_id: str | None = None
    arguments: dict[str, Any] | None = None
    run_id: str | None = None


Section = tuple[Line | None, list[Remark]]
"""A line with the remarks about it, or one remark that is about no line."""


def sections(stored: StoredSession) -> list[Section]:
    found: list[Section] = []
    number = 0
    for run in stored.runs:
        if run.run_id and run.started.is_act:
            text = f"Run {run.run_id} did this outside the conversation: {run.started.title}"
            found.append((None, [Remark(number, "act", text, run_id=run.run_id)]))
        shown: set[str] = set()  # question ids
        for line in run.lines(after=number):
            number = line.number
            found.append((line, list(_about(line))))
            shown.update(asked.question.id for asked in line.questions)
        for member in run.family():
            found += [(None, [_question(number, each)]) for key, each in member.questions.items() if key not in shown]
    return found


def _about(line: Line) -> Iterator[Remark]:
    for plugin in line.changed_by:
        yield Remark(line.number, "input_changed", f"{plugin} changed this message.", plugin)
    for stored in line.calls:
        yield from _changes(line.number, stored)
        yield from (_question(line.number, asked) for asked in stored.questions)


def _changes(number: int, stored: StoredCall) -> Iterator[Remark]:
    call = stored.call
    for change in stored.changes:
        told = f"the arguments of {call.name}, to {json.dumps(change.arguments, ensure_ascii=False)}"
        details = (change.plugin, call.id, change.arguments)
        if change.question_id:
            yield Remark(number, "call_corrected", f"{change.plugin}, approving, changed {told}", *details)
        elif call.error and change is stored.changes[0]:
            yield Remark(number, "call_repaired", f"{change.plugin} repaired {told}", *details)
        else:
            yield Remark(number, "call_changed", f"{change.plugin} changed {told}", *details)


def _question(number: int, asked: StoredQuestion) -> Remark:
    question, answer = asked.question, asked.answer
    if answer is None:
        outcome = "Not answered."
    elif isinstance(answer.value, str):
        outcome = f"Answered by {answer.by}: {answer.value}"
    else:
        verb = "Denied" if not answer else "Approved" if question.kind == "approval" else "Answered"
        outcome = f"{verb} by {answer.by}" + (f": {answer.reason}" if answer.reason else ".")
    text = f"{question.reason}\n{outcome}"
    return Remark(number, "question", text, call_id=question.call_id, run_id=question.run_id)
