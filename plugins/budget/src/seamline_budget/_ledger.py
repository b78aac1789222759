"""The interface of a ledger."""

from __future__ import annotations

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from seamline import Agent, SeamlineError, Usage, hookspec

Scope = Literal["session", "day", "tenant", "user", "user_day"]
DELETED = "(deleted)"


class LedgerError(SeamlineError):
    """The ledger cannot be read or written."""


def user_key(tenant: str, user: str) -> str:
    """What a ledger knows a user by, so that it holds no name. It is empty for a run that has no user."""
    return hashlib.sha256(json.dumps([tenant, user]).encode()).hexdigest()[:32] if user else ""


class Charge(NamedTuple):
    """Use of one model. `day` is a UTC date, and `usage.cost_usd` leaves out the `unpriced` requests.

    `user` is a digest of the session's owner, or empty. It is only for the totals of the scopes "user" and "user_day".
    A negative cost takes back an estimate that was charged before its request.
    """

    tenant: str
    session_id: str
    day: str
    model: str
    usage: Usage
    unpriced: int = 0
    user: str = ""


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
    user: str = ""

    def decide(self, spent: Mapping[Scope, float], held: Mapping[Scope, float]) -> Grant:
        """The rule that every ledger applies, given each limited scope's charges and live reservations."""
        if not self.limits.keys() <= spent.keys():
            raise LedgerError("This ledger keeps no totals for users. Remove max_user_usd and max_user_day_usd.")
        left = {scope: round(limit - spent[scope], 9) for scope, limit in self.limits.items()}
        tightest = min(left, key=left.__getitem__)
        if left[tightest] < self.least:
            # What is spent includes an estimate of each request under way, which its end will take back.
            return Grant("busy" if held[tightest] else "refused", 0, tightest, spent[tightest])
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
    """What has been spent and reserved. Sessions, days and users are per tenant. Failures are LedgerError."""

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

    async def user_spending(self, tenant: str, user: str) -> Mapping[str, float]:
        """A user's dollars, by day. `user` is the digest that their charges had."""
        return {}

    async def forget_user(self, tenant: str, user: str | None) -> None:
        """Drop a user's totals, or with None those of all the tenant's users. The day's and the tenant's stay."""


class LedgerSeams(Protocol):
    @hookspec("exclusive")
    def spending_ledger(self, agent: Agent[Any]) -> Ledger | None:
        """Return the ledger, in which spending is stored.

        With None, it is a SQLite file under SEAMLINE_HOME. Runs while the lifespans are open: when a run first needs
        the ledger, and for `kernel usage`. A run and its children all use the ledger of the outermost budget. An
        exception counts as a failure of the ledger.
        """
