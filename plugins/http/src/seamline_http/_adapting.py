"""Doing without what a model does not take: reading its server's refusal, and telling the user once."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from seamline import ModelError
from seamline_http._calling import calling_run

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
MAX_ADJUSTMENTS = 12
"""The most refusals that one call recovers from."""
MAX_REMEMBERED = 10_000
_NOT_TAKEN = (  # left for `re` to compile on first use, which most processes never reach
    r"(?i)unsupported|not (be |currently |yet )?(support|allow|permit|avail|accept|enabled|compatible|recogni[sz]ed)"
    r"|n't (support|allow|accept)|no longer support|only supports?|only .{0,60} (is|are) (support|allow)"
    r"|unknown[ _](param|field|name|arg|variant)|unrecogni[sz]ed|unexpected (keyword|field|param)|extra_forbidden"
    r"|extraneous|deprecated|incompatible|must be verified|(cannot|can't|may not) (both )?be (us|set|disab|spec|turn)"
    r"|is mandatory|supported (values|levels)|must be one of|should be (one of|')|expected one of"
)


@dataclass(frozen=True)
class Adjustment:
    """A lesson from a refusal: `value` is remembered under `name`. `notice` tells the user, unless it is empty."""

    name: str
    value: Any = True
    notice: str = ""


def refuses(error: ModelError, *fields: str) -> bool:
    """Whether a server's error says that it does not take one of these fields, or that value of it.

    A value that is merely out of range does not count: that is the user's to mend.
    """
    if error.kind != "rejected":
        return False
    said = str(error).partition(": ")[2]  # after the address, which may hold any word
    is_named = any(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", said, re.IGNORECASE) for name in fields)
    return is_named and re.search(_NOT_TAKEN, said) is not None


def nearest_effort(wanted: str, offered: Collection[str]) -> str | None:
    """The offered effort that is nearest to the wanted one; of two, the higher. Reasoning is never turned off."""
    if wanted in offered:
        return wanted
    place = EFFORTS.index(wanted)
    levels = [effort for effort in reversed(EFFORTS[1:]) if effort in offered]
    return min(levels, key=lambda effort: abs(EFFORTS.index(effort) - place), default=None)


class Lessons:
    """What one server's refusals have taught, and which notices were given. The oldest are forgotten first."""

    def __init__(self) -> None:
        self._learned: OrderedDict[Hashable, Mapping[str, Any]] = OrderedDict()
        self._told: OrderedDict[Hashable, None] = OrderedDict()

    def recall(self, account: Hashable) -> Mapping[str, Any]:
        return self._learned.get(account, {})

    def keep(self, account: Hashable, learned: Mapping[str, Any]) -> None:
        self._learned[account] = {**self.recall(account), **learned}
        if len(self._learned) > MAX_REMEMBERED:
            self._learned.popitem(last=False)

    def notify(self, model: str, text: str) -> None:
        run = calling_run()
        if run is None or (run.tenant, model, text) in self._told:
            return
        self._told[run.tenant, model, text] = None
        if len(self._told) > MAX_REMEMBERED:
            self._told.popitem(last=False)
        facts = {"model": model, "text": f"{model} {text}"}
        run.record("adjusted", facts)
        run.emit("adjusted", facts)
