"""Decisions that a resumed run must find as they were made.

A mark is stored with the next commit, which precedes any effect that depends on it, so it costs no write of its own.
"""

from __future__ import annotations

from typing import Any

from seamline import Run
from seamline.entries import Recorded, RunStarted

_PREFIX = "node "


class Marks:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.earlier: dict[str, Any] = {}

    async def load(self) -> None:
        """Read those of this run's earlier attempts."""
        for entry in reversed(await self._run.entries()):
            if isinstance(entry, RunStarted):
                break
            if isinstance(entry, Recorded) and entry.name.startswith(_PREFIX):
                self.earlier.setdefault(entry.name.removeprefix(_PREFIX), entry.data)

    def set(self, key: str, value: Any = True) -> None:
        self._run.record(_PREFIX + key, value)
