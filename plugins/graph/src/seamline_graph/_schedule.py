"""Deciding which visits may start. Nothing here waits or does I/O.

Every visit has a round: the one that it would run in if the whole graph went in lockstep. Rounds follow from the routes
alone, never from timing, and they decide which branches a visit merges and the order of writes. A visit starts as soon
as nothing that is still under way can change its round or its branches, so it may be many rounds ahead of a slow one.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from typing import Generic, NamedTuple, TypeVar

from seamline_graph._plan import Plan

B = TypeVar("B")


class Slot(NamedTuple, Generic[B]):
    """A visit that may start, with the branches that it merges."""

    round: int
    name: str
    branches: list[B]


class Schedule(Generic[B]):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._arrivals: dict[str, list[tuple[int, B]]] = {}  # by node, each with the round in which it arrives
        self._unfinished: dict[str, int] = {}  # by node, the round of a visit that runs, has paused or has failed
        self._placed: list[Slot[B]] = []  # those of them that only wait for the limit on parallel visits
        self._held = defaultdict[str, set[int]](set)  # by node, the rounds in which a visit that it awaits was due

    def arrive(self, name: str, round: int, branch: B) -> None:
        self._arrivals.setdefault(name, []).append((round, branch))

    def finish(self, name: str) -> None:
        del self._unfinished[name]

    def start_round(self, round: int) -> list[Slot[B]]:
        """In lockstep: the visits of this round, once those of the last have finished."""
        waiting = sorted(self._arrivals, key=self._plan.order.__getitem__)
        ready = [name for name in waiting if self._arrivals.keys().isdisjoint(self._plan.awaited.get(name, ()))]
        return [self._start(name, round) for name in ready or waiting]

    def start_ready(self, most: int, last_round: float = math.inf) -> list[Slot[B]]:
        """Up to `most` visits whose place is certain, of no later round than `last_round`."""
        if last_round < math.inf:
            self._placed = [slot for slot in self._placed if slot.round <= last_round]
        if len(self._placed) < most and self._arrivals:
            self._placed += self._place(last_round)
        slots = self._placed[:most]
        del self._placed[:most]
        return slots

    def _place(self, last_round: float) -> list[Slot[B]]:
        """All the visits whose round and branches can no longer change, the earliest first."""
        due = {name: min([round for round, _ in arrivals]) for name, arrivals in self._arrivals.items()}
        rounds: dict[str, int] = {}
        for name in sorted(due, key=self._plan.rank.__getitem__):  # each after those that it awaits
            rounds[name] = self._first_free_round(name, due[name], due, rounds)
        is_alone = len(due) == 1 and not self._unfinished
        news = {} if is_alone else self._earliest_news(due, rounds)

        ready = []
        for name, round in rounds.items():
            awaited = self._plan.awaited.get(name, ())
            if name in self._unfinished or round > last_round or news.get(name, math.inf) <= round:
                continue
            if any(min(due.get(other, math.inf), news.get(other, math.inf)) <= round for other in awaited):
                continue
            ready.append((round, self._plan.order[name], name))
        return [self._start(name, round) for round, _, name in sorted(ready)]

    def _first_free_round(self, name: str, round: int, due: dict[str, int], rounds: dict[str, int]) -> int:
        """The first round from this one on in which, as far as is known, the node waits for no other."""
        awaited = self._plan.awaited.get(name)
        if not awaited:
            return round
        waits = [range(due[other], rounds[other] + 1) for other in rounds.keys() & awaited]
        while round in self._held[name] or any(round in wait for wait in waits):
            round += 1
        return round

    def _earliest_news(self, due: dict[str, int], rounds: dict[str, int]) -> dict[str, int]:
        """By node, the first round in which a branch that has not arrived yet could. These are shortest paths."""
        horizon = max(rounds.values())
        queue = [(round, name) for name, round in (*rounds.items(), *self._unfinished.items())]
        heapq.heapify(queue)
        news: dict[str, int] = {}
        while queue and queue[0][0] < horizon:
            round, name = heapq.heappop(queue)
            for target in self._plan.links[name]:
                if target not in news:
                    news[target] = round + 1
                    heapq.heappush(queue, (self._first_free_round(target, round + 1, due, rounds), target))
        return news

    def _start(self, name: str, round: int) -> Slot[B]:
        arrivals = self._arrivals.pop(name)
        merged = [arrival for arrival in arrivals if arrival[0] <= round]
        if len(merged) < len(arrivals):
            self._arrivals[name] = [arrival for arrival in arrivals if arrival[0] > round]
        self._unfinished[name] = round
        waited = range(min([arrived for arrived, _ in merged]), round + 1)
        for waiter in self._plan.awaiting.get(name, ()):
            self._held[waiter].update(waited)
        return Slot(round, name, [branch for _, branch in merged])
