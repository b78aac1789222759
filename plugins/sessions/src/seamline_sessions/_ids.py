"""Checking ids, and expanding those that a person has shortened."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from seamline import ConfigError

MAX_NAME = 200
MAX_LISTED = 10
MIN_SHORTENED = 4
WHERE = "Check the id, the tenant and the journal."
# The ids of runs and sessions that Seamline makes. One of digits alone is more likely somebody's order number.
_GENERATED = re.compile(r"(?!\d+$)[0-9a-f]{16}")


class NotFound(ConfigError):
    """The tenant has no such run, session or question."""


class Ambiguous(ConfigError):
    """More than one run, session or question could be meant. `candidates` are their ids."""

    def __init__(self, message: str, candidates: Sequence[str]) -> None:
        super().__init__(message)
        self.candidates = tuple(candidates)


def checked(what: str, name: str) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()):
        raise ConfigError(f"{what} must be 1 to {MAX_NAME} printable characters, not {name!r:.80}.")
    return name


def expand(kind: str, typed: str, known: Collection[str], remedy: str = WHERE, *, to_change: bool = False) -> str:
    """The id that is `typed`, else the only one that starts with it.

    Ids that people choose often start alike, as customer-1 and customer-12 do. So `to_change` expands none of those.
    """
    if typed in known:
        return typed
    matches = [name for name in known if name.startswith(typed)]
    if not matches:
        raise NotFound(f"There is no {kind} '{typed}'. {remedy}")
    listed = ", ".join(matches[:MAX_LISTED])
    if len(matches) > MAX_LISTED:
        listed += " and more"
    if to_change and (len(typed) < MIN_SHORTENED or not any(map(_GENERATED.fullmatch, matches))):
        raise NotFound(f"There is no {kind} '{typed}'. To act on one that starts so, give its whole id: {listed}.")
    if len(matches) > 1:
        raise Ambiguous(f"'{typed}' is the start of several {kind}s: {listed}. Give more of the id.", matches)
    return matches[0]
