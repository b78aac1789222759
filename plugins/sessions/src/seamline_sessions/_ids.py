"""Ids, which may be shortened."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

from seamline import ConfigError

T = TypeVar("T")
MAX_NAME = 200
MAX_LISTED = 10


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


def choose(kind: str, prefix: str, known: Mapping[str, T], remedy: str) -> T:
    """The one whose id is `prefix`, else the only one whose id starts with it."""
    matches = [prefix] if prefix in known else [key for key in known if key.startswith(prefix)]
    if not matches:
        raise NotFound(f"There is no {kind} '{prefix}'. {remedy}")
    if len(matches) > 1:
        listed = ", ".join(matches[:MAX_LISTED]) + (" and more" if len(matches) > MAX_LISTED else "")
        raise Ambiguous(f"'{prefix}' is the start of several {kind}s: {listed}. Give more of the id.", matches)
    return known[matches[0]]
