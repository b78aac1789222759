"""Using SQLite from an event loop.

A small commit only copies pages to the operating system, which is cheaper than a hop to a thread, so it runs on the
loop. Whatever waits for the disk runs in a thread, and a lock is never waited for, only tried again after a sleep.
"""

from __future__ import annotations

import os
import random
import sqlite3
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import anyio

from seamline import JournalError
from seamline.entries import Entry
from seamline.journal import Letter, RunInfo
from seamline_sqlite import _disk, _entries
from seamline_sqlite._failures import FAILURES, Damaged, InUse, is_busy, is_damage, may_lack_room
from seamline_sqlite._flusher import Flusher
from seamline_sqlite._format import JOURNAL
from seamline_sqlite._handles import Handle
from seamline_sqlite._records import PAGE, Sealed, unseal
from seamline_sqlite._reserve import Reserve
from seamline_sqlite._versioned import failure, open_file

T = TypeVar("T")
R = TypeVar("R", Entry, Letter, RunInfo)
Work = Callable[[sqlite3.Connection], T]
CHECKPOINT_BYTES = 4_000_000
UPGRADE_SECONDS = 3  # enough for processes that start together; one of an older release will not go away
_SETTINGS = (
    "synchronous = NORMAL",
    "wal_autocheckpoint = 0",
    "checkpoint_fullfsync = ON",
    "journal_size_limit = 16777216",
)


class _Line(Handle):
    """A connection, and the queue for it."""

    def __init__(self, *, read_only: bool = False) -> None:
        super().__init__(read_only=read_only)
        self.turn = anyio.Lock(fast_acquire=True)


def _busy() -> sqlite3.Error:
    error = sqlite3.OperationalError("database is locked")
    error.sqlite_errorcode = sqlite3.SQLITE_BUSY
    return error


class Database:
    def __init__(self, path: Path, busy_seconds: float) -> None:
        self.path, self._busy_seconds = path, busy_seconds
        self._writer, self._reader = _Line(), _Line(read_only=True)  # so reading goes on while a write waits
        self._threads = anyio.CapacityLimiter(4)  # our own, so that tools that fill the shared pool stall no commit
        self._flusher = Flusher()
        self._commits, self._flushed = 0, -1
        self._backlog = CHECKPOINT_BYTES  # the first write to a log waits for the disk too
        self._broken: BaseException | None = None
        self._closed = False
        self._pid = os.getpid()
        self._reserve = Reserve(path)
        self.log_has_erased_text = False
        self.wiping = anyio.Lock()
        self.wipes_begun = self.last_wipe_done = 0

    async def open(self) -> None:
        def connect() -> None:
            self._writer.db = self._writer.db or open_file(self.path, JOURNAL, busy_seconds=0)
            for setting in _SETTINGS:
                self._writer.db.execute(f"PRAGMA {setting}")
            self._reader.db = self._reader.db or _disk.connect(self.path, "ro")
            self._reader.db.execute("SELECT 1 FROM leases LIMIT 1").fetchall()

        await self._run(self._writer, lambda: self._with_reserve(connect), thread=True)

    async def close(self) -> None:
        def disconnect() -> None:
            was_in_order = self._reader.db is not None and not self._broken
            self._flusher.close()
            # The last to close folds the log into the file, unless it is read-only: so a damaged file stays as it is.
            for line in (self._writer, self._reader) if self._broken else (self._reader, self._writer):
                line.close()
            if was_in_order:
                self._reserve.rest()

        self._closed = True
        if self._pid == os.getpid():
            await self.in_thread(disconnect)

    async def in_thread(self, function: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(function, limiter=self._threads)

    async def read(self, work: Work[T], *, thread: bool = False) -> T:
        """Call `work` on one snapshot."""
        return await self._run(self._reader, lambda: _transact(self._reader, "BEGIN", work), thread=thread)

    async def rows(self, query: str, *values: object, thread: bool = False) -> list[Any]:
        def fetch() -> list[Any]:  # one statement has a snapshot of its own
            assert self._reader.db
            return self._reader.db.execute(query, values).fetchall()

        return await self._run(self._reader, fetch, thread=thread)

    async def write(self, work: Work[T], size: int = 0, *, adds: bool = True, thread: bool = False) -> T:
        """Commit what `work` does, which is about `size` bytes, or nothing.

        Work that `adds` nothing lasting may use the reserve when the disk is full.
        """
        # A commit adds at least two pages to the log. Its size counts eightfold, so that a checkpoint never needs more
        # room than the reserve has.
        weight = 2 * PAGE + 8 * size

        def checkpoint_is_due() -> bool:
            return self._backlog + weight >= CHECKPOINT_BYTES

        def waits_for_disk() -> bool:
            return checkpoint_is_due() or (adds and not self._reserve.is_whole)

        def commit() -> T:
            if self._broken:
                raise self._broken
            if adds and waits_for_disk():
                self._reserve.fill(beyond=size)
                _transact(self._writer, "BEGIN IMMEDIATE", _entries.pack_if_many)
            if checkpoint_is_due():
                # The first one also clears what a killed process may have left in the log.
                _checkpoint(self._writer, "RESTART" if self._commits else "TRUNCATE")
                self._backlog = 0
            result = _transact(self._writer, "BEGIN IMMEDIATE", work)
            self._backlog += weight
            self._commits += 1
            return result

        job = commit if adds else lambda: self._with_reserve(commit)
        return await self._run(self._writer, job, thread=thread or waits_for_disk)

    def _with_reserve(self, job: Callable[[], T]) -> T:
        try:
            return job()
        except FAILURES as error:
            if not may_lack_room(error):
                raise
        self._reserve.spend()
        self._backlog = CHECKPOINT_BYTES  # after a checkpoint, the log reuses its room
        return job()

    async def flush(self) -> None:
        """Make every commit so far survive a power cut. Those who ask at the same time share one flush."""

        def flush() -> None:
            if self._broken:
                raise failure(self.path, JOURNAL, self._broken)
            if self._flushed >= wanted:
                return
            commits = self._commits
            try:
                _disk.flush_log(self.path)
            except OSError as error:
                if error.filename is None:  # the system may have dropped the pages, and would call a second try good
                    self._broken = error
                raise failure(self.path, JOURNAL, error) from error
            if self._flushed < 0:
                _disk.flush_folder(self.path.parent)
            self._flushed = commits

        wanted = self._commits
        self._require_open()
        if self._broken or self._flushed < wanted:
            await self._flusher.run(flush)

    def _require_open(self) -> None:
        if self._closed:
            raise JournalError(f"The journal {self.path} is closed. Use it inside its `async with`.")
        if self._pid != os.getpid():
            raise JournalError(f"The journal {self.path} was opened before this process was forked. Open it anew.")

    async def maintain(self, work: Work[T]) -> T:
        """Call `work` on the writing connection, in a thread and in no transaction."""

        def job() -> T:
            assert self._writer.db
            if self._broken:
                raise self._broken
            return work(self._writer.db)

        return await self._run(self._writer, lambda: self._with_reserve(job), thread=True)

    async def empty_log(self, seconds: float | None = None) -> None:
        """The log keeps earlier forms of pages, and so erased text, until this. It waits for readers to leave."""
        self.log_has_erased_text = True
        deadline = time.monotonic() + (self._busy_seconds if seconds is None else seconds)
        while not await self.maintain(lambda _: _checkpoint(self._writer, "TRUNCATE")):  # commits may go on meanwhile
            if time.monotonic() >= deadline:
                raise self.failure(_busy())
            await anyio.sleep(0.02)
        self.log_has_erased_text = False
        self._backlog = CHECKPOINT_BYTES

    async def _run(self, line: _Line, job: Callable[[], T], *, thread: bool | Callable[[], bool]) -> T:
        def attempt() -> T:
            if not line.in_use.acquire(blocking=False):
                raise _busy()
            try:
                self._require_open()
                return job()
            finally:
                line.in_use.release()

        if not (line.turn.locked() or thread is True or (thread and thread())):  # the usual case: nothing to wait for
            try:
                return attempt()
            except FAILURES as error:
                if not is_busy(error):
                    raise self.failure(error) from error
        self._require_open()
        began, pause = time.monotonic(), 0.001
        async with line.turn:
            while True:
                try:
                    if thread is True or (thread and thread()):
                        return await self.in_thread(attempt)
                    return attempt()
                except FAILURES as error:
                    patience = UPGRADE_SECONDS if isinstance(error, InUse) else self._busy_seconds
                    if not is_busy(error) or time.monotonic() - began >= patience:
                        raise self.failure(error) from error
                await anyio.sleep(pause * random.uniform(0.5, 1.5))
                pause = min(pause * 1.5, 0.02)

    def revive(self, kind: type[R], records: Iterable[Sealed]) -> list[R]:
        try:
            return revive(self.path, kind, records)
        except Damaged as error:
            raise self.failure(error) from error

    def failure(self, error: BaseException) -> Exception:
        """The error for the caller. After damage, nothing more is written."""
        if is_damage(error):
            self._broken = error
        return failure(self.path, JOURNAL, error)


def revive(path: Path, kind: type[R], records: Iterable[Sealed]) -> list[R]:
    try:
        return [kind.from_json(unseal(*record)) for record in records]
    except ValueError as error:  # its checksum is right, so this is what was written
        raise JournalError(
            f"The journal {path} holds a record that this version cannot read ({error}). Upgrade Seamline."
        ) from error


def _transact(line: _Line, begin: str, work: Work[T]) -> T:
    db = line.db
    assert db
    try:
        db.execute(begin)
        result = work(db)
        db.execute("COMMIT")
        return result
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")


def _checkpoint(line: _Line, mode: str) -> bool:
    assert line.db
    return not line.db.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()[0]
