"""Writing to the terminal: the answer to standard output, and all else to standard error."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from seamline import Question, RunResult

EXIT_STATUS = {"completed": 0, "failed": 1, "paused": 3, "stopped": 4, "cancelled": 130}
_kept: list[TextIO] = []
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """The text with control characters spelt out, so that a terminal shows them and does not obey them."""
    return re.sub(_CONTROL, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def _put(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(printable(text).encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def write(text: str, end: str = "\n") -> None:
    """Print to standard output, safely."""
    _put(_kept[0] if _kept else sys.stdout, text + end)


@contextmanager
def output_kept() -> Iterator[None]:
    """Meanwhile only `write` reaches standard output. What tools and plugins print goes to standard error."""
    _kept.append(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _kept.pop()


def say(text: str, end: str = "\n") -> None:
    """Print to standard error, safely."""
    _put(sys.stderr, text + end)


def print_json(data: dict[str, Any]) -> None:
    write(json.dumps(data))


def question_text(question: Question) -> str:
    """A question with its exact arguments: nothing is shortened, and invisible characters are spelt out."""

    def exact(value: Any) -> str:
        return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in json.dumps(value, ensure_ascii=False))

    who = f" from {' > '.join(question.path)}" if question.path else ""
    lines = [f"Question {question.id}{who}: " + question.reason.replace("\n", "\n  | ")]
    if question.tool:
        lines += [f"  tool: {question.tool}"]
        lines += [f"    {exact(name)[1:-1]} = {exact(value)}" for name, value in (question.arguments or {}).items()]
    return "\n".join(lines + [f"  | {line}" for line in question.detail.splitlines()])


def failure_json(status: str, error: str) -> dict[str, Any]:
    empty = dict.fromkeys(("stop_reason", "output", "run_id", "session_id"))
    return {
        "status": status,
        **empty,
        "error": error,
        "usage": {"input_tokens": 0, "output_tokens": 0},
        "questions": [],
    }


def result_json(result: RunResult[Any]) -> dict[str, Any]:
    """What `kernel run --json` prints."""
    from seamline._values.json_values import plain

    shown = ("id", "tool", "arguments", "reason", "kind", "detail", "offer", "asked_by", "expires_at", "path")
    return {
        "status": result.status,
        "stop_reason": result.stop_reason,
        "output": plain(result.output) if result.status == "completed" else None,
        "run_id": result.run_id,
        "session_id": result.session_id or None,
        "error": result.error,
        "usage": vars(result.usage),
        "questions": [{name: getattr(question, name) for name in shown} for question in result.questions],
        **({"details": result.details} if result.details else {}),
    }


def report(result: RunResult[Any], *, as_json: bool, flags: str | None = "", streamed: str = "") -> int:
    """Say how a run ended, and give the exit status.

    `flags` go into the commands that go on with the run; None means that nothing can, since its journal was in memory.
    """
    import shlex

    from seamline._values.errors import ConfigError
    from seamline._values.json_values import as_text

    def command(verb: str, more: str = "", text: str = "") -> str:
        run = shlex.quote(result.run_id) + text
        return (
            f"kernel {verb}{more}{flags} -- {run}" if result.run_id[:1] == "-" else f"kernel {verb} {run}{more}{flags}"
        )

    if as_json:
        print_json(result_json(result))
    elif result.status == "completed" and (answer := as_text(result.output)) != streamed:
        write(answer.removesuffix("\n"))
    if result.status == "paused":
        for question in result.questions:
            which = f" --question {question.id}"  # always, so that repeating the command never answers a later one
            verb, text = ("approve", "") if question.kind == "approval" else ("answer", " TEXT")
            say(question_text(question))
            if flags is not None:
                say(f"To go on: {command(verb, which, text)}\nTo refuse: {command('deny', which)}")
        if flags is None:
            say("Paused, in a journal that is only in memory. Run on a terminal, or add -p sqlite to answer later.")
        elif not result.questions:
            say(f"Paused, with every question answered. To go on: {command('resume')}")
    elif result.status != "completed":
        say(
            {"failed": f"Error: {result.error}", "stopped": f"Stopped: {result.stop_reason}"}.get(
                result.status, "Cancelled."
            )
        )
        advised = "kernel resume" in (result.stop_reason or "")
        if result.status != "cancelled" and flags is not None and result.usage.requests and not advised:
            limit = re.match(r"max_turns \((\d+)\)", result.stop_reason or "")
            say("To go on: " + command("resume", f" --max-turns {2 * int(limit[1])}" if limit else ""))
    return 2 if isinstance(result.exception, ConfigError) else EXIT_STATUS[result.status]
