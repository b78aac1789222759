"""Walking a graph in rounds. Each attempt at a run walks from the start, and the journal answers for what is done."""

from __future__ import annotations

import inspect
import math
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import anyio

from seamline import gather, suggest
from seamline_graph._parts import END, START, Node, WorkflowError, label
from seamline_graph._plan import Plan, conflict
from seamline_graph._state import Data
from seamline_graph._visit import Context, Outcome, Visit

_MANY = (list, tuple, set, frozenset)
_ESCAPES = str.maketrans({"%": "%25", "/": "%2F", "#": "%23"})


@dataclass(slots=True)
class _Arrival:
    """Branches that have reached a node. `seen` numbers the last write to each field that came before them."""

    seen: dict[str, int]
    error: str | None


class Walk:
    def __init__(self, context: Context, plan: Plan, data: Data, prefix: str = "", deadline: float = math.inf) -> None:
        self.context, self.plan, self.data, self.prefix, self.deadline = context, plan, data, prefix, deadline
        self.updates: list[Data] = []
        self._waiting: dict[str, _Arrival] = {}
        self._visits: Counter[str] = Counter()
        self._came_from: dict[str, str] = {}
        self._last_write: dict[str, tuple[int, str]] = {}

    async def finish(self) -> None:
        await self._leave(START, f"{self.prefix}{START}", {})
        yielded = time.monotonic()
        while self._waiting:
            if time.monotonic() > yielded + 0.01:  # nodes that never wait must not keep out a cancel, or other runs
                await anyio.lowlevel.checkpoint()
                yielded = time.monotonic()
            visits = [self._visit(self.plan.nodes[name], self._waiting.pop(name)) for name in self._ready()]
            outcomes = await gather([visit.make for visit in visits], self.context.max_parallel)
            done = list(zip(visits, outcomes, strict=True))
            for visit, outcome in done:
                self._write(visit, outcome)
            for visit, outcome in done:
                if outcome.detour:
                    self._arrive(visit.node.name, outcome.detour, visit.seen, outcome.error)
                else:
                    await self._leave(visit.node.name, visit.key, visit.seen)

    def _ready(self) -> list[str]:
        """In the order of their declaration, which is the order in which reducers get their writes."""
        if len(self._waiting) == 1:
            return list(self._waiting)
        names = sorted(self._waiting, key=self.plan.order.__getitem__)
        return [name for name in names if self._waiting.keys().isdisjoint(self.plan.awaited.get(name, ()))] or names

    def _visit(self, node: Node, arrival: _Arrival) -> Visit:
        self._visits[node.name] += 1
        if (number := self._visits[node.name]) > (limit := self.context.max_visits or self.plan.max_visits):
            self.context.run.stop(
                f"The loop {self._loop(node.name)} has not ended after {limit:,} visits to '{node.name}'. "
                "Mend its condition, or raise max_visits and resume with --allow-changed."
            )
        key = f"{self.prefix}{node.name.translate(_ESCAPES)}#{number}"
        return Visit(
            self.context, self.plan, node, key, self.data, arrival.seen, arrival.error, self.deadline, _descend
        )

    def _loop(self, name: str) -> str:
        trail: list[str] = []
        while name not in trail and name in self._came_from:
            trail.append(name)
            name = self._came_from[name]
        return " > ".join([name, *reversed(trail[trail.index(name) if name in trail else 0 :])])

    def _write(self, visit: Visit, outcome: Outcome) -> None:
        name, seen = visit.node.name, visit.seen
        for update in outcome.updates:
            self.updates.append(update)
            for key in update:
                if key in self.plan.shape.reducers:
                    continue
                number, writer = self._last_write.get(key, (0, name))
                if seen.get(key, 0) < number and writer != name and self.data[key] != update[key]:
                    raise WorkflowError(conflict(writer, name, key))
                seen[key] = len(self.updates)
                self._last_write[key] = seen[key], name
            try:
                checked = visit.data is self.data and visit.tried and visit.tried[0] == update and visit.tried[1]
                self.data = checked or self.plan.shape.updated(self.data, update)
            except ValueError as error:
                raise WorkflowError(f"What node '{name}' gave does not fit the state: {error}.") from error

    async def _leave(self, name: str, key: str, seen: dict[str, int]) -> None:
        targets = self.plan.always[name]
        if name in self.plan.choices:
            marks, key = self.context.marks, f"{key} led to"
            chosen = marks.earlier.get(key)
            if chosen is None or any(to != END and to not in self.plan.nodes for to in chosen):
                if not (chosen := await self._choose(name)) and not targets:
                    raise WorkflowError(f"No edge leads on from '{name}'. Add one for this case, if only to END.")
                marks.set(key, chosen)
            targets = [*targets, *chosen]
        for target in targets:
            self._arrive(name, target, seen)

    async def _choose(self, name: str) -> list[str]:
        chosen: list[str] = []
        for edge in self.plan.choices[name]:
            try:
                given = edge.choose(self.plan.shape.typed(self.data))
                given = await given if type(given) is not str and inspect.isawaitable(given) else given
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                raise WorkflowError(f"{edge.place}The condition after '{name}' raised {cause}") from error
            for key in (given,) if type(given) is str else map(label, given if isinstance(given, _MANY) else [given]):
                if key not in edge.targets:
                    hint = suggest(key, edge.targets)
                    raise WorkflowError(f"The route after '{name}' chose {key!r:.80}, which it does not list. {hint}")
                chosen += edge.targets[key]
        return chosen

    def _arrive(self, source: str, name: str, seen: dict[str, int], error: str | None = None) -> None:
        if name != END:
            self._came_from[name] = source
            if (arrival := self._waiting.get(name)) is None:
                self._waiting[name] = _Arrival(dict(seen), error)
                return
            arrival.seen |= {key: number for key, number in seen.items() if number > arrival.seen.get(key, 0)}
            if error:
                arrival.error = f"{arrival.error}\n{error}" if arrival.error else error


async def begin(context: Context, plan: Plan, given: Data, prefix: str = "") -> Data:
    """The first state, in a step, since a default may be the time or a random id. Raises ValueError."""
    data = plan.shape.initial(given)
    resumed = True

    async def first_time() -> Data:
        nonlocal resumed
        resumed = False
        return data

    recorded: Data = await context.run.step(f"{prefix}{START}", first_time, replay="idempotent")
    if resumed and not prefix:  # a new run has no marks, and so does not pay for reading its session
        await context.marks.load()
    return {key: recorded.get(key, value) for key, value in data.items()}  # a changed graph may have other fields


async def _descend(visit: Visit, key: str, given: Data, deadline: float) -> Any:
    """Walk a subgraph in the same run. Gives its output or, without `into`, its writes to the fields that both have."""
    inner, outer = visit.node.work, visit.plan.shape
    data = await begin(visit.context, inner, given, f"{key}/")
    await (walk := Walk(visit.context, inner, data, f"{key}/", deadline)).finish()
    if visit.node.into:
        return inner.shape.output(walk.data, inner.output)
    reduced = outer.reducers.keys() & inner.shape.reducers.keys()
    parts = [{name: value for name, value in update.items() if name in reduced} for update in walk.updates]
    last = {name: walk.data[name] for update in walk.updates for name in update if name in outer.types.keys() - reduced}
    return [update for update in (*parts, last) if update]
