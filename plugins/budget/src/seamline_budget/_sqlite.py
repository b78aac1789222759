"""The ledger as a SQLite file."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import anyio

from seamline import Usage, home
from seamline_budget._ledger import DELETED, Charge, Grant, Ledger, LedgerError, Reservation, Scope
from seamline_sqlite import FileFormat, SqliteFile

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")
NANO = 10**9  # money is stored in whole billionths of a dollar, so that sums are exact
COUNTS = ("input_tokens", "output_tokens", "reasoning_tokens", "cache_read_tokens", "cache_write_tokens", "requests")
_SUMS = (*COUNTS, "nanousd", "unpriced")
_SCHEMA = (
    f"""CREATE TABLE charges (tenant TEXT, day TEXT, session TEXT, model TEXT,
        {", ".join(f"{name} INTEGER NOT NULL" for name in _SUMS)},
        PRIMARY KEY (tenant, day, session, model)) WITHOUT ROWID""",
    """CREATE TABLE totals (tenant TEXT, scope TEXT, key TEXT, nanousd INTEGER NOT NULL,
        PRIMARY KEY (tenant, scope, key)) WITHOUT ROWID""",
    """CREATE TABLE holds (id TEXT, tenant TEXT, scope TEXT, key TEXT, nanousd INTEGER NOT NULL, expires REAL NOT NULL,
        PRIMARY KEY (id, scope)) WITHOUT ROWID""",
)
# The key has the day before the session. To step from day to day spares a pass over all the tenant's charges.
_DAYS = """WITH RECURSIVE days (day) AS (
        SELECT min(day) FROM charges WHERE tenant = :tenant UNION ALL
        SELECT (SELECT min(day) FROM charges WHERE tenant = :tenant AND day > days.day) FROM days WHERE day NOT NULL
    ) SELECT day FROM days"""
_FORMAT = FileFormat(
    noun="ledger",
    package="seamline-budget",
    elsewhere="set SEAMLINE_HOME to another folder",
    error=LedgerError,
    application_id=0x534D4C42,
    steps=[_SCHEMA],
)
_ADD_CHARGE = (
    f"INSERT INTO charges VALUES (?, ?, ?, ?{', ?' * len(_SUMS)}) ON CONFLICT (tenant, day, session, model) "
    f"DO UPDATE SET {', '.join(f'{name} = {name} + excluded.{name}' for name in _SUMS)}"
)
_ADD_TOTAL = (
    "INSERT INTO totals VALUES (?, ?, ?, ?) ON CONFLICT (tenant, scope, key) "
    "DO UPDATE SET nanousd = nanousd + excluded.nanousd"
)


def _keys(item: Charge | Reservation) -> dict[Scope, str]:
    keys: dict[Scope, str] = {"session": item.session_id, "day": item.day, "tenant": ""}
    if item.user:
        keys |= {"user": item.user, "user_day": f"{item.user} {item.day}"}
    return keys


def _usage(counts: Sequence[int], nanousd: int) -> Usage:
    return Usage(**dict(zip(COUNTS, counts, strict=True)), cost_usd=nanousd / NANO)


def _hold(db: Connection, reservation: Reservation, usd: float) -> None:
    expires = time.time() + reservation.seconds
    for scope, key in _keys(reservation).items():
        row = (reservation.id, reservation.tenant, scope, key, round(usd * NANO), expires)
        db.execute("INSERT OR REPLACE INTO holds VALUES (?, ?, ?, ?, ?, ?)", row)


class SqliteLedger(Ledger):
    """A ledger for the processes of one machine. The default path is `ledger.db` under SEAMLINE_HOME."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path) if path else home() / "ledger.db"
        self._file = SqliteFile(self.path, _FORMAT)

    async def reserve(self, reservation: Reservation) -> Grant:
        def work(db: Connection) -> Grant:
            def sums(table: str) -> dict[Scope, float]:
                query = f"SELECT total(nanousd) FROM {table} WHERE tenant = ? AND scope = ? AND key = ?"
                return {
                    scope: db.execute(query, (reservation.tenant, scope, key)).fetchone()[0] / NANO
                    for scope, key in _keys(reservation).items()
                }

            db.execute("DELETE FROM holds WHERE expires < ?", (time.time(),))
            grant = reservation.decide(sums("totals"), sums("holds"))
            if grant.status == "granted":
                _hold(db, reservation, grant.usd)
            return grant

        return await anyio.to_thread.run_sync(self._transact, work)

    async def renew(self, reservation: Reservation, usd: float) -> None:
        await anyio.to_thread.run_sync(self._transact, lambda db: _hold(db, reservation, usd))

    async def settle(self, charges: Sequence[Charge], release: Sequence[str] = ()) -> None:
        def work(db: Connection) -> None:
            for charge in charges:
                cost, counts = round((charge.usage.cost_usd or 0) * NANO), [getattr(charge.usage, n) for n in COUNTS]
                place = (charge.tenant, charge.day, charge.session_id, charge.model)
                db.execute(_ADD_CHARGE, (*place, *counts, cost, charge.unpriced))
                if cost:
                    db.executemany(_ADD_TOTAL, [(charge.tenant, *key, cost) for key in _keys(charge).items()])
            db.executemany("DELETE FROM holds WHERE id = ?", [(key,) for key in release])

        await anyio.to_thread.run_sync(self._transact, work)

    async def charges(self, tenant: str, *, since: str = "") -> Sequence[Charge]:
        def work(db: Connection) -> list[Charge]:
            rows = db.execute("SELECT * FROM charges WHERE tenant = ? AND day >= ?", (tenant, since))
            return [
                Charge(tenant, session, day, model, _usage(counts, cost), unpriced)
                for _, day, session, model, *counts, cost, unpriced in rows
            ]

        return await anyio.to_thread.run_sync(self._transact, work) if os.path.lexists(self.path) else []

    async def forget_session(self, tenant: str, session_id: str) -> None:
        def work(db: Connection) -> None:
            ours = f"FROM charges WHERE tenant = :tenant AND day IN ({_DAYS}) AND session = :session"
            names = {"tenant": tenant, "session": session_id}
            rows = db.execute(f"SELECT * {ours}", names).fetchall()
            db.execute(f"DELETE {ours}", names)
            db.executemany(_ADD_CHARGE, [(tenant, day, DELETED, *rest) for _, day, _, *rest in rows])
            for table in ("totals", "holds"):
                query = f"DELETE FROM {table} WHERE tenant = ? AND scope = 'session' AND key = ?"
                db.execute(query, (tenant, session_id))

        if os.path.lexists(self.path):
            await anyio.to_thread.run_sync(self._transact, work)

    async def user_spending(self, tenant: str, user: str) -> Mapping[str, float]:
        def work(db: Connection) -> dict[str, float]:
            query = "SELECT key, nanousd FROM totals WHERE tenant = ? AND scope = 'user_day' AND key GLOB ?"
            return {key.partition(" ")[2]: nanousd / NANO for key, nanousd in db.execute(query, (tenant, f"{user} *"))}

        return await anyio.to_thread.run_sync(self._transact, work) if os.path.lexists(self.path) else {}

    async def forget_user(self, tenant: str, user: str | None) -> None:
        def work(db: Connection) -> None:
            for table in ("totals", "holds"):
                query = f"DELETE FROM {table} WHERE tenant = ? AND scope IN ('user', 'user_day') AND key GLOB ?"
                db.execute(query, (tenant, f"{user or ''}*"))

        if os.path.lexists(self.path):
            await anyio.to_thread.run_sync(self._transact, work)

    def _transact(self, work: Callable[[Connection], T]) -> T:
        with self._file.transaction() as db:
            return work(db)
