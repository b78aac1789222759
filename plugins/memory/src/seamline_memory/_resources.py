"""What the plugin holds open."""

from __future__ import annotations

from pathlib import Path
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup

from seamline_memory._files import NoteFiles, tenant_folder
from seamline_memory._sqlite import SqliteIndex

MAX_OPEN = 32


class Resources:
    def __init__(self, root: Path, tasks: TaskGroup) -> None:
        self.notes, self.tasks, self._root = NoteFiles(root), tasks, root
        self._indexes: dict[str, SqliteIndex] = {}
        self._recent: dict[str, SqliteIndex] = {}
        self._turns: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    async def index(self, tenant: str) -> SqliteIndex:
        """Only the most recent tenants' files stay open."""
        if tenant not in self._indexes:
            self._indexes[tenant] = SqliteIndex(tenant_folder(self._root, tenant) / "archive.db")
        self._recent.pop(tenant, None)
        self._recent[tenant] = self._indexes[tenant]
        if len(self._recent) > MAX_OPEN:
            await anyio.to_thread.run_sync(self._recent.pop(next(iter(self._recent))).close)
        return self._indexes[tenant]

    def curation_turn(self, tenant: str) -> anyio.Lock:
        return self._turns.setdefault(tenant, anyio.Lock())

    def close(self) -> None:
        for index in self._indexes.values():
            index.close()
