"""The plugin's options."""

from __future__ import annotations

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from seamline_budget._conditions import Condition
from seamline_budget._ledger import Scope
from seamline_budget._prices import Price

Amount = Annotated[float, Field(ge=0, le=1e9)]


class Options(BaseModel):
    """A budget's limits and prices. The README explains each."""

    model_config = ConfigDict(defer_build=True)

    max_tokens: NonNegativeInt | None = None
    max_usd: Amount | None = None
    max_seconds: Amount | None = None
    max_tool_calls: NonNegativeInt | None = None
    max_side_calls: NonNegativeInt = 200
    max_session_usd: Amount | None = None
    max_day_usd: Amount | None = None
    max_tenant_usd: Amount | None = None
    max_repeats: NonNegativeInt = 6
    max_stalled_turns: NonNegativeInt = 16
    may_repeat: tuple[str, ...] = ()
    stop_when: tuple[Condition, ...] = ()
    prices: dict[str, Price] = Field(default_factory=dict)
    ledger: bool = True
    reservation_seconds: Annotated[float, Field(ge=0.1, le=86_400)] = 60

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.ledger_limits and not self.ledger:
            raise ValueError("a limit per session, day or tenant needs the ledger, so remove ledger = false")
        if 1 in (self.max_repeats, self.max_stalled_turns):
            raise ValueError("max_repeats and max_stalled_turns are 0 (off) or at least 2, to leave room for a warning")
        return self

    @property
    def ledger_limits(self) -> dict[Scope, float]:
        limits: dict[Scope, float | None]
        limits = {"session": self.max_session_usd, "day": self.max_day_usd, "tenant": self.max_tenant_usd}
        return {scope: limit for scope, limit in limits.items() if limit is not None}

    @property
    def limits_dollars(self) -> bool:
        return (self.max_usd, self.max_session_usd, self.max_day_usd, self.max_tenant_usd) != (None,) * 4

    @property
    def has_limits(self) -> bool:
        """Whether anything limits model calls."""
        return self.max_tokens is not None or self.max_seconds is not None or self.limits_dollars
