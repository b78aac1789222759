"""Conditions on which a run stops."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Self

from pydantic import BaseModel, ConfigDict, PositiveInt, model_validator

from seamline import Run, Turn


class Condition(BaseModel):
    """Holds after a turn when all the parts that are given hold."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    tool: str | None = None
    """This tool gave a result that is no error, to the model or to another tool."""
    text: str | None = None
    """The reply contains this."""
    turns: PositiveInt | None = None
    tokens: PositiveInt | None = None
    check: Callable[[Run, Turn], bool] | None = None

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not any(vars(self).values()):
            raise ValueError("a condition needs one of tool, text, turns, tokens and check")
        return self

    def holds(self, run: Run, turn: Turn, nested: Collection[str] = ()) -> bool:
        """`nested` names the tools that succeeded inside the turn's calls."""
        succeeded = [*nested, *(result.name for result in turn.results if not result.is_error)]
        return (
            (self.tool is None or self.tool in succeeded)
            and (self.text or "") in turn.message.text
            and turn.number >= (self.turns or 0)
            and run.usage.total_tokens >= (self.tokens or 0)
            and (self.check is None or self.check(run, turn))
        )

    def __str__(self) -> str:
        return " and ".join(f"{key} = {getattr(value, '__name__', value)}" for key, value in self if value is not None)
