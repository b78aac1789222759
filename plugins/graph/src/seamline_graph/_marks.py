"""Decisions that a resumed run must find as they were made.

A mark is stored with the next commit, which precedes any effect that depends on it, so it costs no write of its own.
"""

from __future__ import annotations

from typing import Any, Self

from seamline import Run
from seamline.entries import Recorded, RunStarted

_PREFIX = "node "


class Marks:
    def __init__(self, run: Run, earlier: dict[str, Any]) -> None:
        self._run, self.earlier = run, earlier

    @classmethod
    async def read(cls, run: Run) -> Self:
        earlier: dict[str, Any] = {}
        for entry in reversed(await run.entries()):
            if isinstance(entry, RunStarted):
                break
            if isinstance(entry, Recorded) and entry.name.startswith(_PREFIX):
                earlier.setdefault(entry.name.removeprefix(_PREFIX), entry.data)
        return cls(run, earlier)

    def set(self, key: str, value: Any = True) -> None:
        self._run.record(_PREFIX + key, value)
