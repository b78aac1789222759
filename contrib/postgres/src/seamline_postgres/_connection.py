"""One connection, driven through psycopg's libpq interface.

psycopg's own async classes need asyncio, and drop the connection when anyio cancels a statement.
"""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import anyio
import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.pq import ConnStatus, DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from seamline_postgres._address import Address
from seamline_postgres._failures import LOST, TIMED_OUT, Failure

Rows = list[list[Any]]  # each value is text or None
GRACE_SECONDS = 1  # a cancel waits this long for the statement in flight, which keeps the connection usable


class Connection:
    def __init__(self, owner: psycopg.Connection[Any], timeout: float) -> None:
        self._owner, self._pq, self.timeout = owner, owner.pgconn, timeout
        self._pq.nonblocking = 1
        self.settings: object = None  # those that were last made on it
        _open.add(self)

    @classmethod
    async def open(cls, address: Address, timeout: float) -> Connection:
        def connect() -> Connection | Failure:
            try:
                return cls(psycopg.connect(make_conninfo("", **address.parameters), autocommit=True), timeout)
            except (psycopg.Error, UnicodeError) as error:  # not chained: it carries the connection's parameters
                return Failure.to_connect(address.masked(str(error)))

        made = await anyio.to_thread.run_sync(connect, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
        if isinstance(made, Failure):
            raise made
        return made

    def __del__(self) -> None:
        self.close()  # for one that was made after its caller had been cancelled

    def close(self) -> None:
        self._owner.close()

    def disown(self) -> None:
        """Close a forked child's copy, without the goodbye that would end the connection for its parent."""
        with suppress(psycopg.Error), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self._pq.socket)
        self.close()

    @property
    def idle(self) -> bool:
        return self._pq.status == ConnStatus.OK and self._pq.transaction_status == TransactionStatus.IDLE

    async def rows(self, query: str, *values: object) -> Rows:
        """One round trip. Without values, the query may be several statements, and the last gives the rows."""
        results: list[PGresult] = []
        try:
            if values:
                self._pq.send_query_params(query.encode(), [None if v is None else str(v).encode() for v in values])
            else:
                self._pq.send_query(query.encode())
            with anyio.move_on_after(GRACE_SECONDS, shield=True) as grace:
                await self._collect(results)
            if grace.cancelled_caught:
                with anyio.fail_after(self.timeout):
                    await self._collect(results)
        except TimeoutError:
            raise Failure(TIMED_OUT, f"no reply came within {self.timeout:g} seconds") from None
        except (psycopg.OperationalError, OSError) as error:
            raise Failure(LOST, str(error)) from None
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                code = result.error_field(DiagnosticField.SQLSTATE) or LOST.encode()
                text = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
                raise Failure(code.decode(), text.decode(errors="replace"))
        last, columns = results[-1], range(results[-1].nfields)
        return [[_text(last.get_value(row, column)) for column in columns] for row in range(last.ntuples)]

    async def _collect(self, results: list[PGresult]) -> None:
        pq = self._pq
        while pq.flush():
            await anyio.wait_writable(pq.socket)
            pq.consume_input()
        while True:
            while pq.is_busy():
                await anyio.wait_readable(pq.socket)
                pq.consume_input()
            if (result := pq.get_result()) is None:
                return
            results.append(result)

    async def notifications(self, seconds: float) -> list[str]:
        """The payloads of those that have come, or of the next within so many seconds."""
        payloads: list[str] = []
        try:
            with suppress(TimeoutError), anyio.fail_after(seconds):
                while True:
                    self._pq.consume_input()
                    while notification := self._pq.notifies():
                        payloads.append(notification.extra.decode(errors="replace"))
                    if payloads:
                        break
                    await anyio.wait_readable(self._pq.socket)
        except (psycopg.OperationalError, OSError) as error:
            raise Failure(LOST, str(error)) from None
        return payloads


_open: WeakSet[Connection] = WeakSet()


def _disown_all() -> None:
    for connection in list(_open):
        connection.disown()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_disown_all)


def _text(value: bytes | None) -> str | None:
    return None if value is None else value.decode()
