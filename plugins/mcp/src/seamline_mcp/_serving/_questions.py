"""A run's questions as the protocol's requests for input, and their answers."""

from __future__ import annotations

import shlex
from typing import Any

import mcp_types as types

from seamline import Answer, Question, RunResult
from seamline.cli import printable, question_text

CLIENT = "mcp client"


def form(question: Question) -> types.ElicitRequestFormParams:
    field = (
        {"approve": {"type": "boolean", "title": "Approve"}}
        if question.kind == "approval"
        else {"answer": {"type": "string", "title": "Answer"}}
    )
    schema = {"type": "object", "properties": field, "required": list(field)}
    return types.ElicitRequestFormParams(message=printable(question_text(question)), requested_schema=schema)


def answer(question: Question, reply: object) -> Answer | None:
    """Only an explicit true approves. A form that was dismissed or filled in wrongly leaves the question open."""
    if not isinstance(reply, types.ElicitResult) or reply.action == "cancel":
        return None
    if reply.action == "decline":
        return Answer(False, by=CLIENT)
    value = (reply.content or {}).get("approve" if question.kind == "approval" else "answer")
    if isinstance(value, bool | str) and isinstance(value, bool) == (question.kind == "approval"):
        return Answer(value, by=CLIENT)
    return None


def how_to_answer(result: RunResult[Any], flags: str | None) -> str:
    """`flags` find the journal from another process. None means that it is only in memory."""
    lines = ["The call is waiting for a person."]
    for question in result.questions:
        lines.append(printable(question_text(question)))
        if flags is not None:
            run, rest = shlex.quote(result.run_id), f"--question {question.id}{flags}"
            accept = f"approve {run}" if question.kind == "approval" else f"answer {run} TEXT"
            lines += [f"To go on, the user runs: kernel {accept} {rest}", f"To refuse: kernel deny {run} {rest}"]
    if flags is None:
        lines.append(
            "Nobody can answer from outside, since the server's journal is only in memory. "
            "Use a client that supports elicitation, or start the server with -p sqlite."
        )
    else:
        lines.append("Then repeat this call with the same arguments to get its result. It does not run twice.")
    return "\n".join(lines)
