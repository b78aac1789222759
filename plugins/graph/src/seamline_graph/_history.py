"""A stored run's state, node by node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from seamline import Agent, ConfigError
from seamline_graph._marks import notes_in
from seamline_graph._parts import START, Node
from seamline_graph._plan import Plan
from seamline_graph._plugin import workflow_of
from seamline_graph._state import Data
from seamline_graph._views import View, merged

if TYPE_CHECKING:
    from seamline_sessions import StoredRun


@dataclass(frozen=True)
class Snapshot:
    """A finished visit to a node, with the state as its branch then had it, as JSON.

    `node` is "outer/inner" inside a subgraph, and "START" for the first state. `key` names this one visit.
    """

    node: str
    key: str
    updates: list[dict[str, Any]]
    state: dict[str, Any]


async def history(agent: Agent[Any], run_id: str, *, tenant: str = "", user: str | None = None) -> list[Snapshot]:
    """The visits that a run of this workflow has finished, in the order in which it did."""
    from seamline_sessions import Sessions

    async with Sessions.of(agent, tenant, user=user) as sessions:
        return snapshots(workflow_of(agent).graph, await sessions.read(run_id))


def snapshots(plan: Plan, run: StoredRun) -> list[Snapshot]:
    views: dict[str, View] = {}
    found = []
    for key, visit in visits_of(run).items():
        if key.rpartition("/")[2] == START:
            view = View(plan_at(plan, key).shape, {}, known=visit["updates"][0])
        else:
            before = merged([views[earlier] for earlier in visit["after"]])
            view = before.then(tuple(visit["order"]), visit["node"], visit["updates"])
        views[key] = view
        found.append(Snapshot(visit["node"], key, visit["updates"], view.data))
    return found


def visits_of(run: StoredRun) -> Mapping[str, Data]:
    _, visits = notes_in(run.entries)
    if not visits:
        raise ConfigError(
            f"Run {run.run_id} has recorded no node. It is no workflow's, or has not begun, or is from the first "
            "release: resuming such a run records them."
        )
    return visits


def nodes_at(plan: Plan, key: str) -> list[Node]:
    """The nodes whose visits a key names, the outermost first. Its other parts, such as an item's number, have no #."""
    nodes: list[Node] = []
    for part in key.split("/"):
        name, is_visit, _ = part.partition("#")
        if not is_visit:
            continue
        if nodes:
            plan = nodes[-1].work
        if not isinstance(plan, Plan) or unquote(name) not in plan.nodes:
            raise ConfigError(f"The run visited '{unquote(name)}', which this workflow lacks. Use the run's own agent.")
        nodes.append(plan.nodes[unquote(name)])
    return nodes


def plan_at(plan: Plan, key: str) -> Plan:
    """The graph or subgraph that a visit belongs to."""
    around = nodes_at(plan, key.rpartition("/")[0])
    return around[-1].work if around else plan
