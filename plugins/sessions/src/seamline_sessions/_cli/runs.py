"""`kernel runs`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from seamline.cli import print_json, question_text, report, result_json, write
from seamline_sessions._cli.scope import Scope, scoped
from seamline_sessions._cli.tables import limit_option, table, when

if TYPE_CHECKING:
    from seamline import RunResult
    from seamline.journal import RunInfo
    from seamline_sessions import Moment, Sessions

STATUSES = ("running", "paused", "completed", "stopped", "failed", "cancelled")


@click.group()
def runs() -> None:
    """List and inspect stored runs."""


@runs.command("list")
@scoped
@click.option("--status", type=click.Choice(STATUSES), help="Only these. A run that crashed is still 'running'.")
@click.option("--session", metavar="ID", help="Only this session's.")
@click.option("--children", is_flag=True, help="Include child runs.")
@limit_option
def list_runs(scope: Scope, limit: int, **which: Any) -> None:
    """List runs, the last started first."""
    found = scope.do(lambda sessions: sessions.runs(limit=limit + 1, **which))
    if scope.options.as_json:
        print_json({"runs": [vars(info) for info in found[:limit]], "more": len(found) > limit})
        return
    rows = [(r.run_id, r.status, when(r.started), r.session_id, r.agent, r.title) for r in found[:limit]]
    table(
        ("RUN", "STATUS", "STARTED", "SESSION", "AGENT", "PROMPT"), rows, "There are no such runs.", len(found) > limit
    )


@runs.command()
@click.argument("run")
@scoped
@click.option("--full", is_flag=True, help="Shorten no text.")
def inspect(scope: Scope, run: str, full: bool) -> None:
    """Show what happened in RUN and its children, and what it is waiting for."""
    from seamline_sessions._export import one_line

    async def look(sessions: Sessions) -> tuple[RunInfo, RunResult[object], Sequence[Moment]]:
        info = await sessions.run(run)
        return info, await sessions.inspect(info.run_id), await sessions.timeline(info.run_id)

    info, result, moments = scope.do(look)
    if scope.options.as_json:
        print_json({**vars(info), **result_json(result), "timeline": [vars(moment) for moment in moments]})
        return
    usage, parent = result.usage, f", child of run {info.parent_run_id}" if info.parent_run_id else ""
    cost = "" if usage.cost_usd is None else f", ${usage.cost_usd:.4f}"
    write(f"Run {info.run_id}: {result.status}\nSession {info.session_id}{parent}, started {when(info.started)}")
    write(f"{usage.requests} model call(s), {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out{cost}\n")
    for moment in moments:
        text = "".join(f"{name} > " for name in moment.path) + moment.text
        text = ("\n" + " " * 20 + "| ").join(text.splitlines()) if full else one_line(text, 120)
        write(f"{when(moment.at, '%H:%M:%S')}  {moment.kind:<10}  {text}".rstrip())
    if result.status == "paused" and not info.parent_run_id:
        report(result, as_json=False, flags=scope.options.flags(scope.tenant))
    else:
        for question in result.questions:
            write(question_text(question))
