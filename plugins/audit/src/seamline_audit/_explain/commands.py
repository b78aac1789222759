"""`kernel why` and `kernel runs report`."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import click

from seamline.cli import AgentOptions, agent_options, print_json, write

_tenant = click.option("--tenant", metavar="NAME", default="", help="The tenant (organisation) to work in.")


def _ask(options: AgentOptions, tenant: str, explain: Callable[..., Awaitable[Any]], run: str, *subject: object) -> Any:
    import anyio

    from seamline import ConfigError
    from seamline_sessions import Sessions

    agent = options.journal_agent()
    if not agent.wiring.filling("journal"):
        raise ConfigError("No journal is enabled, so nothing is stored. Name one with -f or -p, as in -p sqlite.")

    async def opened() -> Any:
        async with agent:
            journal = await agent.journal()
            run_id = await Sessions(journal, tenant).expand_run(run)
            return await explain(journal, run_id, *subject, tenant=tenant)

    return anyio.run(opened)


@click.command()
@agent_options
@_tenant
@click.argument("run")
@click.argument("call", required=False)
@click.option("--turn", type=int, metavar="N", help="Show this turn's request: each part's author and tokens.")
@click.option("--full", is_flag=True, help="Do not shorten recorded text.")
def why(options: AgentOptions, tenant: str, run: str, call: str | None, turn: int | None, full: bool) -> None:
    """Explain a stored run: who allowed each tool call, and why the run ended.

    RUN and CALL are ids, which may be shortened. CALL may also be the name of a tool that was called once.
    """
    from seamline import ConfigError
    from seamline_audit._explain.explain import explain_call, explain_run, explain_turn
    from seamline_audit._explain.text import explanation_text

    if call is not None and turn is not None:
        raise ConfigError("Give a call or --turn, not both.")
    if turn is not None:
        found = _ask(options, tenant, explain_turn, run, turn)
    elif call is not None:
        found = _ask(options, tenant, explain_call, run, call)
    else:
        found = _ask(options, tenant, explain_run, run)
    if options.as_json:
        print_json(found)
    else:
        write(explanation_text(found, full=full))


@click.command()
@agent_options
@_tenant
@click.argument("run")
@click.option("-o", "--output", metavar="FILE", help="Where to write, or - for standard output. Default: run-ID.html.")
def report(options: AgentOptions, tenant: str, run: str, output: str | None) -> None:
    """Write a run as one self-contained HTML page."""
    from seamline import ConfigError
    from seamline_audit._explain.explain import explain_run
    from seamline_audit._explain.page import report_html

    if output == "-" and options.as_json:
        raise ConfigError("The page and --json cannot both go to standard output. Give -o a file.")
    found = _ask(options, tenant, explain_run, run)
    page = report_html(found)
    if output == "-":
        write(page.encode("ascii", "xmlcharrefreplace").decode(), end="")  # right in any terminal's encoding
        return
    name = re.sub(r"[^\w.-]", "_", found["run_id"], flags=re.ASCII)
    path = os.path.abspath(os.path.expanduser(output or f"run-{name}.html"))
    try:  # it holds the conversation, so it starts as private as the journal
        with open(path, "w", encoding="utf-8", newline="", opener=partial(os.open, mode=0o600)) as file:
            file.write(page)
    except OSError as error:
        raise ConfigError(f"Cannot write the report to {path}: {error.strerror}. Name another file with -o.") from error
    if options.as_json:
        print_json({"run_id": found["run_id"], "path": path})
    else:
        write(path)
