"""Questions about a directed graph, given as each node's successors."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

Links = Mapping[str, Collection[str]]


def reverse(links: Links) -> dict[str, list[str]]:
    before: dict[str, list[str]] = {name: [] for name in links}
    for name, targets in links.items():
        for target in targets:
            before[target].append(name)
    return before


def reach(links: Links, starts: Iterable[str], avoid: Container[str] = ()) -> set[str]:
    found = set(queue := list(starts))
    while queue:
        fresh = {target for target in links[queue.pop()] if target not in found and target not in avoid}
        found |= fresh
        queue += fresh
    return found


def cycle(links: Links) -> list[str]:
    """One cycle, with its first node again at the end, or an empty list."""
    try:
        TopologicalSorter(reverse(links)).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


def rank(needs: Links) -> dict[str, int]:
    """A number for each node that is higher than those of the nodes that it needs. Empty if they have a cycle."""
    try:
        return {name: number for number, name in enumerate(TopologicalSorter(needs).static_order())}
    except CycleError:
        return {}


def awaited(links: Links, start: str) -> dict[str, set[str]]:
    """For each node where branches meet, the nodes from which another branch may still arrive.

    A path through a node that every way to the meeting passes is the next lap of a loop, and is not waited for.
    """
    before = reverse(links)
    meetings = [name for name, sources in before.items() if len(sources) > 1]
    passed: dict[str, set[str]] = {name: set() for name in meetings}
    for gate in links if meetings else ():
        around = reach(links, [] if gate == start else [start], (gate,))
        for name in passed.keys() - around:
            passed[name].add(gate)
    upstream = {name: reach(before, [name], passed[name]) - {name} for name in meetings}
    return {name: {other for other in up if name not in upstream.get(other, ())} for name, up in upstream.items()}
