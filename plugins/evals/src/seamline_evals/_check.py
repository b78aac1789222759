"""What a check is, and how any callable becomes one."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import anyio

from seamline import ConfigError, SeamlineError
from seamline_evals._sample import Sample


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str = ""


class Undecided(SeamlineError):
    """A check cannot tell. That is an error of the sample, which `not_` never turns into a pass."""


@dataclass(frozen=True)
class Check:
    name: str
    decide: Callable[[Sample], Awaitable[Verdict]]


CheckLike = Check | Callable[[Sample], Any]


def as_check(function: CheckLike) -> Check:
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
        raise Undecided(f"It returned {value!r:.80}. Return True, False or a Verdict.")

    return Check(name, decide)
