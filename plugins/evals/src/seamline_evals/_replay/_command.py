"""`kernel replay`."""

from __future__ import annotations

import re
import time
from datetime import datetime

import click

from seamline.cli import AgentOptions, agent_options

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _moment(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if age := re.fullmatch(r"([0-9]{1,9})([smhdw])", text):
        return time.time() - int(age[1]) * _SECONDS[age[2]]
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError):
        raise click.BadParameter("give an age such as 12h, 7d or 2w, or a date such as 2026-01-31.") from None


@click.command()
@click.argument("run", required=False)
@click.option("--all", "everything", is_flag=True, help="Replay every stored run.")
@click.option("--since", metavar="WHEN", callback=_moment, help="Replay the runs since an age (7d) or a date.")
@click.option("--fixture", metavar="FILE", help="Replay an exported run.")
@click.option("--export", metavar="FILE", help="Write RUN to a fixture file, and replay nothing.")
@click.option("--tenant", default="", metavar="NAME", help="The tenant (organisation) to work in.")
@agent_options
def replay(
    options: AgentOptions,
    run: str | None,
    everything: bool,
    since: float | None,
    fixture: str | None,
    export: str | None,
    tenant: str,
) -> int:
    """Replay stored runs with the current agent, offline, and show what differs.

    No model is called, no tool is run and nothing is stored. The agent is the one that the run recorded, with these
    flags on top, unless -f or --preset names another. Exit status: 0 if all is the same, 1 if not.
    """
    if [run is not None, everything or since is not None, fixture is not None].count(True) != 1:
        raise click.UsageError("Give one of: RUN, --all, --since WHEN or --fixture FILE.")
    if export is not None and run is None:
        raise click.UsageError("--export takes one run: kernel replay RUN --export FILE.")
    import anyio

    from seamline_evals._replay import _terminal

    if fixture is not None:
        return anyio.run(_terminal.replay_fixture, options, fixture)
    if run is not None:
        return anyio.run(_terminal.replay_one, options, tenant, run, export)
    return anyio.run(_terminal.replay_many, options, tenant, since or 0)
