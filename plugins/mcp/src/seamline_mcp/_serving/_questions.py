"""A run's questions as the protocol's requests for input, and their answers."""

from __future__ import annotations

import json
import shlex
from typing import Any

import mcp_types as types

from seamline import Answer, Question, RunResult
from seamline.cli import printable, question_text

CLIENT = "mcp client"
MAX_ANSWER_CHARS = 100_000
# For each kind of question: its form's one field, and the command that answers it from outside.
_KINDS: dict[str, tuple[str, dict[str, Any], str]] = {
    "approval": ("approve", {"type": "boolean", "title": "Approve"}, "approve {run}"),
    "input": ("answer", {"type": "string", "title": "Answer"}, "answer {run} TEXT"),
    "result": ("result", {"type": "string", "title": "The tool's result, as JSON"}, "answer {run} --result JSON"),
}


def form(question: Question) -> types.ElicitRequestFormParams:
    name, field, _ = _KINDS[question.kind]
    if question.choices:
        field = {**field, "enum": list(question.choices)}
    schema = {"type": "object", "properties": {name: field}, "required": [name]}
    return types.ElicitRequestFormParams(message=printable(question_text(question)), requested_schema=schema)


def answer(question: Question, reply: object) -> Answer | None:
    """Only an explicit true approves. A form that was dismissed or filled in wrongly leaves the question open."""
    if not isinstance(reply, types.ElicitResult) or reply.action == "cancel":
        return None
    if reply.action == "decline":
        return Answer(False, by=CLIENT)
    value = (reply.content or {}).get(_KINDS[question.kind][0])
    if question.kind == "approval":
        return Answer(value, by=CLIENT) if isinstance(value, bool) else None
    if not isinstance(value, str) or len(value) > MAX_ANSWER_CHARS:
        return None
    if question.kind == "result":
        return Answer(result=_json_or_text(value), by=CLIENT)
    return Answer(value, by=CLIENT) if value in (question.choices or [value]) else None


def _json_or_text(text: str) -> Any:
    """A person leaves the quotes off a text. Whether it fits the tool is checked next, and asked again if not."""
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text


def how_to_answer(result: RunResult[Any], flags: str | None) -> str:
    """`flags` find the journal from another process. None means that it is only in memory."""
    lines = ["The call is waiting for a person."]
    for question in result.questions:
        lines.append(printable(question_text(question)))
        if flags is not None:
            run, rest = shlex.quote(result.run_id), f"--question {question.id}{flags}"
            accept = _KINDS[question.kind][2].format(run=run)
            lines += [f"To continue, the user runs: kernel {accept} {rest}", f"To refuse: kernel deny {run} {rest}"]
    if flags is None:
        lines.append(
            "Nobody can answer from outside, since the server's journal is only in memory. "
            "Use a client that supports elicitation, or start the server with -p sqlite."
        )
    else:
        lines.append("Then repeat this call with the same arguments to get its result. It does not run twice.")
    return "\n".join(lines)
