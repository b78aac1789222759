"""Records, to and from the lines of JSON that the tables hold."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from seamline import JournalError
from seamline.entries import Entry
from seamline.journal import Letter, RunInfo

R = TypeVar("R", Entry, Letter, RunInfo)
MAX_COMMIT_BYTES = 256_000_000


def revive(kind: type[R], lines: Iterable[str]) -> list[R]:
    try:
        return [kind.from_json(line) for line in lines]
    except ValueError as error:
        raise JournalError(
            f"The PostgreSQL journal holds a record that this version cannot read ({error}). Upgrade Seamline."
        ) from error


def within_limit(text: str) -> str:
    if len(text) > MAX_COMMIT_BYTES:
        raise JournalError(f"One commit holds at most {MAX_COMMIT_BYTES // 10**6} MB. Keep such data in a file.")
    return text
