"""One budget's view of a run and its descendants, while they execute."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn
from weakref import WeakValueDictionary

import anyio

from seamline import Run, Usage
from seamline_budget._ledger import Charge, Ledger, user_key
from seamline_budget._options import Limits, Options, limits_for
from seamline_budget._progress import Trail
from seamline_budget._sqlite import SqliteLedger

log = logging.getLogger("seamline.budget")
NO_ROOM = "the rest does not cover the next reply"
_OPEN: WeakValueDictionary[int, Account] = WeakValueDictionary()


def stop(run: Run, option: str, limit: float, detail: str, *, is_computed: bool = False) -> NoReturn:
    """Stop a run at a limit, and say how to go on."""
    import shlex

    shown = f"{limit:.9f}".rstrip("0").rstrip(".")
    if is_computed:
        remedy = "The run can be resumed once there is room under the limit"
    elif run.parent:
        remedy = f"The limit is an option of the agent '{run.owner.agent.name}'"
    else:
        remedy = f"For a higher limit: kernel resume {shlex.quote(run.id)} --set budget.{option}=N --allow-changed"
    run.stop(f"{option} ({shown}) was reached: {detail}. {remedy}")


class Account:
    """What must outlast the process is in `state`. The rest lives as long as a hook of the tree holds the account."""

    def __init__(self, budget: Options, limits: Limits, owner: Run) -> None:
        self.budget, self.owner, self.state = budget, owner, owner.state
        self.limits = limits
        self.user = user_key(owner.tenant, owner.user)
        self.holds: dict[str, tuple[int, float]] = {}  # tokens and dollars, for each request under way
        self.released: anyio.Event | None = None
        self.replied: dict[str, float] = {}  # when each run last heard from its model
        self.trails: dict[str, Trail] = {}  # by run
        self.limit_refusers: set[str] = set()  # models that took no output limit as high as the money allows
        self.uncapped_models: set[str] = set()  # those of which the user knows that they take no cap on hosted tools
        self.charges: list[Charge] = []  # not in the ledger yet
        self.releases: list[str] = []
        self._ledger: Ledger | None = None
        self.write_failed = False
        self.unpriced_models: set[str] = set()  # those that the ledger has been told of
        self._writing = anyio.Lock(fast_acquire=True)
        self._seconds: float = self.state.get("seconds", 0)
        self._since = time.monotonic()
        self._questions: dict[str, str] = {}  # that a person is looking at, with their runs
        self._members: set[str] = set()
        root = owner
        while parent := root.parent:
            root = parent
        self.session_id = root.session_id

    @staticmethod
    async def of(budget: Options, run: Run) -> Account:
        owner = run.owner
        key = id(owner.state)  # one object for each plugin and attempt, which the account keeps alive
        account = _OPEN.get(key)
        if account is None:
            limits = await limits_for(budget, owner)
            account = _OPEN.setdefault(key, Account(budget, limits, owner))  # another hook may have come meanwhile
        return account

    def stop_at(self, option: str, detail: str) -> NoReturn:
        """Stop the tree at one of the run's limits."""
        is_computed = callable(getattr(self.budget, option))
        stop(self.owner, option, getattr(self.limits, option) or 0, detail, is_computed=is_computed)

    @contextmanager
    def member(self, run: Run) -> Iterator[None]:
        """Surround a run of the tree. A child commits more often than its owner, so after a crash it knows more."""
        if run.id == self.owner.id:
            self._count_lost_requests()
        else:
            self._seconds = max(self._seconds, run.state.get("seconds", 0))
            self._add_calls(run, run.state.get("own_calls", 0) - self.state.get(f"calls of {run.id}", 0))
        self._members.add(run.id)
        try:
            yield
        finally:
            self._members.discard(run.id)
            self.seconds_left(run)
            self._questions = {key: asker for key, asker in self._questions.items() if asker != run.id}
            self.replied.pop(run.id, None)
            self.trails.pop(run.id, None)
            if not self._members:
                _OPEN.pop(id(self.state), None)

    # Time

    def seconds_left(self, run: Run) -> float:
        if (limit := self.limits.max_seconds) is None:
            return math.inf
        now = time.monotonic()
        self._seconds += 0 if self._questions else now - self._since
        self._since = now
        self.state["seconds"] = run.state["seconds"] = round(self._seconds, 3)
        return limit - self._seconds

    def waiting(self, run: Run, question_id: str, waits: bool) -> None:
        self.seconds_left(run)
        if waits and run.id in self._members:  # the event may come after its run has paused
            self._questions[question_id] = run.id
        else:
            self._questions.pop(question_id, None)

    def out_of_time(self) -> NoReturn:
        self.stop_at("max_seconds", f"the run has taken {self._seconds:.1f} s")

    # Tool calls

    def count_call(self, run: Run, name: str) -> None:
        if (limit := self.limits.max_tool_calls) is not None and self.state.get("calls", 0) >= limit:
            self.stop_at("max_tool_calls", f"'{name}' has not run")
        if run.id != self.owner.id:
            run.state["own_calls"] = run.state.get("own_calls", 0) + 1
        self._add_calls(run, 1)

    def _add_calls(self, run: Run, number: int) -> None:
        if number:
            self.state["calls"] = self.state.get("calls", 0) + number
            if run.id != self.owner.id:
                self.state[f"calls of {run.id}"] = run.state["own_calls"]

    # Side calls

    def count_side_call(self, run: Run, purpose: str) -> None:
        """Each run's are counted from its last turn on, so `max_turns` bounds the total."""
        limit = self.budget.max_side_calls
        turn, made = run.state.get("side_calls", (0, 0))
        if turn != run.turns:
            made = 0
        if limit and made >= limit:
            stop(self.owner, "max_side_calls", limit, f"the plugin '{purpose}' wants another in the same turn")
        run.state["side_calls"] = [run.turns, made + 1]

    # Tokens and dollars

    @property
    def usd(self) -> float:
        """What counts against `max_usd`: all that has a price, and estimates of the requests that have none."""
        usage = self.owner.usage
        return float((usage.cost_usd or usage.priced_part_usd) + self.state.get("estimated_usd", 0))

    @property
    def tokens(self) -> int:
        return int(self.owner.usage.total_tokens + self.state.get("estimated_tokens", 0))

    def add_estimate(self, tokens: int, usd: float) -> None:
        for name, amount in ("estimated_tokens", tokens), ("estimated_usd", usd):
            if amount:
                self.state[name] = self.state.get(name, 0) + amount

    def note_request(self, request_id: str, tokens: int, usd: float, model: str) -> None:
        """Keep the estimate of a request under way. Only the account that is to report its loss gets the `model`."""
        self.state.setdefault("in_flight", {})[request_id] = [tokens, usd, model]

    def forget_request(self, request_id: str) -> None:
        in_flight = self.state.get("in_flight", {})
        if in_flight.pop(request_id, None) and not in_flight:
            del self.state["in_flight"]

    def _count_lost_requests(self) -> None:
        """Those that were under way when the process died. Their cost is unknown, so the run's is too."""
        for tokens, usd, model in self.state.pop("in_flight", {}).values():
            self.add_estimate(tokens, usd)
            if model:
                self.owner.count(Usage(requests=1), model)

    def check(self, run: Run) -> None:
        """Stop if time or tokens have run out."""
        if self.seconds_left(run) <= 0:
            self.out_of_time()
        if (limit := self.limits.max_tokens) is not None and self.tokens >= limit:
            self.stop_at("max_tokens", f"{self.tokens:,} tokens are used")

    def out_of_dollars(self, why: str = NO_ROOM) -> NoReturn:
        self.stop_at("max_usd", f"${self.usd:.4f} is spent, and {why}")

    def release(self, hold: str) -> None:
        if self.holds.pop(hold, None) and self.released:
            self.released.set()
            self.released = None

    # The ledger

    async def ledger(self) -> Ledger:
        if self._ledger is None:
            self._ledger = await self.owner.seams.spending_ledger(agent=self.owner.agent) or SqliteLedger()
        return self._ledger

    async def write(self, *, must: bool = False) -> None:
        """Send what is pending to the ledger. After a failure it is kept for the next time."""
        with anyio.CancelScope(shield=True):
            async with self._writing:  # in turn, or a release could overtake the charge that a sibling took along
                await self._write(must)

    async def _write(self, must: bool) -> None:
        if not (self.charges or self.releases):
            return
        charges, releases, self.charges, self.releases = self.charges, self.releases, [], []
        try:
            await (await self.ledger()).settle(charges, releases)
        except Exception as error:
            self.charges += charges
            self.releases += releases
            if must:
                raise
            if not self.write_failed:
                self.write_failed = True
                log.warning("Spending is not being recorded. %s", error)
