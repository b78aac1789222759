"""Telling whether a lease's owner is alive.

An owner keeps an empty file locked, and the system drops that lock when the process ends. So no pid is trusted: a pid
may have been reused, or belong to another container. SQLite does the locking, as it does so on every platform, also
between two connections of one process, and a forked child inherits none of it.
"""

from __future__ import annotations

import os
import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from seamline_sqlite._disk import beside, connect
from seamline_sqlite._handles import Handle


class Owner:
    def __init__(self, journal: Path) -> None:
        self.name, self._journal = os.urandom(8).hex(), journal
        self._lock = Handle()

    def _file(self, name: str) -> Path:
        return beside(self._journal, f"owner-{name}")

    def appear(self) -> None:
        """Call this in a write transaction, so that nobody sweeps a file that is not locked yet."""
        if self._lock.db:
            return
        pattern = re.compile(re.escape(self._file("").name) + "([0-9a-f]{16})")
        for file in os.listdir(self._journal.parent):
            if (found := pattern.fullmatch(file)) and not self.sees(found[1]):
                with suppress(OSError):
                    self._file(found[1]).unlink()
        self._file(self.name).touch(0o600)
        lock = connect(self._file(self.name), "rw")
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except BaseException:
            lock.close()
            raise
        self._lock.db = lock

    def sees(self, name: str) -> bool:
        """Whether that owner is alive. In doubt it is, and its leases must run out."""
        try:
            with closing(connect(self._file(name), "ro")) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.Error:
            return self._file(name).exists()
        return False

    def leave(self) -> None:
        if self._lock.db:  # so not in a forked child, whose parent is the owner
            self._lock.close()
            with suppress(OSError):
                self._file(self.name).unlink()
