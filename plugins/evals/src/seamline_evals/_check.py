"""What a check is, and how any callable becomes one."""

from __future__ import annotations

import inspect
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import anyio

from seamline import ConfigError, SeamlineError
from seamline_evals._sample import Sample


@dataclass(frozen=True)
class Verdict:
    """A check's finding. Reports give the mean of its `score`s, if it has any."""

    passed: bool
    reason: str = ""
    score: float | None = None

    def __post_init__(self) -> None:
        if self.score is not None and not math.isfinite(self.score):
            raise ValueError(f"a score must be a finite number, not {self.score}")


class Undecided(SeamlineError):
    """A check cannot tell. That is an error of the sample, which `not_` never turns into a pass."""


@dataclass(frozen=True)
class Check:
    name: str
    decide: Callable[[Sample], Awaitable[Verdict]]


CheckLike = Check | Callable[[Sample], Any]


def as_check(function: CheckLike, scores: Any = float) -> Check:
    """`scores` is the type of the results that are scores. Unless asked for, an int is more likely a mistaken count."""
    if isinstance(function, Check):
        return function
    if not callable(function):
        raise ConfigError(f"{function!r:.80} is not a check. Give one of seamline_evals.checks, or a function.")
    if getattr(function, "__module__", "") == "seamline_evals.checks":
        raise ConfigError(f"The check {function.__name__} lacks its parentheses. Write {function.__name__}(...).")
    name = getattr(function, "__name__", type(function).__name__)

    async def decide(sample: Sample) -> Verdict:
        try:
            if inspect.iscoroutinefunction(function):
                value = await function(sample)
            else:
                (value,) = await anyio.to_thread.run_sync(lambda: [function(sample)], abandon_on_cancel=True)
                value = await value if inspect.isawaitable(value) else value
        except AssertionError as error:
            return Verdict(False, str(error) or "an assertion failed")
        if isinstance(value, bool):
            return Verdict(value, f"it returned {value}")
        if isinstance(value, Verdict):
            return value
        if isinstance(value, scores):
            return Verdict(True, f"the score is {float(value):g}", float(value))
        raise Undecided(f"It returned {value!r:.80}. Return True, False or a Verdict, or a float for a score.")

    return Check(name, decide)
