"""The desk's tools and its limits. A SQLite file stands in for the shop's orders and its payment service."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from seamline import Deny, Plugin, Run, Tool, ToolCall, ToolError, home, hookimpl, tool

SETUP = """
CREATE TABLE IF NOT EXISTS orders (number TEXT PRIMARY KEY, item TEXT, status TEXT, email TEXT, paid_cents INTEGER);
CREATE TABLE IF NOT EXISTS refunds (
    id INTEGER PRIMARY KEY, key TEXT UNIQUE, number TEXT, cents INTEGER, reason TEXT, day TEXT DEFAULT CURRENT_DATE
);
INSERT OR IGNORE INTO orders VALUES
    ('A1', 'vacuum flask', 'delivered', 'a1@example.com', 4500),
    ('B2', 'espresso machine', 'delivered', 'b2@example.com', 39900),
    ('C3', 'set of mugs', 'shipped', 'c3@example.com', 2400);
"""


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    """One writer at a time, so two refunds that race cannot both pass a limit."""
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(sqlite3.connect(home() / "example-shop.db", timeout=30)) as db, db:
        db.row_factory = sqlite3.Row
        db.executescript(f"BEGIN IMMEDIATE; {SETUP}")
        yield db


def find_order(db: sqlite3.Connection, order: str) -> dict[str, Any]:
    refunded = "SELECT coalesce(sum(cents), 0) FROM refunds WHERE number = orders.number"
    row = db.execute(f"SELECT *, ({refunded}) AS refunded_cents FROM orders WHERE number = ?", [order]).fetchone()
    if row is None:
        raise ToolError(f"There is no order {order!r}. Ask for its number, which looks like A1.")
    return dict(row)


class Shop(Plugin):
    """Look up orders, and refund them within limits once a person approves."""

    max_refund_cents: PositiveInt = 10_000
    """The largest single refund. Nobody is asked about a larger one."""
    max_day_cents: PositiveInt = 50_000
    """The most that is refunded in one UTC day, over all orders."""

    @hookimpl
    def tools(self) -> list[Tool[..., Any]]:
        return [
            tool(self.look_up_order, effects=["read"], replay="idempotent"),
            tool(self.refund, effects=["write"], replay="idempotent", needs_approval=True),
        ]

    @hookimpl
    def before_tool_call(self, call: ToolCall) -> Deny | None:
        # Limits that depend on earlier refunds are in the tool: a balance may change while a question waits.
        if call.name == "refund" and call.arguments["cents"] > self.max_refund_cents:
            return Deny(f"a refund of over {self.max_refund_cents} cents is for the finance team")
        return None

    def look_up_order(self, order: str) -> dict[str, Any]:
        """Get an order's item and status, what was paid, and what has been refunded.

        Args:
            order: Its number, such as A1.
        """
        with transaction() as db:
            return find_order(db, order)

    def refund(self, run: Run, order: str, cents: Annotated[int, Field(gt=0)], reason: str) -> str:
        """Refund all or part of an order.

        Args:
            order: Its number, such as A1.
            cents: The amount: 2000 is 20 dollars.
            reason: Why, for the person who approves.
        """
        with transaction() as db:
            # After a crash the call is repeated with the same key, and gets the first attempt's receipt.
            if made := db.execute("SELECT id FROM refunds WHERE key = ?", [run.idempotency_key]).fetchone():
                receipt = made["id"]
            else:
                self._check_balances(db, order, cents)
                insert = "INSERT INTO refunds (key, number, cents, reason) VALUES (?, ?, ?, ?)"
                receipt = db.execute(insert, [run.idempotency_key, order, cents, reason]).lastrowid
        return f"Refunded {cents} cents of order {order}. The receipt is R{receipt}."

    def _check_balances(self, db: sqlite3.Connection, order: str, cents: int) -> None:
        found = find_order(db, order)
        if cents > (left := found["paid_cents"] - found["refunded_cents"]):
            raise ToolError(f"Nothing was refunded: only {left} cents of order {order} are left.")
        (today,) = db.execute("SELECT coalesce(sum(cents), 0) FROM refunds WHERE day = CURRENT_DATE").fetchone()
        if today + cents > self.max_day_cents:
            raise ToolError(f"Nothing was refunded: it would pass today's {self.max_day_cents} cents. Try tomorrow.")
