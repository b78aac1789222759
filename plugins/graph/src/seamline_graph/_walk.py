"""Walking a graph. Each attempt at a run walks from the start, and the journal answers for what is done."""

from __future__ import annotations

import inspect
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import anyio
from anyio.abc import TaskGroup
from pydantic_core import to_json

from seamline import Paused, Stopped, gather, suggest
from seamline_graph._context import Context, Place
from seamline_graph._marks import VISIT
from seamline_graph._parts import EDIT, END, START, WorkflowError, label
from seamline_graph._plan import Plan
from seamline_graph._schedule import Schedule, Slot
from seamline_graph._state import Data
from seamline_graph._views import Order, View, merged
from seamline_graph._visit import Outcome, Visit

MAX_RECORDED_STATE = 4_000  # bytes. A larger state is not repeated with each visit: `history` works it out.
_MANY = (list, tuple, set, frozenset)
_ESCAPES = str.maketrans({"%": "%25", "/": "%2F", "#": "%23"})


@dataclass(frozen=True, slots=True)
class _Branch:
    """A finished visit, on its way to the next node."""

    key: str
    name: str
    order: Order
    view: View
    detour: str | None = None
    error: str | None = None


class Walk:
    def __init__(self, context: Context, plan: Plan, data: Data, place: Place) -> None:
        self.context = context
        self.plan = plan
        self.place = place
        self._schedule = Schedule[_Branch](plan)
        self._in_rounds = context.in_rounds or plan.in_rounds
        self._start = _Branch(f"{place.prefix}{START}", START, (0, 0, 0), View(plan.shape, {}, known=data))
        self._everything = self._start.view  # in rounds, all that the earlier ones wrote
        self._last_round = [self._start.key]
        self._latest: dict[str, _Branch] = {}  # by node, its last finished visit
        self._visits: Counter[str] = Counter()
        self._came_from: dict[str, str] = {}
        self._running = 0
        self._raised: list[tuple[Order, BaseException]] = []
        self._last_allowed = math.inf  # the last round in which a visit may still start
        self._yielded = time.monotonic()

    def view(self) -> View:
        """What all the finished visits wrote. Raises WorkflowError if two conflict."""
        return merged([self._start.view, *(branch.view for branch in self._latest.values())])

    async def finish(self) -> None:
        start = self._start
        after = list(self.place.after)
        if self.context.seed:
            self.context.seed.take(start.key, after)
        self._record(start.key, START, start.order, after, [start.view.data], start.view.data)
        await self._leave(start, start.view.data)
        if self._in_rounds:
            await self._go_in_rounds()
        else:
            await self._go_as_ready()

    async def _go_as_ready(self) -> None:
        async with anyio.create_task_group() as tasks:
            await self._follow(self._start_ready(tasks), tasks)
        if self._raised:
            # A failure comes before a stop, and that before a pause. Of two alike, timing must not pick one.
            self._raised.sort(key=lambda item: (isinstance(item[1], Paused), isinstance(item[1], Stopped), item[0]))
            raise self._raised[0][1]

    def _start_ready(self, tasks: TaskGroup) -> Slot[_Branch] | None:
        """Give each visit that may start a task, except the first, which the caller goes on with."""
        slots = self._schedule.start_ready(self.context.max_parallel - self._running, self._last_allowed)
        self._running += len(slots)
        for slot in slots[1:]:
            tasks.start_soon(self._follow, slot, tasks)
        return slots[0] if slots else None

    async def _follow(self, slot: Slot[_Branch] | None, tasks: TaskGroup) -> None:
        while slot:
            try:
                branch = await self._visit(slot)
                await self._leave(branch, branch.view.data)
                self._schedule.finish(slot.name)
                if self._running == 1:
                    branch.view.forget_earlier()
            except (Exception, Paused, Stopped) as raised:
                self._raised.append(((slot.round, self.plan.order[slot.name], 0), raised))
                if isinstance(raised, Stopped):
                    self._last_allowed = 0
                elif not isinstance(raised, Paused):
                    self._last_allowed = min(self._last_allowed, slot.round)
            self._running -= 1
            slot = self._start_ready(tasks)

    async def _go_in_rounds(self) -> None:
        """Each round waits for the last and sees all that it wrote, as do the routes that leave that one."""
        number = 1
        while slots := self._schedule.start_round(number):
            jobs = [lambda slot=slot: self._visit(slot) for slot in slots]
            branches = await gather(jobs, self.context.max_parallel)
            self._everything = merged([self._everything, *(branch.view for branch in branches)])
            self._everything.forget_earlier()
            self._last_round = [branch.key for branch in branches]
            for branch in branches:
                await self._leave(branch, self._everything.data)
                self._schedule.finish(branch.name)
            number += 1

    # One visit

    async def _visit(self, slot: Slot[_Branch]) -> _Branch:
        if time.monotonic() > self._yielded + 0.01:  # nodes that never wait must not keep out a cancel, or other runs
            await anyio.lowlevel.checkpoint()
            self._yielded = time.monotonic()
        name = slot.name
        key = self._next_key(name)
        order = (slot.round, self.plan.order[name], 0)
        arrived = sorted(slot.branches, key=lambda branch: branch.order)
        # A node also sees its own last visit, though no edge may lead from that one to this.
        sources = {branch.key: branch for branch in [*arrived, self._latest.get(name)] if branch}
        after = self._last_round if self._in_rounds else list(sources)
        view = merged([branch.view for branch in sources.values()])
        data = self._everything.data if self._in_rounds else view.data

        seed = self.context.seed
        edited = seed and self._edit(f"{key} before", name, (*order[:2], -1), after, view, data)
        view, data, after = edited or (view, data, after)
        kept = seed.take(key, after) if seed else None
        result = None
        if kept:
            outcome = Outcome(kept["updates"], kept.get("detour"), kept.get("error"))
        else:
            error = "\n".join(branch.error for branch in arrived if branch.error) or None
            path, rank = f"{self.place.path}{name}/", (*self.place.rank, *order)
            place = Place(f"{key}/", path, after, self.place.deadline, self.place.is_item, rank)
            visit = Visit(self.context, self.plan, self.plan.nodes[name], key, data, error, place, _descend)
            self.context.unfinished[key] = self.place.path + name
            outcome = await visit.make()
            del self.context.unfinished[key]
            if data is view.data and visit.tried and [visit.tried[0]] == outcome.updates:
                result = visit.tried[1]

        sees_only_its_branch = data is view.data
        view = view.then(order, name, outcome.updates, result)
        data = view.data if sees_only_its_branch else self._applied(data, outcome.updates)
        extras = {"detour": outcome.detour, "error": outcome.error, "kept": bool(kept)}
        self._record(key, name, order, after, outcome.updates, data, extras)
        edited = seed and self._edit(f"{key} after", name, (*order[:2], 1), [key], view, data)
        if edited:
            view, data, (key,) = edited
        branch = self._latest[name] = _Branch(key, name, order, view, outcome.detour, outcome.error)
        return branch

    def _applied(self, data: Data, updates: Sequence[Data]) -> Data:
        for update in updates:
            data = self.plan.shape.updated(data, update)
        return data

    def _next_key(self, name: str) -> str:
        self._visits[name] += 1
        limit = self.context.max_visits or self.plan.max_visits
        if self._visits[name] > limit:
            self.context.run.stop(
                f"The loop {self._loop(name)} has not ended after {limit:,} visits to '{name}'. "
                "Fix its condition, or raise max_visits and resume with --allow-changed."
            )
        return f"{self.place.prefix}{name.translate(_ESCAPES)}#{self._visits[name]}"

    def _loop(self, name: str) -> str:
        trail: list[str] = []
        while name not in trail and name in self._came_from:
            trail.append(name)
            name = self._came_from[name]
        return " > ".join([name, *reversed(trail[trail.index(name) if name in trail else 0 :])])

    def _edit(
        self, key: str, name: str, order: Order, after: list[str], view: View, data: Data
    ) -> tuple[View, Data, list[str]] | None:
        """Apply a fork's edit, if it has one at this point. It is recorded like a visit."""
        seed = self.context.seed
        if seed is None or key not in seed.edits:
            return None
        seed.take(key, after)  # an earlier fork's edit, if the visits after it are kept too
        if self._in_rounds:  # it replaces what any earlier round wrote
            view = merged([self._everything, view])
        updates = [{EDIT: seed.edits[key]}] if seed.edits[key] else []
        data = self._applied(data, updates)
        self._record(key, name, order, after, updates, data, {"edit": True})
        return view.then(order, f"the edit at {name}", updates), data, [key]

    def _record(
        self,
        key: str,
        name: str,
        order: Order,
        after: list[str],
        updates: Sequence[Data],
        data: Data,
        extras: Data | None = None,
    ) -> None:
        """Tell the journal and the stream of a finished visit: once in a run, though each attempt comes by."""
        if key in self.context.marks.visited:
            return
        run = self.context.run
        node = self.place.path + name
        record: Data = {"node": node, "updates": updates}
        if name != START and len(to_json(data)) <= MAX_RECORDED_STATE:
            record["state"] = data
        record.update(key=key, after=after, order=order)
        record.update({field: value for field, value in (extras or {}).items() if value})
        if self._in_rounds and name == START:
            record["in_rounds"] = True
        run.record(VISIT, record)
        if self.context.is_guarded:
            run.emit("state", {"node": node, "key": key})
        else:
            run.emit("state", {"node": node, "key": key, "updates": updates, "state": data})

    # Edges

    async def _leave(self, branch: _Branch, data: Data) -> None:
        targets = [branch.detour] if branch.detour else self.plan.always[branch.name]
        if branch.name in self.plan.choices and not branch.detour:
            chosen = await self._route(branch, data)
            if not chosen and not targets:
                raise WorkflowError(f"No edge leads on from '{branch.name}'. Add one for this case, if only to END.")
            targets = [*targets, *chosen]
        for target in dict.fromkeys(targets):
            if target != END:
                self._came_from[target] = branch.name
                self._schedule.arrive(target, branch.order[0] + 1, branch)

    async def _route(self, branch: _Branch, data: Data) -> list[str]:
        """The targets that the conditions chose, now or when the run first came by."""
        marks, seed = self.context.marks, self.context.seed
        mark = f"{branch.key} led to"
        chosen: list[str] | None = marks.earlier.get(mark)
        if chosen is not None and all(to == END or to in self.plan.nodes for to in chosen):
            return chosen
        is_kept = seed and seed.taken.issuperset(self._last_round if self._in_rounds else [branch.key])
        chosen = seed.routes.get(branch.key) if seed and is_kept else None
        if chosen is None or not set(chosen) <= set(self.plan.links[branch.name]):
            chosen = await self._choose(branch.name, data)
        if chosen or self.plan.always[branch.name]:
            marks.set(mark, chosen)
        return chosen

    async def _choose(self, name: str, data: Data) -> list[str]:
        chosen: list[str] = []
        for edge in self.plan.choices[name]:
            try:
                given = edge.choose(self.plan.shape.typed(data))
                if type(given) is not str and inspect.isawaitable(given):
                    given = await given
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                raise WorkflowError(f"{edge.place}The condition after '{name}' raised {cause}") from error
            for key in (given,) if type(given) is str else map(label, given if isinstance(given, _MANY) else [given]):
                if key not in edge.targets:
                    hint = suggest(key, edge.targets)
                    raise WorkflowError(f"The route after '{name}' chose {key!r:.80}, which it does not list. {hint}")
                chosen += edge.targets[key]
        return chosen


async def begin(context: Context, plan: Plan, data: Data, place: Place) -> Walk:
    """A walk from this first state, which is kept in a step, since a default may be the time or a random id."""
    key = f"{place.prefix}{START}"
    kept = context.seed.visits.get(key) if context.seed else None
    if context.seed and kept and kept["after"] == list(place.after) and context.seed.taken.issuperset(place.after):
        data = data | {name: value for name, value in kept["updates"][0].items() if name in plan.shape.types}
    in_rounds = context.in_rounds or bool(kept and kept.get("in_rounds"))
    resumed = True

    async def first_time() -> list[Any]:
        nonlocal resumed
        resumed = False
        return [data, {"in_rounds": in_rounds}]

    recorded = await context.run.step(key, first_time, replay="idempotent")
    if isinstance(recorded, dict):  # by the first release, whose runs all went in rounds
        recorded = [recorded, {"in_rounds": True}]
    if resumed and not place.prefix:  # a new run has no marks, and so does not pay for reading its session
        await context.marks.load()
    first, how = recorded
    known = {name: value for name, value in first.items() if name in plan.shape.types}  # the graph may have changed
    return Walk(replace(context, in_rounds=how["in_rounds"]), plan, data | known, place)


async def _descend(visit: Visit, place: Place, given: Data) -> Any:
    """Walk a subgraph in the same run. Gives its output or, without `into`, its writes to the fields that both have."""
    inner, outer = visit.node.work, visit.plan.shape
    walk = await begin(visit.context, inner, inner.shape.initial(given), place)
    await walk.finish()
    view = walk.view()
    if visit.node.into:
        return inner.shape.output(view.data, inner.output)
    reduced = outer.reducers.keys() & inner.shape.reducers.keys()
    updates: list[Data] = []
    replaced: Data = {}
    for write in view.writes():
        for update in write.updates:
            values = update.get(EDIT, update)
            replaced.update({name: view.data[name] for name in values if name in outer.types.keys() - reduced})
            shared = {name: value for name, value in values.items() if name in reduced}
            if shared:
                updates.append({EDIT: shared} if EDIT in update else shared)
    return [*updates, replaced] if replaced else updates
