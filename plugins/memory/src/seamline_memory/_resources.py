"""What the plugin holds open."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup

from seamline import SessionChange
from seamline_memory._files import NoteFiles, owner_folder
from seamline_memory._sqlite import SqliteIndex

MAX_OPEN = 32
ARCHIVE = "archive.db"


class Resources:
    def __init__(self, root: Path, tasks: TaskGroup) -> None:
        self.notes, self.tasks, self._root = NoteFiles(root), tasks, root
        self.just_erased: dict[int, SessionChange] = {}
        """By their identity, the deletions that were done together, and that `on_session` has yet to hear of."""
        self._indexes: WeakValueDictionary[tuple[str, str], SqliteIndex] = WeakValueDictionary()
        self._recent: dict[tuple[str, str], SqliteIndex] = {}
        self._turns: WeakValueDictionary[tuple[str, str], anyio.Lock] = WeakValueDictionary()

    async def index(self, tenant: str, user: str) -> SqliteIndex:
        """Only the most recent owners' files stay open."""
        owner = tenant, user
        index = self._indexes.get(owner)
        if index is None:
            index = self._indexes[owner] = SqliteIndex(owner_folder(self._root, tenant, user) / ARCHIVE)
        self._recent.pop(owner, None)
        self._recent[owner] = index
        if len(self._recent) > MAX_OPEN:
            await anyio.to_thread.run_sync(self._recent.pop(next(iter(self._recent))).close)
        return index

    def curation_turn(self, tenant: str, user: str) -> anyio.Lock:
        return self._turns.setdefault((tenant, user), anyio.Lock())

    def empty(self, tenant: str, user: str | None) -> None:
        """Erase a user's notes and archive or, with None, all the tenant's. It blocks."""
        folder = owner_folder(self._root, tenant, user or "")  # a tenant's holds its users'
        for notes in folder.rglob("*MEMORY.md*"):  # with the drafts that a crash or an editor left
            notes.unlink(missing_ok=True)
        # An archive is emptied and not removed, since another process that has it open would go on reading it.
        for path in folder.rglob(ARCHIVE):
            with closing(SqliteIndex(path)) as index:
                index.empty()

    def close(self) -> None:
        for index in list(self._indexes.values()):
            index.close()
