"""Keeping connections out of forked children.

SQLite remembers in memory which locks its process holds. A forked child inherits that memory but none of the locks, so
even its new connections would trust locks that it lacks, or wait for ever for ones that nobody will free. So a fork
waits until no connection is in use, and the child closes them all.
"""

from __future__ import annotations

import os
import sqlite3
import threading
from weakref import WeakSet


class Handle:
    """The place of one connection. Hold `in_use` while you use it. In a forked child, `db` is None again."""

    def __init__(self, *, read_only: bool = False) -> None:
        self.db: sqlite3.Connection | None = None
        self.in_use = threading.RLock()
        self.read_only = read_only
        with _registering:
            _handles.add(self)

    def close(self) -> None:
        with self.in_use:
            if self.db:
                self.db.close()
            self.db = None


_handles: WeakSet[Handle] = WeakSet()
_registering = threading.RLock()
_paused: list[Handle] = []


def _pause_all() -> None:
    _registering.acquire()
    for handle in list(_handles):
        handle.in_use.acquire()
        _paused.append(handle)


def _resume_all() -> None:
    while _paused:
        _paused.pop().in_use.release()
    _registering.release()


def _close_all() -> None:
    # The last connection to close would fold the parent's log into the file, unless it is read-only.
    for handle in sorted(_paused, key=lambda handle: handle.read_only):
        handle.close()
    _resume_all()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=_pause_all, after_in_parent=_resume_all, after_in_child=_close_all)
