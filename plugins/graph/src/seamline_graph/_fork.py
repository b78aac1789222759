"""Forking a run at a node. The fork is a new run, which finds in its session the visits that it may reuse."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from seamline import Agent, ConfigError, Message, Run, RunResult, Stream, suggest
from seamline_graph._effects import Effect, effects_of
from seamline_graph._history import plan_at, snapshots, visits_of
from seamline_graph._marks import notes_in
from seamline_graph._parts import EDIT, START
from seamline_graph._plan import Plan
from seamline_graph._plugin import workflow_of
from seamline_graph._state import Data, fields_of

if TYPE_CHECKING:
    from seamline_sessions import StoredRun


@dataclass(frozen=True)
class Fork:
    """A run that has yet to start, in a session of its own. `effects` are those that its source has had already."""

    run_id: str
    session_id: str
    effects: list[Effect]
    _agent: Agent[Any] = field(repr=False)
    _source: StoredRun = field(repr=False)
    _tenant: str = field(repr=False)

    async def run(self, **options: Any) -> RunResult[Any]:
        """Start it, with the options of `Agent.run`, such as `deps`. From then on it is a run like any other."""
        return await self._agent.run(self._input(), **self._options(options))

    def stream(self, **options: Any) -> Stream[Any]:
        """`run`, as a stream."""
        return self._agent.stream(self._input(), **self._options(options))

    def _input(self) -> Message:
        message = self._source.state.run.input
        assert message  # since a node has run
        return message

    def _options(self, given: Data) -> Data:
        started = self._source.started
        for name in started.needs:
            if given.get(name) is None:
                raise ConfigError(f"Run {started.run_id} was started with {name}=, so its fork needs that too.")
        recorded = {"model": started.model, "settings": started.settings, "max_turns": started.max_turns}
        return recorded | given | {"run_id": self.run_id, "session_id": self.session_id, "tenant": self._tenant}


async def fork(
    agent: Agent[Any],
    run_id: str,
    *,
    before: str | None = None,
    after: str | None = None,
    state: Any = None,
    session_id: str | None = None,
    tenant: str = "",
    user: str | None = None,
) -> Fork:
    """Fork a run of this workflow. What depends on the place runs again, and the other visits' results are reused.

    Args:
        before: A node, for its last visit, or the key of one visit. That visit runs again.
        after: The same, but its result is kept, and its edges are chosen again.
        state: A dict or a model, whose values replace those of the fields at that place.
        user: If given, the run must be theirs.
    """
    from seamline_sessions import Sessions

    workflow = workflow_of(agent)
    async with Sessions.of(agent, tenant, user=user) as sessions:
        source = await sessions.read(run_id)
        seed, effects = plan_fork(workflow.graph, agent.wiring.name_of(workflow), source, before, after, state)
        seed["run_id"] = os.urandom(8).hex()

        async def plant(run: Run) -> None:
            run.session_state["fork"] = seed

        session = await sessions.rewind(source.session_id, before=run_id, new_id=session_id)
        title = f"Fork run {run_id} {'before' if before else 'after'} {before or after}"
        await agent.act(plant, plugin=workflow, title=title, session_id=session.session_id, tenant=tenant)
    return Fork(seed["run_id"], session.session_id, effects, agent, source, tenant)


def plan_fork(
    plan: Plan, plugin: str, source: StoredRun, before: str | None, after: str | None, state: Any
) -> tuple[Data, list[Effect]]:
    """What the fork is given, as JSON, and its source's effects. It writes nothing."""
    if source.started.parent_run_id:
        raise ConfigError(f"Run {source.run_id} is a child of run {source.started.parent_run_id}. Fork a root run.")
    if (before is None) == (after is None):
        raise ConfigError("Say where to fork: give one of before=NODE and after=NODE.")
    visits = visits_of(source)
    marks, _ = notes_in(source.entries)
    # A visit that paused or failed has no record, but it is a place to go on from.
    details = source.state.run.plugin_state.get(plugin, {}).get("details", {})
    places = {key: visit["node"] for key, visit in visits.items() if not visit.get("edit")}
    if before:
        places.update(details.get("unfinished", {}))
    target = _visit_named(before or after or "", places)
    edit_key = f"{target} {'before' if before else 'after'}"

    dropped = _dependants(visits, target, is_dropped=bool(before))
    kept = {key: visit for key, visit in visits.items() if key not in dropped}
    edits = {
        key: _values(visit) for key, visit in visits.items() if visit.get("edit") and (key in kept or key == edit_key)
    }
    edits[edit_key] = edits.get(edit_key, {}) | _checked_edit(plan, source, target, state)

    earlier = [Effect(**effect) for effect in details.get("effects", ())]
    effects = [replace(effect, kept=effect.kept and effect.key in kept) for effect in earlier]
    effects += [replace(effect, kept=effect.key in kept) for effect in effects_of(plan, source)]
    seed = {
        "source": source.run_id,
        "visits": {key: visit for key, visit in kept.items() if key != edit_key},
        "routes": {key: marks[f"{key} led to"] for key in kept if f"{key} led to" in marks},
        "edits": edits,
        "effects": [asdict(effect) for effect in effects],
    }
    return seed, effects


def _visit_named(name: str, places: Mapping[str, str]) -> str:
    found = [key for key, node in places.items() if name in (key, node) and key.rpartition("/")[2] != START]
    if not found:
        known = {node for key, node in places.items() if key.rpartition("/")[2] != START}
        raise ConfigError(f"The run has no such visit to {name!r:.80} to fork at. {suggest(name, known)}")
    return found[-1]


def _dependants(visits: Mapping[str, Data], target: str, *, is_dropped: bool) -> set[str]:
    """The visits that follow from the target, and the subgraphs around it. `visits` has each after its causes."""
    changed = {target, f"{target} after"}
    dropped = set(changed) if is_dropped else {f"{target} after"}
    for key, visit in visits.items():
        is_inside = is_dropped and key.startswith(f"{target}/")
        if is_inside or target.startswith(f"{key}/") or not changed.isdisjoint(visit["after"]):
            changed.add(key)
            dropped.add(key)
    return dropped


def _values(edit: Data) -> Data:
    return edit["updates"][0][EDIT] if edit["updates"] else {}


def _checked_edit(plan: Plan, source: StoredRun, target: str, state: Any) -> Data:
    inner = plan_at(plan, target)
    prefix = target.rpartition("/")[0]
    states = {each.key: each.state for each in snapshots(plan, source) if each.key.rpartition("/")[0] == prefix}
    nearest = states.get(target) or list(states.values())[-1]
    try:
        values = {} if state is None else fields_of(state)
        inner.shape.updated(nearest, {EDIT: values})
    except ValueError as error:
        raise ConfigError(f"The edit does not fit the state of '{inner.name}': {error}.") from None
    return values
