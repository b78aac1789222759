"""What a run notes of its walk: the decisions that a resumed run must find as they were made, and each finished visit.

A note is stored with the next commit, which precedes any effect that depends on it, so it costs no write of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from seamline import Run
from seamline.entries import Entry, Recorded, RunStarted

_PREFIX = "node "
VISIT = "node"
"""The name of the record of a finished visit."""


def notes_in(entries: Sequence[Entry]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The last run's marks, and its visits in the order in which they finished, both by key."""
    marks: dict[str, Any] = {}
    visits = []
    for entry in reversed(entries):
        if isinstance(entry, RunStarted):
            break
        if isinstance(entry, Recorded) and entry.name.startswith(_PREFIX):
            marks.setdefault(entry.name.removeprefix(_PREFIX), entry.data)
        elif isinstance(entry, Recorded) and entry.name == VISIT and isinstance(entry.data, dict):
            visits.append(entry.data)
    return marks, {visit["key"]: visit for visit in reversed(visits) if "key" in visit}


class Marks:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.earlier: dict[str, Any] = {}
        self.visited: dict[str, dict[str, Any]] = {}

    async def load(self) -> None:
        """Read those of this run's earlier attempts."""
        self.earlier, self.visited = notes_in(await self._run.entries())

    def set(self, key: str, value: Any = True) -> None:
        self._run.record(_PREFIX + key, value)
