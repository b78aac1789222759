"""Deciding when commits are written to the log."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import anyio

from seamline import Run
from seamline.entries import Entry, MessageAdded
from seamline_audit._trail import Trail

if TYPE_CHECKING:
    from seamline_audit._log import Log

LINGER_SECONDS = 0.1


class Scribe:
    """A tool's result permits nothing, so it may wait a moment for the next commit. That halves the writes."""

    def __init__(self, log: Log, lingers: bool) -> None:
        self.log, self._lingers = log, lingers
        self.trails: dict[Run, Trail | None] = {}
        """The attempts under way. None stands for one that an ancestor's plugin writes."""
        self._held: list[tuple[Trail, Sequence[Entry]]] = []
        self._due = anyio.Event()

    async def take(self, trail: Trail, entries: Sequence[Entry]) -> None:
        self._held.append((trail, entries))
        if self._lingers and len(entries) == 1 and type(entries[0]) is MessageAdded:
            self._due.set()
        else:
            await self.write()

    async def write(self) -> None:
        held, self._held = self._held, []
        for trail, entries in held:
            self.log.add(trail.records(entries), trail.common)
        await self.log.write()

    async def watch(self) -> None:
        while True:
            await self._due.wait()
            await anyio.sleep(LINGER_SECONDS)
            self._due = anyio.Event()
            await self.write()
