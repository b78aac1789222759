"""A vote, weighted by reliability, that asks no more members than it needs.

A member that is right with probability p weighs ln(p / (1 - p)). An answer's score is the sum of its voters' weights,
and the lead is the best score less the second best. If members err independently, the best answer is e^lead times as
likely as the second, so the confidence is 1 / (1 + e^-lead).
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

_ROUNDING = 1e-9  # one member of reliability 0.95 must reach a confidence of 0.95


def weight(reliability: float) -> float:
    return math.log(reliability / (1 - reliability))


def ballot(output: Any) -> str:
    """What is compared. In text, case, spacing, quotes or emphasis around it, and a final full stop do not count."""
    if not isinstance(output, str):
        return json.dumps(output, sort_keys=True)
    return " ".join(output.casefold().split()).rstrip(".!").strip("\"'`*").rstrip(".!")


class Vote:
    """`reliabilities` are by member. Those in `first` are asked whatever the others say."""

    def __init__(self, reliabilities: Mapping[str, float], wanted: float, first: frozenset[str]) -> None:
        self._weights = {name: weight(reliability) for name, reliability in reliabilities.items()}
        self._unasked = sorted(self._weights, key=lambda name: (name not in first, -self._weights[name]))
        self._wanted, self._first = wanted, first
        self._voters: dict[str, list[str]] = {}

    def next_round(self) -> list[str]:
        """The fewest members who, by agreeing with the leader, would settle the vote. None once it is settled."""
        asked, lead = list[str](), self._lead()
        while self._unasked and (self._unasked[0] in self._first or not self._settled_by(lead)):
            asked.append(self._unasked.pop(0))
            lead += self._weights[asked[-1]]
        return asked

    def cast(self, member: str, output: Any) -> None:
        if choice := ballot(output):
            self._voters.setdefault(choice, []).append(member)

    @property
    def winners(self) -> list[str]:
        """The members who gave the best answer. A tie goes to the answer that was cast first."""
        return max(self._voters.values(), key=self._score, default=[])

    @property
    def confidence(self) -> float:
        return 1 / (1 + math.exp(-self._lead()))

    def _score(self, voters: list[str]) -> float:
        return math.fsum(self._weights[name] for name in voters)

    def _lead(self) -> float:
        best, second, *_ = [*sorted(map(self._score, self._voters.values()), reverse=True), 0.0, 0.0]
        return best - second

    def _settled_by(self, lead: float) -> bool:
        if self._wanted == 1:
            return False
        return lead >= weight(self._wanted) - _ROUNDING or lead > self._score(self._unasked) + _ROUNDING
