"""`kernel usage`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import anyio
import click

from seamline import Agent
from seamline.cli import AgentOptions, agent_options, print_json, printable, say, write
from seamline_budget._ledger import Charge, Ledger
from seamline_budget._sqlite import COUNTS, SqliteLedger

_FIELDS = {"model": "model", "session": "session_id", "day": "day"}


async def _read(agent: Agent[Any], tenant: str, since: str) -> Sequence[Charge]:
    """Only the plugin that gives the ledger is opened, so no server of the agent's starts."""
    if not agent.wiring.with_role("budget"):
        agent = agent.with_plugins("budget")  # which declares the seam
    for plugin in agent.wiring.filling("spending_ledger").values():
        async with Agent(plugins=["budget", plugin], folder=agent.folder) as alone:
            ledger: Ledger | None = await alone.seams.spending_ledger(agent=alone)
            if ledger:
                return await ledger.charges(tenant, since=since)
    return await SqliteLedger().charges(tenant, since=since)


def _total(charges: Sequence[Charge]) -> dict[str, Any]:
    counts = {name: sum(getattr(charge.usage, name) for charge in charges) for name in COUNTS}
    unpriced = sum(charge.unpriced for charge in charges)
    known = round(sum(charge.usage.cost_usd or 0 for charge in charges), 9)
    return counts | {"cost_usd": None if unpriced else known, "known_usd": known, "unpriced_requests": unpriced}


def _grouped(charges: Sequence[Charge], by: str) -> list[dict[str, Any]]:
    groups: dict[str, list[Charge]] = {}
    for charge in charges:
        groups.setdefault(getattr(charge, _FIELDS[by]), []).append(charge)
    rows = [{by: key, **_total(group)} for key, group in sorted(groups.items(), reverse=True)]
    return rows if by == "day" else sorted(rows, key=lambda row: (-row["known_usd"], -row["input_tokens"]))


def _cells(name: str, row: dict[str, Any]) -> list[str]:
    cost = f"${row['known_usd']:.4f}"
    if row["unpriced_requests"]:
        cost = f"{cost} + unknown" if row["known_usd"] else "unknown"
    counts = [f"{row[key]:,}" for key in ("requests", "input_tokens", "cache_read_tokens", "output_tokens")]
    return [" ".join(printable(name).split()), *counts, cost]


@click.command()
@click.option("--by", type=click.Choice(list(_FIELDS)), multiple=True, help="Show only this table. Repeatable.")
@click.option("--since", type=click.DateTime(["%Y-%m-%d"]), metavar="YYYY-MM-DD", help="The first day, in UTC.")
@click.option("--session", metavar="ID", help="Count only this session.")
@click.option("--tenant", default="", metavar="NAME", help="The tenant (organisation) to work in.")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="Rows per table. JSON has all.")
@agent_options
def usage(
    options: AgentOptions, by: Sequence[str], since: datetime | None, session: str | None, tenant: str, limit: int
) -> None:
    """Report tokens and cost by model, session and day."""
    charges = anyio.run(_read, options.agent(), tenant, since.date().isoformat() if since else "")
    charges = [charge for charge in charges if session in (None, charge.session_id)]
    tables, total = {name: _grouped(charges, name) for name in by or _FIELDS}, _total(charges)
    if options.as_json:
        return print_json({"total": total, **{f"{name}s": rows for name, rows in tables.items()}})
    if not charges:
        return say("No usage is recorded. Runs record it when the budget plugin is enabled.")
    lines: list[list[str]] = []
    for name, rows in tables.items():
        lines += [[name.upper(), "REQUESTS", "INPUT", "CACHED", "OUTPUT", "COST"]]
        lines += [_cells(row[name], row) for row in rows[:limit]]
        lines += [[f"({len(rows) - limit:,} more)"], [""]] if len(rows) > limit else [[""]]
    lines.append(_cells("Total", total))
    widths = [max(len(line[column]) for line in lines if column < len(line)) for column in range(6)]
    for first, *rest in lines:
        write("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip())
    return None
