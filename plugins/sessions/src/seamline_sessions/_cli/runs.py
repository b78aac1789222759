"""`kernel runs`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from seamline.cli import print_json, question_text, report, result_json, say, write
from seamline_sessions._cli.scope import Scope, scoped
from seamline_sessions._cli.tables import limit_option, table, user_option, when

if TYPE_CHECKING:
    from seamline import RunResult
    from seamline_sessions import Moment, RunRow, Sessions

STATUSES = ("running", "interrupted", "paused", "completed", "stopped", "failed", "cancelled")


@click.group()
def runs() -> None:
    """List and inspect stored runs."""


@runs.command("list")
@scoped
@click.option(
    "--status", type=click.Choice(STATUSES), help="Only runs with this status. interrupted: its process died."
)
@click.option("--session", metavar="ID", help="Only runs of this session.")
@click.option("--children", is_flag=True, help="Include child runs.")
@user_option
@limit_option
def list_runs(scope: Scope, limit: int, session: str | None, user: str | None, **which: Any) -> None:
    """List runs, newest first."""
    scope.user = user
    session_id = None if session is None else scope.session_id(session)
    found = scope.do(lambda sessions: sessions.runs(session=session_id, limit=limit + 1, **which))
    if scope.options.as_json:
        print_json({"runs": [vars(info) for info in found[:limit]], "more": len(found) > limit})
        return
    rows = [(r.run_id, r.status, when(r.started), r.session_id, r.user, r.agent, r.title) for r in found[:limit]]
    head = ("RUN", "STATUS", "STARTED", "SESSION", "USER", "AGENT", "PROMPT")
    table(head, rows, "There are no such runs.", len(found) > limit)
    if not found:
        scope.mention_other_tenants()


@runs.command()
@click.argument("run")
@scoped
@click.option("--full", is_flag=True, help="Do not shorten any text.")
def inspect(scope: Scope, run: str, full: bool) -> None:
    """Show what happened in RUN and its children, and what it is waiting for."""
    from seamline_sessions._export import one_line

    async def look(sessions: Sessions) -> tuple[RunRow, RunResult[object], Sequence[Moment]]:
        info = await sessions.run(await sessions.expand_run(run))
        return info, await sessions.inspect(info.run_id), await sessions.timeline(info.run_id)

    info, result, moments = scope.do(look)
    if scope.options.as_json:
        timeline = [vars(moment) for moment in moments]
        print_json({**vars(info), **result_json(result), "status": info.status, "timeline": timeline})
        return
    usage, parent = result.usage, f", child of run {info.parent_run_id}" if info.parent_run_id else ""
    cost = "" if usage.cost_usd is None else f", ${usage.cost_usd:.4f}"
    write(f"Run {info.run_id}: {info.status}\nSession {info.session_id}{parent}, started {when(info.started)}")
    write(f"{usage.requests} model call(s), {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out{cost}\n")
    for moment in moments:
        text = "".join(f"{name} > " for name in moment.path) + moment.text
        text = ("\n" + " " * 20 + "| ").join(text.splitlines()) if full else one_line(text, 120)
        write(f"{when(moment.at, '%H:%M:%S')}  {moment.kind:<10}  {text}".rstrip())
    is_function = "function" in scope.do(lambda sessions: sessions.started(info.run_id)).needs
    if result.status == "paused" and not (info.parent_run_id or is_function):
        report(result, as_json=False, flags=scope.options.flags(scope.tenant))
    else:
        for question in result.questions:
            write(question_text(question))
    if is_function and info.status in ("paused", "interrupted"):
        why = "It runs a function, such as a chat's command, so it can resume only where it was started."
        say(f"{why} To give it up: {scope.command('cancel', info.run_id)}")
    elif info.status == "interrupted":
        say(f"The process that was executing it has died. To continue: {scope.command('resume', info.run_id)}")
