"""A graph that has been checked and can no longer change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import InitVar, dataclass, field
from typing import Any

from seamline import ConfigError, suggest
from seamline_graph import _templates as templates
from seamline_graph import _topology as topology
from seamline_graph._parts import END, START, Edge, Node
from seamline_graph._state import Shape


@dataclass(eq=False)
class Plan:
    """Its fields are what a run records as policy."""

    name: str
    input: str | None
    output: str | None
    max_visits: int
    nodes: dict[str, Node]
    edges: dict[str, list[Edge]]
    conditions: dict[str, Any]
    state_shape: InitVar[Shape]
    place: InitVar[str]
    keep: InitVar[Sequence[str]]
    rounds: InitVar[bool]
    state: dict[str, Any] = field(init=False)
    order: dict[str, int] = field(init=False)  # which decides the order of a round's writes

    def __post_init__(self, state_shape: Shape, place: str, keep: Sequence[str], rounds: bool) -> None:
        shape = self.shape = state_shape
        self.state = {"schema": shape.schema, "reducers": shape.reducers, "defaults": shape.defaults}
        # Only where they are set, so that a run which was recorded without them has the same policy.
        self.state |= {option: value for option, value in (("keep", keep), ("rounds", rounds)) if value}
        self.kept_fields = keep
        if not self.nodes:
            raise ConfigError(f"{place}The workflow '{self.name}' has no nodes. Add one.")
        self._refuse([*self._unknown_nodes(), *self._unknown_fields()])
        self.always = {name: self._targets(name, certain=True) for name in (START, *self.nodes, END)}
        self.links = {name: self._targets(name, certain=False) for name in self.always}
        self._refuse([*self._dead_ends(self.links), *self._conflicts()])
        self.awaited = topology.awaited(self.links, START)
        waits = {name: self.awaited.get(name, ()) for name in self.links}
        self.awaiting = {name: [to for to in tos if to != END] for name, tos in topology.reverse(waits).items()}
        self.rank = topology.rank(waits)
        self.in_rounds = rounds or not self.rank  # merges that wait for each other in a ring have no other order
        choices = {name: [edge for edge in edges if edge.choose] for name, edges in self.edges.items()}
        self.choices = {name: edges for name, edges in choices.items() if edges}
        self.order = {name: index for index, name in enumerate(self.nodes)}

    def _refuse(self, found: Sequence[str]) -> None:
        if found:
            more = [f"And {len(found) - 20} more."] if len(found) > 20 else []
            raise ConfigError("\n".join([*found[:20], *more]))

    def _targets(self, name: str, *, certain: bool) -> list[str]:
        edges = self.edges.get(name, ())
        found = [to for edge in edges if not (certain and edge.choose) for tos in edge.targets.values() for to in tos]
        if name in self.nodes:
            found += [] if edges else [END]
            found += [] if certain else self.nodes[name].detours.values()
        return list(dict.fromkeys(found))

    def _unknown_nodes(self) -> Iterator[str]:
        known = [*self.nodes, END]
        for source, edges in self.edges.items():
            for edge in edges:
                if source != START and source not in self.nodes:
                    yield f"{edge.place}An edge starts at the unknown node '{source}'. {suggest(source, self.nodes)}"
                for to in [to for tos in edge.targets.values() for to in tos if to not in known]:
                    yield f"{edge.place}'{source}' leads to the unknown node '{to}'. {suggest(to, known)}"
        for node in self.nodes.values():
            for to in [to for to in node.detours.values() if to not in known]:
                yield f"{node.place}'{node.name}' leads to the unknown node '{to}'. {suggest(to, known)}"

    def _unknown_fields(self) -> Iterator[str]:
        handlers = {to for node in self.nodes.values() for to in node.detours.values()}
        for node in self.nodes.values():
            extra = ["item"] * bool(node.each) + ["error"] * (node.name in handlers)
            texts = [node.work.question, node.work.detail] if node.kind == "approval" else [node.prompt]
            slots = [name for text in texts if isinstance(text, str) for name in templates.fields(text)]
            named = [node.into, node.failed_into, *(node.cache_by or ()), *node.edit]
            named.append(node.each and node.each.partition(".")[0])
            for name in [*named, *(slot for slot in slots if slot not in extra)]:
                if name is not None and name not in self.shape.types:
                    hint = suggest(name, self.shape.types)
                    yield f"{node.place}Node '{node.name}' uses '{name}', which is no field of the state. {hint}"

    def _dead_ends(self, links: topology.Links) -> Iterator[str]:
        reached, finishing = topology.reach(links, [START]), topology.reach(topology.reverse(links), [END])
        for node in self.nodes.values():
            if node.name not in reached:
                yield f"{node.place}Node '{node.name}' is unreachable. Add an edge to it, or remove it."
        trapped = {name: targets for name, targets in links.items() if name not in finishing}
        certain = {n: [] if n in self.nodes and self.nodes[n].detours else tos for n, tos in self.always.items()}
        if loop := topology.cycle(trapped) or topology.cycle(certain):
            yield (
                f"{self.nodes[loop[0]].place}The loop {' > '.join(loop)} has no way to finish. "
                "Put a condition on one of its edges, with another way that leads to END."
            )

    def _conflicts(self) -> Iterator[str]:
        """Those that are certain. The rest show only when the nodes have run."""
        for source, targets in self.always.items():
            nodes = [self.nodes[to] for to in targets if to != END]
            for into, count in Counter(node.into for node in nodes).items():
                if into and count > 1 and into not in self.shape.reducers:
                    first, second, *_ = (node for node in nodes if node.into == into)
                    if not self._ordered(first.name, second.name):
                        yield f"{second.place}After '{source}': {conflict(first.name, second.name, into)}"

    def _ordered(self, one: str, other: str) -> bool:
        return other in topology.reach(self.links, [one]) or one in topology.reach(self.links, [other])

    def all_nodes(self) -> Iterator[Node]:
        """Its own, and those of its subgraphs."""
        for node in self.nodes.values():
            yield node
            if node.kind == "graph":
                yield from node.work.all_nodes()

    @property
    def asks(self) -> bool:
        return any(node.kind == "approval" for node in self.all_nodes())


def conflict(one: str, other: str, name: str) -> str:
    return (
        f"Nodes '{one}' and '{other}' both write '{name}' on parallel branches. "
        "Give the field a reducer (in YAML, merge:), or give each node a field of its own."
    )
