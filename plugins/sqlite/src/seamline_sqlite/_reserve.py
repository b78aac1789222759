"""Disk space that is set aside, since even a deletion must write to the log before it frees anything."""

from __future__ import annotations

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

from seamline_sqlite._disk import beside, free_bytes, size_of
from seamline_sqlite._failures import is_full

WHILE_WRITING = 1024 * 1024  # enough to fold the log into the file first
AT_REST = 128 * 1024  # enough to open the file, and to delete in small steps


class Reserve:
    def __init__(self, journal: Path) -> None:
        self._journal, self._file = journal, beside(journal, "reserve")
        self.is_whole = False

    def fill(self, beyond: int) -> None:
        """Raises OSError unless there is room for the reserve, and for a commit of `beyond` bytes."""
        self.is_whole = False
        self._grow(WHILE_WRITING)
        # A large commit that fitted in the log, but not in the file too, would block every later write.
        if beyond > AT_REST and free_bytes(self._journal) < 2 * beyond:
            raise OSError(errno.ENOSPC, "the disk is full")
        self.is_whole = True

    def spend(self) -> None:
        self.is_whole = False
        self._file.unlink(missing_ok=True)

    def rest(self) -> None:
        """Call this after closing the journal. If the log is gone, nobody else has it open."""
        with suppress(OSError):
            if not beside(self._journal, "wal").exists():
                self._grow(AT_REST)
                os.truncate(self._file, AT_REST)

    def _grow(self, size: int) -> None:
        missing = size - size_of(self._file)
        if missing <= 0:
            return
        try:
            with open(self._file, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                if sys.platform == "linux":
                    os.posix_fallocate(file.fileno(), 0, size)
                else:
                    file.write(bytes(missing))
        except OSError as error:
            if is_full(error):  # for any other reason, the journal does without
                raise
