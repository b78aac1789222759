"""The interface of a ledger."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from seamline import Agent, SeamlineError, Usage, hookspec

Scope = Literal["session", "day", "tenant"]
DELETED = "(deleted)"


class LedgerError(SeamlineError):
    """The ledger cannot be read or written."""


class Charge(NamedTuple):
    """Use of one model. `day` is a UTC date, and `usage.cost_usd` leaves out the `unpriced` requests."""

    tenant: str
    session_id: str
    day: str
    model: str
    usage: Usage
    unpriced: int = 0


class Reservation(NamedTuple):
    """Dollars wanted for one request: `most` if they fit under the limits, and no fewer than `least`."""

    id: str
    tenant: str
    session_id: str
    day: str
    least: float
    most: float
    limits: Mapping[Scope, float]
    seconds: float

    def decide(self, spent: Mapping[Scope, float], held: Mapping[Scope, float]) -> Grant:
        """The rule that every ledger applies, given each limited scope's charges and live reservations."""
        left = {scope: round(limit - spent[scope], 9) for scope, limit in self.limits.items()}
        tightest = min(left, key=left.__getitem__)
        if left[tightest] < self.least:
            return Grant("refused", 0, tightest, spent[tightest])
        usd = min(self.most, left[tightest])
        busy = any(held[scope] and left[scope] - held[scope] < usd for scope in left)
        return Grant("busy" if busy else "granted", 0 if busy else usd, tightest, spent[tightest])


class Grant(NamedTuple):
    """`scope` has the least room, and has `spent`. "busy" means that there may be room once others have settled."""

    status: Literal["granted", "busy", "refused"]
    usd: float
    scope: Scope
    spent: float


class Ledger(ABC):
    """What has been spent and reserved. Sessions and days are per tenant. Failures are LedgerError."""

    @abstractmethod
    async def reserve(self, reservation: Reservation) -> Grant:
        """Apply `reservation.decide` and hold what it grants, as one act among all processes. Never wait for room.

        The hold lapses after `reservation.seconds`.
        """

    @abstractmethod
    async def renew(self, reservation: Reservation, usd: float) -> None:
        """Hold `usd` for another `reservation.seconds`, even if the hold has lapsed."""

    @abstractmethod
    async def settle(self, charges: Sequence[Charge], release: Sequence[str] = ()) -> None:
        """Add the charges and drop the reservations with these ids, all or nothing."""

    @abstractmethod
    async def charges(self, tenant: str, *, since: str = "") -> Sequence[Charge]:
        """The totals for each session, day and model, from the day `since` on."""

    async def forget_session(self, tenant: str, session_id: str) -> None:
        """Move a deleted session's charges to the session "(deleted)". The day's and the tenant's totals stay.

        Without this, the ledger keeps the session's id.
        """


class LedgerSeams(Protocol):
    @hookspec("exclusive")
    def spending_ledger(self, agent: Agent[Any]) -> Ledger | None:
        """Give the ledger. With None it is a SQLite file under SEAMLINE_HOME.

        Runs inside the lifespans, when a run first needs the ledger, and for `kernel usage`. A tree of runs uses the
        ledger of its outermost budget. An exception counts as a failure of the ledger.
        """
