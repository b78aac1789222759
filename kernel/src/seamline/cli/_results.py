"""Saying how a run ended, to a person or as JSON."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from seamline._values.errors import ConfigError
from seamline.cli._output import print_json, say, write

if TYPE_CHECKING:
    from seamline import Citation, Question, RunResult, events

EXIT_STATUS = {"completed": 0, "failed": 1, "paused": 3, "stopped": 4, "cancelled": 130}
WRONG_USAGE = 2
_QUESTION_FIELDS = (
    "id", "tool", "arguments", "reason", "kind", "about", "detail", "offer", "choices", "asked_by", "expires_at",
    "path",
)  # fmt: skip


def question_text(question: Question) -> str:
    """A question with its exact arguments: nothing is shortened, and invisible characters are spelt out.

    Only an argument that is both its default and empty is left out.
    """
    heading = f"Question {question.id}"
    if question.path:
        heading += f" from {' > '.join(question.path)}"
    # Further lines get a margin, so that they cannot pass for ours.
    reason = question.reason.replace("\n", "\n  | ")
    lines = [f"{heading}: {reason}"]
    if question.tool:
        lines.append(f"  tool: {question.tool}")
        for name, value in (question.arguments or {}).items():
            if name in question.defaults and not value:
                continue
            bare_name = _exact(name)[1:-1]
            lines.append(f"    {bare_name} = {_exact(value)}")
    lines += [f"  | {line}" for line in question.detail.splitlines()]
    lines += [f"  {number}. {_exact(choice)}" for number, choice in enumerate(question.choices, 1)]
    return "\n".join(lines)


def source_lines(citations: Iterable[Citation]) -> list[str]:
    """A numbered line for each source. Its address is whole, so that a terminal makes a link of it."""
    titles = {(each.url or each.title or "an attached file"): each.title for each in citations}
    lines = []
    for number, (place, title) in enumerate(titles.items(), 1):
        label = "" if title == place else title[:200]
        lines.append(" ".join(f"[{number}] {label} {place}".split()))
    return lines


def _exact(value: Any) -> str:
    """JSON in which only the characters that cannot be seen are escaped."""
    characters = []
    for character in json.dumps(value, ensure_ascii=False):
        if not character.isprintable():
            character = json.dumps(character)[1:-1]
        characters.append(character)
    return "".join(characters)


def failure_json(status: str, error: str) -> dict[str, Any]:
    """The keys of `result_json`, for a command that failed before it had a run."""
    return {
        "status": status,
        **dict.fromkeys(["stop_reason", "stop_kind", "stopped_by", "output", "run_id", "session_id"]),
        "error": error,
        "usage": {"input_tokens": 0, "output_tokens": 0},
        "questions": [],
    }


def result_json(result: RunResult[Any]) -> dict[str, Any]:
    """A result as the JSON object that `kernel run --json` prints."""
    from seamline._values.json_values import plain_or_noted

    usage = dict(vars(result.usage))
    del usage["priced_part_usd"]  # it would be taken for the total
    data = {
        "status": result.status,
        "stop_reason": result.stop_reason,
        "stop_kind": result.stop_kind,
        "stopped_by": result.stopped_by,
        "output": result.output if result.status == "completed" else None,
        "run_id": result.run_id,
        "session_id": result.session_id or None,
        "error": result.error,
        "usage": usage,
        "questions": [{name: getattr(question, name) for name in _QUESTION_FIELDS} for question in result.questions],
    }
    citations = result.messages[-1].citations if result.status == "completed" and result.messages else ()
    if citations:
        data["citations"] = [dict(vars(citation)) for citation in citations]
    if result.details:
        data["details"] = result.details
    return dict(plain_or_noted(data))


def event_json(event: events.Event) -> dict[str, Any]:
    """An event as the JSON object that `kernel run --events` prints: its `type` and its fields."""
    from seamline._values.json_values import plain_or_noted
    from seamline._values.records import Record
    from seamline._values.result import RunResult

    def data_of(value: Any) -> Any:
        if isinstance(value, RunResult):
            return result_json(value)
        if isinstance(value, Record):
            fields = {name: item for name, item in vars(value).items() if name != "opaque"}  # which is a provider's own
            return {"type": value.type, **{name: data_of(item) for name, item in fields.items()}}
        if isinstance(value, tuple):
            return [data_of(item) for item in value]
        return plain_or_noted(value)

    return dict(data_of(event))


def report(result: RunResult[Any], *, as_json: bool, flags: str | None = "", streamed: str | None = "") -> int:
    """Say how a run ended, and give the exit status.

    `flags` go into the commands that go on with the run; None means that nothing can, since its journal was in memory.
    `streamed` is the reply that the user has seen already, which is not printed again. With None, no answer is.
    """
    from seamline._values.json_values import as_text

    if as_json:
        print_json(result_json(result))
    elif result.status == "completed":
        answer = as_text(result.output)
        if streamed not in (None, answer):
            write(answer.removesuffix("\n"))

    if result.status == "paused":
        _report_pause(result, flags)
    elif result.status == "stopped":
        say(f"Stopped: {result.stop_reason}")
        _advise_resuming(result, flags)
    elif result.status == "failed":
        say(f"Error: {result.error}")
        _advise_resuming(result, flags)
    elif result.status == "cancelled":
        say("Cancelled.")

    if isinstance(result.exception, ConfigError):
        return WRONG_USAGE
    return EXIT_STATUS[result.status]


def _report_pause(result: RunResult[Any], flags: str | None) -> None:
    for question in result.questions:
        say(question_text(question))
        if flags is None:
            continue
        # The question is always named, so that repeating the command never answers a later one.
        own_flags = f" --question {question.id}{flags}"
        if question.kind == "approval":
            say(f"To continue: {_command('approve', result.run_id, own_flags)}")
        elif question.kind == "result":
            say(f"To continue: {_command('answer', result.run_id, f' --result JSON{own_flags}')}")
        elif question.choices:
            say(f"To continue, with a choice's text: {_command('answer', result.run_id, own_flags, ' CHOICE')}")
        else:
            say(f"To continue: {_command('answer', result.run_id, own_flags, ' TEXT')}")
        say(f"To refuse: {_command('deny', result.run_id, own_flags)}")
    if flags is None:
        say("Paused, but the run was kept only in memory. Run on a terminal, or add -p sqlite to answer later.")
    elif not result.questions:
        say(f"Paused, with every question answered. To continue: {_command('resume', result.run_id, flags)}")


def _advise_resuming(result: RunResult[Any], flags: str | None) -> None:
    if flags is None:
        return
    requests = result.usage.requests
    if result.stop_kind == "plugin":
        say(f"When the cause is dealt with: {_command('resume', result.run_id, flags)}")
    elif result.stop_kind == "max_turns" and requests:
        # Each turn takes a request, so this is at least twice the limit that was reached.
        say(f"To continue: {_command('resume', result.run_id, f' --max-turns {2 * requests}{flags}')}")
    elif result.stop_kind == "shutdown" or requests:  # any other run that got no reply is better started anew
        say(f"To continue: {_command('resume', result.run_id, flags)}")


def _command(verb: str, run_id: str, flags: str, more_arguments: str = "") -> str:
    arguments = shlex.quote(run_id) + more_arguments
    if run_id.startswith("-"):  # it would be taken for a flag
        return f"kernel {verb}{flags} -- {arguments}"
    return f"kernel {verb} {arguments}{flags}"
