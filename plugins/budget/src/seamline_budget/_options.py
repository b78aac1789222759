"""The plugin's options."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, fields
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PlainSerializer, WrapValidator, model_validator

from seamline import ConfigError, Run
from seamline_budget._conditions import Condition
from seamline_budget._ledger import Scope
from seamline_budget._prices import Price

Amount = Annotated[float, Field(ge=0, le=1e9)]
PerRun = Callable[[Run], float | Awaitable[float | None] | None]


def _or_function(given: Any, validate: Callable[[Any], Any]) -> Any:
    return given if callable(given) else validate(given)


if TYPE_CHECKING:
    Limit = float | PerRun | None
    CountLimit = int | PerRun | None
else:  # an error then speaks of the number alone
    Limit = Annotated[Amount | None, WrapValidator(_or_function), PlainSerializer(lambda given: given)]
    CountLimit = Annotated[NonNegativeInt | None, WrapValidator(_or_function), PlainSerializer(lambda given: given)]


@dataclass(frozen=True)
class Limits:
    """The limits of one run, as numbers."""

    max_tokens: float | None = None
    max_usd: float | None = None
    max_seconds: float | None = None
    max_tool_calls: float | None = None
    max_session_usd: float | None = None
    max_day_usd: float | None = None
    max_tenant_usd: float | None = None
    max_user_usd: float | None = None
    max_user_day_usd: float | None = None

    @cached_property
    def in_ledger(self) -> dict[Scope, float]:
        limits = {scope: getattr(self, f"max_{scope}_usd") for scope in get_args(Scope)}
        return {scope: limit for scope, limit in limits.items() if limit is not None}

    @property
    def on_dollars(self) -> bool:
        return self.max_usd is not None or bool(self.in_ledger)

    @property
    def on_model_calls(self) -> bool:
        return self.max_tokens is not None or self.max_seconds is not None or self.on_dollars


_LIMITS = tuple(field.name for field in fields(Limits))


class Options(BaseModel):
    """A budget's limits and prices. The README explains each."""

    model_config = ConfigDict(defer_build=True)

    max_tokens: CountLimit = None
    max_usd: Limit = None
    max_seconds: Limit = None
    max_tool_calls: CountLimit = None
    max_side_calls: NonNegativeInt = 200
    max_session_usd: Limit = None
    max_day_usd: Limit = None
    max_tenant_usd: Limit = None
    max_user_usd: Limit = None
    max_user_day_usd: Limit = None
    max_repeats: NonNegativeInt = 6
    max_stalled_turns: NonNegativeInt = 16
    may_repeat: tuple[str, ...] = ()
    stop_when: tuple[Condition, ...] = ()
    prices: dict[str, Price] = Field(default_factory=dict)
    ledger: bool = True
    reservation_seconds: Annotated[float, Field(ge=0.1, le=86_400)] = 60

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.ledger and any(getattr(self, f"max_{scope}_usd") is not None for scope in get_args(Scope)):
            raise ValueError("a limit per session, day, user or tenant needs the ledger, so remove ledger = false")
        if 1 in (self.max_repeats, self.max_stalled_turns):
            raise ValueError("max_repeats and max_stalled_turns are 0 (off) or at least 2, to leave room for a warning")
        return self


async def limits_for(options: Options, run: Run) -> Limits:
    """The limits, with each function's answer for this run."""
    limits = {}
    for name in _LIMITS:
        limit = getattr(options, name)
        if callable(limit):
            limit = _checked(name, await run.evaluate(limit))
        limits[name] = limit
    if not run.user:
        limits.update(max_user_usd=None, max_user_day_usd=None)
    return Limits(**limits)


def _checked(name: str, given: object) -> float | None:
    if given is None or given == math.inf:
        return None
    if isinstance(given, bool) or not isinstance(given, int | float | Decimal) or not float(given) >= 0:
        raise ConfigError(f"The function for budget.{name} gave {given!r:.80}. Give a number from 0 up, or None.")
    return float(given)
