"""The commands that act on a run."""

from __future__ import annotations

import json
import sys
from typing import Any

import click

from seamline.cli import print_json, say, user_name
from seamline_sessions._cli.scope import Scope, scoped

_question = click.option("--question", metavar="ID", help="Which question. Needed if several are open.")
_GOING_ON = [
    click.option("--allow-changed", is_flag=True, help="Resume even if the agent changed since the run began."),
    click.option(
        "--max-turns", type=click.IntRange(1), metavar="N", help="A new limit on the run's total model replies."
    ),
    click.option("--by", metavar="NAME", default=user_name, help="The name to record. Default: your login name."),
]


def _json(flag: str, given: str) -> Any:
    """The JSON in a flag's value or, for "-", on standard input."""

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    try:
        # From bytes, `json` takes UTF-16 and a byte order mark too.
        return json.loads(sys.stdin.buffer.read() if given == "-" else given, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        remedy = "Put it in single quotes, with double quotes around its names and texts."
        raise click.UsageError(f"{flag} is not JSON ({error}). {remedy}") from None


def _going_on(command: Any) -> Any:
    for flag in reversed(_GOING_ON):
        command = flag(command)
    return command


@click.command()
@click.argument("run", required=False)
@scoped
@_question
@click.option("--arguments", metavar="JSON", help='Approve with these arguments changed, as in {"cents": 500}.')
@click.option("--all", "everything", is_flag=True, help="Show every approval that RUN waits for, and approve those.")
@click.option("-y", "--yes", is_flag=True, help="With --all on a terminal, do not ask first.")
@click.option("--always", is_flag=True, help="Also accept the question's offer not to ask again.")
@_going_on
def approve(
    scope: Scope,
    run: str | None,
    question: str | None,
    arguments: str | None,
    everything: bool,
    yes: bool,
    always: bool,
    **how: Any,
) -> int:
    """Approve what RUN is waiting for, and resume it. With --all, RUN may be left out if only one is waiting."""
    from seamline import Answer
    from seamline_sessions._cli.going_on import answer_and_resume, approve_all

    if everything:
        if question or always or arguments is not None:
            raise click.UsageError("--question, --arguments and --always are about one question. Leave out --all.")
        return approve_all(scope, run, yes, how)
    if run is None:
        raise click.UsageError("Missing argument 'RUN'.")
    changes = None if arguments is None else _json("--arguments", arguments)
    if arguments is not None and not isinstance(changes, dict):
        raise click.UsageError("""--arguments takes a JSON object, as in --arguments '{"cents": 500}'.""")
    return answer_and_resume(scope, run, question, Answer(True, always=always, arguments=changes), how)


@click.command()
@click.argument("run")
@click.argument("words", metavar="[REASON]", nargs=-1)
@scoped
@_question
@click.option("--reason", metavar="TEXT", help="The same as REASON.")
@_going_on
def deny(scope: Scope, run: str, words: tuple[str, ...], question: str | None, reason: str | None, **how: Any) -> int:
    """Refuse what RUN is waiting for, and resume it. The model is told the REASON."""
    from seamline import Answer
    from seamline_sessions._cli.going_on import answer_and_resume

    if words and reason is not None:
        raise click.UsageError("Give the reason once: as REASON or with --reason.")
    return answer_and_resume(scope, run, question, Answer(False, reason or " ".join(words)), how)


@click.command()
@click.argument("run")
@click.argument("text", required=False)
@scoped
@_question
@click.option("--result", metavar="JSON", help="An external tool's result, in place of TEXT. - is standard input.")
@_going_on
def answer(scope: Scope, run: str, text: str | None, question: str | None, result: str | None, **how: Any) -> int:
    """Answer RUN's question with TEXT, and resume it. A choice may be given by its number."""
    from seamline import Answer
    from seamline_sessions._cli.going_on import answer_and_resume

    if (text is None) == (result is None):
        raise click.UsageError("Give TEXT, or an external tool's --result JSON, and not both.")
    given = Answer(text) if result is None else Answer(result=_json("--result", result))
    return answer_and_resume(scope, run, question, given, how)


@click.command()
@click.argument("run")
@scoped
@_going_on
def resume(scope: Scope, run: str, **how: Any) -> int:
    """Resume a RUN that paused, stopped, failed or crashed. A finished one prints its result."""
    from seamline_sessions._cli.going_on import resume_only

    return resume_only(scope, run, how)


@click.command()
@click.argument("run")
@click.argument("text")
@scoped
@click.option("--follow-up", is_flag=True, help="Hold the message until the run would otherwise finish.")
def steer(scope: Scope, run: str, text: str, follow_up: bool) -> None:
    """Give RUN's model the message TEXT at its next turn."""
    run_id = scope.do(lambda sessions: sessions.expand_run(run, to_change=True))
    info = scope.do(lambda sessions: sessions.steer(run_id, text, follow_up=follow_up))
    waits = "" if info.status == "running" else f" It is {info.status}, and reads the message on resuming."
    say(f"The message for run {info.run_id} is stored.{waits}")
    if scope.options.as_json:
        print_json({**vars(info), "error": None})


@click.command()
@click.argument("run")
@scoped
def cancel(scope: Scope, run: str) -> None:
    """Cancel RUN permanently, with its child runs. If RUN is a child, its top-level run is cancelled."""
    from seamline_sessions._cli.going_on import cancel_with_its_agent

    info = cancel_with_its_agent(scope, run)
    said = {"cancelled": "is cancelled", "completed": "had completed already, so nothing was cancelled"}
    say(f"Run {info.run_id} {said.get(info.status, 'will be cancelled by the process that holds its session')}.")
    if scope.options.as_json:
        print_json({**vars(info), "error": None})
