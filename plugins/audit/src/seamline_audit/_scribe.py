"""Deciding when commits are written to the log."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import anyio

from seamline import Run, SessionChange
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
        self._just_erased: dict[int, SessionChange] = {}  # by their identity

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

    async def record_change(self, change: SessionChange) -> None:
        """Log a fork or a deletion, unless `record_deletions` just has."""
        if self._just_erased.pop(id(change), None) is None:
            await self._record([change])

    async def record_deletions(self, changes: Sequence[SessionChange]) -> None:
        """Log deletions in one tenant, with one rewrite for them all."""
        await self._record(changes)
        self._just_erased = {id(change): change for change in changes}

    async def _record(self, changes: Sequence[SessionChange]) -> None:
        """The lines come first, so that no text is ever erased without one."""
        from seamline_audit._erasing import Erasure  # like the log, it needs POSIX

        await self.write()
        deleted: list[str] = []
        for change in changes:
            fields = {"tenant": change.tenant, "source": change.source, "children": change.children}
            given = {name: value for name, value in fields.items() if value}
            self.log.add_own(f"session_{change.kind}", session_id=change.session_id, **given)
            if change.kind == "deleted":
                deleted += [change.session_id, *change.children]
        await self.log.flush()
        if deleted:
            erasure = Erasure(self.log.path, self.log.key, changes[0].tenant, deleted)
            await anyio.to_thread.run_sync(erasure.apply)

    async def watch(self) -> None:
        while True:
            await self._due.wait()
            await anyio.sleep(LINGER_SECONDS)
            self._due = anyio.Event()
            await self.write()
