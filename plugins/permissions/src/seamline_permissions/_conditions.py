"""Whether an argument's value meets a condition: True, False, or None where that cannot be told."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Discriminator, Field, FiniteFloat, Tag, model_validator

_CLIMBS = re.compile(r"(?:^|[/\\\s=\"'])(?:\.|%2e){2}(?:$|[/\\\s\"']|%2f|%5c)", re.IGNORECASE)
_CHAINS = re.compile(r"[;&|<>`$()\r\n]")


class Match(BaseModel):
    """A regular expression (RE2) that the whole text must match, or inclusive bounds on a number."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    regex: str | None = None
    min: FiniteFloat | None = None
    max: FiniteFloat | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.regex is None) == (self.min is None and self.max is None):
            raise ValueError("give either regex, or min and max (one is enough)")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max, so nothing would match")
        if self.regex is not None:
            _compile(self.regex)
        return self


def _shape(value: object) -> str:
    return "table" if isinstance(value, dict | Match) else "list" if isinstance(value, list | tuple) else "value"


_Value = str | bool | int | FiniteFloat
Condition = Annotated[
    Annotated[_Value, Tag("value")]
    | Annotated[Match, Tag("table")]
    | Annotated[list[_Value], Field(min_length=1), Tag("list")],
    Discriminator(_shape),
]


@lru_cache(maxsize=1024)
def _compile(pattern: str) -> Any:
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors, options.dot_nl = False, True
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        problem = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise ValueError(f"the regex is not valid ({problem}). RE2 has no lookaround or backreferences") from None


def either(outcomes: Iterable[bool | None]) -> bool | None:
    seen = set(outcomes)
    return True if True in seen else None if None in seen else False


def meets(value: Any, condition: Condition, *, allowing: bool, commands: bool) -> bool | None:
    """With `allowing` the condition is read narrowly, and otherwise widely. `commands`: the text may reach a shell."""
    if isinstance(value, list | tuple):
        outcomes = [meets(item, condition, allowing=allowing, commands=commands) for item in value]
        return bool(outcomes) and all(outcomes) if allowing else either(outcomes)
    if isinstance(condition, list):
        return either(meets(value, choice, allowing=allowing, commands=commands) for choice in condition)
    if isinstance(condition, Match) and condition.regex is None:
        if type(value) not in (int, float):
            return None  # null too: a missing amount often means "all of it"
        return (condition.min is None or value >= condition.min) and (condition.max is None or value <= condition.max)
    if value is None:
        return False
    if not isinstance(condition, Match | str):
        comparable = isinstance(value, int | float) and isinstance(value, bool) == isinstance(condition, bool)
        return value == condition if comparable else None
    if not isinstance(value, str):
        return None
    if isinstance(condition, Match):
        return _compile(condition.regex).fullmatch(value.encode(errors="replace").decode()) is not None
    if not allowing:
        return any(matches(text, condition) for text in (value, value.strip(), posixpath.normpath(value)))
    if condition in (value, "*"):
        return True
    return matches(value, condition) and not _CLIMBS.search(value) and not (commands and _CHAINS.search(value))


def matches(text: str, glob: str) -> bool:
    """Only * and ? are special."""
    return fnmatchcase(text, glob.replace("[", "[[]"))
