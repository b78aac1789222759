"""What a stored run cost: all of it, or unknown."""

from __future__ import annotations

from seamline import Usage
from seamline import entries as e
from seamline_sessions import StoredRun


def recorded_price(entry: e.Entry) -> float | None:
    """In a journal of format 1, the price of the request before this entry may be a record of its own."""
    match entry:
        case e.Recorded(plugin="budget", name="price", data=int(usd) | float(usd)):
            return usd
    return None


def usage_of(run: StoredRun) -> Usage:
    """The usage of a run and its descendants."""
    usage = run.usage
    if not usage.is_unpriced:
        return usage
    entries = [entry for member in run.family() for entry in member.entries]
    prices = [price for price in map(recorded_price, entries) if price is not None]
    spent = [entry.usage for entry in entries if isinstance(entry, e.Spent) and entry.usage.total_tokens]
    if not prices or len(prices) < sum(each.cost_usd is None for each in spent):
        return usage
    cost = sum(prices) + sum(each.cost_usd or 0 for each in spent)
    return usage.replace(cost_usd=round(cost, 12), priced_part_usd=0)
