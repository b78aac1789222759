"""What differs between a report and its baseline."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Change:
    """`before` and `after` are passes and samples, and `interval` is the 95% interval for the change of the rate."""

    name: str
    before: tuple[int, int]
    after: tuple[int, int]
    interval: tuple[float, float]
    regressed: bool

    @property
    def significant(self) -> bool:
        return not self.interval[0] <= 0 <= self.interval[1]


@dataclass(frozen=True)
class Comparison:
    """`overall` pools the cases that have as many samples as before, so that no case's weight has changed."""

    cases: tuple[Change, ...]
    overall: Change | None
    added: tuple[str, ...]
    missing: tuple[str, ...]
    regressed: bool
    scores: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By check, its mean score before and after, over the cases that both reports have."""
