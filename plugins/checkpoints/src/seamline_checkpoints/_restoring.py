"""Carrying out a plan. What it will replace is stored first, so a crash halfway loses nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from seamline_checkpoints._disk import Disk, InTheWay, put, remove
from seamline_checkpoints._plans import EDITED_SINCE, Outcome, Plan, Revert
from seamline_checkpoints._snapshots import disturb
from seamline_checkpoints._states import ABSENT, Change
from seamline_checkpoints._store import Session, Store, Tables


class Restoration:
    def __init__(self, store: Store, session: Session, plan: Plan, max_file_bytes: int) -> None:
        self._store, self._session, self._plan, self._max_file_bytes = store, session, plan, max_file_bytes
        self._left = dict(plan.left)
        self._failed: dict[str, str] = {}
        self._pending = {revert.path: revert for revert in plan.reverts}

    def run(self, overwrite: bool) -> Outcome:
        if not overwrite:
            for revert in self._plan.conflicts:
                self._leave(revert, revert.conflict)
        with self._store.transaction() as tables:
            checkpoint = self._save_present_files(tables)
        with self._store.transaction() as tables:
            self._change_files(tables)
            skipped = [revert.path for revert in self._plan.reverts if revert.path not in self._pending]
            rows = [(checkpoint, os.fsencode(path)) for path in skipped]
            tables.db.executemany("DELETE FROM changes WHERE checkpoint = ? AND path = ?", rows)
            if not self._failed:
                undone = [(each.id,) for each in self._plan.checkpoints]
                tables.db.executemany("UPDATE checkpoints SET undone = 1 WHERE id = ?", undone)
        done = self._pending.values()
        return Outcome(
            restored=tuple(revert.name for revert in done if revert.action == "restore"),
            removed=tuple(revert.name for revert in done if revert.action == "remove"),
            left=self._left,
            failed=self._failed,
            warnings=tuple(self._plan.warnings),
        )

    def _save_present_files(self, tables: Tables) -> int:
        """The undo is a checkpoint itself, which a redo reverts."""
        disk = Disk(self._max_file_bytes)
        for revert in list(self._pending.values()):
            state, data = disk.read(revert.path)
            if state != revert.current:  # while the user thought it over
                self._leave(revert, EDITED_SINCE)
            elif state.blob:
                tables.save(state.blob, data)
        for root in {each.root for each in self._plan.checkpoints}:
            disturb(tables, root)
        last = self._plan.checkpoints[-1]
        checkpoint = tables.add_checkpoint(self._session, last.root, self._plan.kind, os.urandom(8).hex())
        tables.add_changes(
            checkpoint, [Change(each.path, each.current, each.target) for each in self._pending.values()]
        )
        # The forks that share these files' history must hear of it too.
        sql = "INSERT OR IGNORE INTO holders SELECT tenant, session_id, ? FROM holders WHERE checkpoint = ?"
        tables.db.execute(sql, [checkpoint, last.id])
        return checkpoint

    def _change_files(self, tables: Tables) -> None:
        for revert in reversed(list(self._pending.values())):  # a folder after what it holds
            is_other_sort = (revert.current.kind == "folder") != (revert.target.kind == "folder")
            if revert.current != ABSENT and (revert.target == ABSENT or is_other_sort):
                with self._attempt(revert):
                    remove(revert.path, revert.current)
        for revert in list(self._pending.values()):
            if revert.target != ABSENT:
                with self._attempt(revert):
                    put(revert.path, revert.target, tables.load(revert.target.blob))
        for revert in reversed(list(self._pending.values())):
            if revert.target.kind == "folder":
                with self._attempt(revert):
                    os.chmod(revert.path, revert.target.mode)

    @contextmanager
    def _attempt(self, revert: Revert) -> Iterator[None]:
        try:
            yield
        except InTheWay as error:
            self._leave(revert, str(error))
        except OSError as error:
            self._failed[revert.name] = str(error.strerror).lower()
            del self._pending[revert.path]

    def _leave(self, revert: Revert, reason: str) -> None:
        self._left[revert.name] = reason
        del self._pending[revert.path]
