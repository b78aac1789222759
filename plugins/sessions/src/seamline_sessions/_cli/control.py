"""The commands that act on a run."""

from __future__ import annotations

from typing import Any

import click

from seamline.cli import print_json, say, user_name
from seamline_sessions._cli.scope import Scope, scoped

_question = click.option("--question", metavar="ID", help="Which question. Needed if several are open.")
_GOING_ON = [
    click.option("--allow-changed", is_flag=True, help="Go on though the agent has changed since the run began."),
    click.option("--max-turns", type=click.IntRange(1), metavar="N", help="A new limit on the run's replies in all."),
    click.option("--by", metavar="NAME", default=user_name, help="Who is recorded. Default: your login name."),
]


def _going_on(command: Any) -> Any:
    for flag in reversed(_GOING_ON):
        command = flag(command)
    return command


@click.command()
@click.argument("run")
@scoped
@_question
@click.option("--always", is_flag=True, help="Also accept the question's offer not to ask again.")
@_going_on
def approve(scope: Scope, run: str, question: str | None, always: bool, **how: Any) -> int:
    """Approve what RUN is waiting for, and go on with it."""
    from seamline_sessions._cli.going_on import answer_and_resume

    return answer_and_resume(scope, run, question, True, "", how, always)


@click.command()
@click.argument("run")
@click.argument("words", metavar="[REASON]", nargs=-1)
@scoped
@_question
@click.option("--reason", metavar="TEXT", help="The same as REASON.")
@_going_on
def deny(scope: Scope, run: str, words: tuple[str, ...], question: str | None, reason: str | None, **how: Any) -> int:
    """Refuse what RUN is waiting for, and go on with it. The model is told the REASON."""
    from seamline_sessions._cli.going_on import answer_and_resume

    if words and reason is not None:
        raise click.UsageError("Give the reason once: as REASON or with --reason.")
    return answer_and_resume(scope, run, question, False, reason or " ".join(words), how)


@click.command()
@click.argument("run")
@click.argument("text")
@scoped
@_question
@_going_on
def answer(scope: Scope, run: str, text: str, question: str | None, **how: Any) -> int:
    """Answer RUN's question with TEXT, and go on with it. A choice may be given by its number."""
    from seamline_sessions._cli.going_on import answer_and_resume

    return answer_and_resume(scope, run, question, text, "", how)


@click.command()
@click.argument("run")
@scoped
@_going_on
def resume(scope: Scope, run: str, **how: Any) -> int:
    """Go on with a RUN that paused, stopped, failed or crashed. A finished one prints its result."""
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
    waits = "" if info.status == "running" else f" It is {info.status}, and reads the message when it goes on."
    say(f"The message for run {info.run_id} is stored.{waits}")
    if scope.options.as_json:
        print_json({**vars(info), "error": None})


@click.command()
@click.argument("run")
@scoped
def cancel(scope: Scope, run: str) -> None:
    """End RUN for good, with its children. For a child, this ends its root run."""
    from seamline_sessions._cli.going_on import cancel_with_its_agent

    info = cancel_with_its_agent(scope, run)
    said = {"cancelled": "is cancelled", "completed": "had completed already, so nothing was cancelled"}
    say(f"Run {info.run_id} {said.get(info.status, 'will be cancelled by the process that holds its session')}.")
    if scope.options.as_json:
        print_json({**vars(info), "error": None})
