"""The budget's ledger."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING
from uuid import uuid4

from seamline import Usage
from seamline_budget import Charge, Grant, Ledger, LedgerError, Reservation
from seamline_postgres._database import Database
from seamline_postgres._names import escape, unescape

if TYPE_CHECKING:
    from seamline_postgres._connection import Connection

_COUNTS = ("input_tokens", "output_tokens", "reasoning_tokens", "cache_read_tokens", "cache_write_tokens", "requests")
# One statement, so it sees a settlement whole or not at all. A repeated request does not count its own hold.
_SUMS = """
    WITH lapsed AS (
        DELETE FROM holds
        WHERE id = ANY (ARRAY(SELECT id FROM holds WHERE tenant = $2 AND expires < now() FOR UPDATE SKIP LOCKED))
    )
    SELECT scope, coalesce(totals.usd, 0), (
        SELECT coalesce(sum(usd), 0) FROM holds
        WHERE tenant = $2 AND id <> $1 AND expires >= statement_timestamp()
            AND key = CASE scope
                WHEN 'session' THEN session WHEN 'day' THEN day
                WHEN 'user' THEN owner WHEN 'user_day' THEN owner || ' ' || day ELSE ''
            END
    )
    FROM (
        VALUES ($2, 'session', $3), ($2, 'day', $4), ($2, 'tenant', ''),
            ($2, 'user', $5), ($2, 'user_day', $5 || ' ' || $4)
    ) AS scopes (tenant, scope, key)
    LEFT JOIN totals USING (tenant, scope, key)"""
_HOLD = """
    INSERT INTO holds VALUES ($1, $2, $3, $4, $6, clock_timestamp() + make_interval(secs => $7), $5)
    ON CONFLICT (id) DO UPDATE SET usd = excluded.usd, expires = excluded.expires"""
# A settlement that failed may have been committed, and its caller sends those charges again. So the next one takes it
# back if it has a receipt, and otherwise uses up that receipt, which keeps a delayed copy out.
_SETTLE = """
    SELECT settle_with_users($1, $2, $3), (
        SELECT count(settle_with_users(undoing, CASE WHEN first_time(receipt) THEN '[]' ELSE opposite END, '[]'))
        FROM json_to_recordset($4) AS failed (receipt uuid, undoing uuid, opposite json)
    )"""
_SUMMED = (*_COUNTS, "cost_usd", "unpriced")
_FORGET_SESSION = f"""
    WITH moved AS (DELETE FROM charges WHERE tenant = $1 AND session = $2 RETURNING *),
        total AS (DELETE FROM totals WHERE tenant = $1 AND scope = 'session' AND key = $2),
        held AS (UPDATE holds SET session = '(deleted)' WHERE tenant = $1 AND session = $2)
    INSERT INTO charges AS known SELECT tenant, day, '(deleted)', model, {", ".join(_SUMMED)} FROM moved ORDER BY 2, 4
    ON CONFLICT (tenant, day, session, model)
    DO UPDATE SET {", ".join(f"{name} = known.{name} + excluded.{name}" for name in _SUMMED)}"""
_FORGET_USER = """
    WITH held AS (UPDATE holds SET owner = '' WHERE tenant = $1 AND starts_with(owner, $2))
    DELETE FROM totals WHERE tenant = $1 AND scope IN ('user', 'user_day') AND starts_with(key, $2)"""


def _keys(reservation: Reservation) -> list[str]:
    keys = reservation.id, reservation.tenant, reservation.session_id, reservation.day, reservation.user
    return [escape(key) for key in keys]


def _row(charge: Charge, sign: int = 1) -> dict[str, object]:
    return {
        "tenant": escape(charge.tenant),
        "day": escape(charge.day),
        "session": escape(charge.session_id),
        "owner": escape(charge.user),
        "model": escape(charge.model),
        "cost_usd": sign * (charge.usage.cost_usd or 0),
        "unpriced": sign * charge.unpriced,
        **{name: sign * getattr(charge.usage, name) for name in _COUNTS},
    }


class PostgresLedger(Ledger):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._failed: list[dict[str, object]] = []

    async def reserve(self, reservation: Reservation) -> Grant:
        keys = _keys(reservation)

        async def decide(db: Connection) -> Grant:
            await db.rows("BEGIN")
            await db.rows("SELECT pg_advisory_xact_lock(hashtext(current_schema() || ' holds'), hashtext($1))", keys[1])
            sums = await db.rows(_SUMS, *keys)
            grant = reservation.decide({row[0]: float(row[1]) for row in sums}, {row[0]: float(row[2]) for row in sums})
            if grant.status == "granted":
                await db.rows(_HOLD, *keys, grant.usd, reservation.seconds)
            await db.rows("COMMIT")
            return grant

        lock_takers = self._database.pool.lock_takers
        self._database.require_open()
        await lock_takers.acquire()
        try:
            with self._database.failing_as(LedgerError):
                return await self._database.run(decide)
        finally:
            lock_takers.release()

    async def renew(self, reservation: Reservation, usd: float) -> None:
        with self._database.failing_as(LedgerError):
            await self._database.rows(_HOLD, *_keys(reservation), usd, reservation.seconds)

    async def settle(self, charges: Sequence[Charge], release: Sequence[str] = ()) -> None:
        receipt, failed = str(uuid4()), self._failed[:]
        lists = [_row(charge) for charge in charges], [escape(key) for key in release], failed
        try:
            with self._database.failing_as(LedgerError):
                await self._database.rows(_SETTLE, receipt, *(json.dumps(x, ensure_ascii=False) for x in lists))
        except LedgerError:
            opposite = [_row(charge, -1) for charge in charges]
            self._failed.append({"receipt": receipt, "undoing": str(uuid4()), "opposite": opposite})
            raise
        self._failed = [settlement for settlement in self._failed if settlement not in failed]

    async def charges(self, tenant: str, *, since: str = "") -> Sequence[Charge]:
        query = f"""
            SELECT session, day, model, cost_usd, unpriced, {", ".join(_COUNTS)} FROM charges
            WHERE tenant = $1 AND day >= $2 ORDER BY day, session, model"""
        with self._database.failing_as(LedgerError):
            rows = await self._database.rows(query, escape(tenant), escape(since))
        return [
            Charge(
                tenant,
                unescape(session),
                unescape(day),
                unescape(model),
                Usage(*map(int, counts)).replace(cost_usd=float(cost)),
                int(unpriced),
            )
            for session, day, model, cost, unpriced, *counts in rows
        ]

    async def forget_session(self, tenant: str, session_id: str) -> None:
        with self._database.failing_as(LedgerError):
            await self._database.rows(_FORGET_SESSION, escape(tenant), escape(session_id))

    async def user_spending(self, tenant: str, user: str) -> Mapping[str, float]:
        query = "SELECT key, usd FROM totals WHERE tenant = $1 AND scope = 'user_day' AND starts_with(key, $2)"
        with self._database.failing_as(LedgerError):
            rows = await self._database.rows(query, escape(tenant), escape(user))
        return {unescape(key).partition(" ")[2]: float(usd) for key, usd in rows}

    async def forget_user(self, tenant: str, user: str | None) -> None:
        with self._database.failing_as(LedgerError):
            await self._database.rows(_FORGET_USER, escape(tenant), escape(user or ""))
