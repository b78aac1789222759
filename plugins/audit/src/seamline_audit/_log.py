"""Appending to a log that other threads and processes append to."""

from __future__ import annotations

import fcntl
import hashlib
import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

from seamline import ConfigError
from seamline_audit._chain import VERSION, Link, chained, encode, own_event

LOCK_SECONDS = 5.0
MAX_WAITING = 10_000
_MAX_READ = 4_000_000
_BEGINNING = b'{"v":'
logger = logging.getLogger("seamline.audit")


class Log:
    """Lines that cannot be written wait in memory, and go out with the next that can."""

    def __init__(self, path: Path, key: str | None, sync: bool) -> None:
        self.path, self.key, self._sync = path, key.encode() if key else None, sync
        self._descriptor, self._inode, self._size = -1, -1, -1
        self._seq, self._hash = 0, b""
        self._waiting: list[tuple[bytes, bytes]] = []
        self._lost, self._failing = 0, False

    @property
    def head(self) -> str:
        """The last line that this writer has seen."""
        return f"{self._seq}:{self._hash.decode()}"

    async def flush(self) -> None:
        """Write the lines that wait, or raise ConfigError. The first call opens the file."""
        try:
            await self._flush_patiently()
        except OSError as error:
            raise ConfigError(
                f"Cannot write the audit log {self.path}: {error.strerror}. Fix that, or change audit.log."
            ) from error

    def add_own(self, event: str, **fields: Any) -> None:
        self._waiting.append(own_event(event, **fields))

    def add(self, records: Iterable[dict[str, Any]], common: bytes) -> None:
        """`common` holds members, already encoded and each after a comma, that all these lines have."""
        for record in records:
            if len(self._waiting) < MAX_WAITING:
                self._waiting.append(encode(record, common))
            else:
                self._lost += 1

    async def write(self) -> None:
        if self._waiting:
            try:
                if not self._flush():
                    await self._flush_patiently()
                self._failing = False
            except (OSError, ConfigError) as error:
                if not self._failing:
                    logger.warning("Cannot write the audit log %s, so its lines wait in memory: %s", self.path, error)
                self._failing = True

    async def close(self) -> None:
        try:
            await self.write()
            if missing := len(self._waiting) + self._lost:
                logger.warning("%d lines never reached the audit log %s. The journal has them.", missing, self.path)
        finally:
            self._let_go()

    async def _flush_patiently(self) -> None:
        deadline = time.monotonic() + (0 if self._failing else LOCK_SECONDS)
        while not self._flush():
            if time.monotonic() >= deadline:
                raise OSError(0, "another process keeps it locked")
            await anyio.sleep(0.001)

    def _flush(self) -> bool:
        """False if it must be tried again. It never awaits, so the lock is held for one write only."""
        if self._descriptor < 0:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
            self._inode, self._size = os.fstat(self._descriptor).st_ino, -1
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        try:
            status = os.stat(self.path)
            if status.st_ino == self._inode:
                if status.st_size != self._size:
                    self._catch_up(status.st_size)
                if self._lost:
                    self.add_own("lines_lost", count=self._lost)
                    self._lost = 0
                self._write(self._waiting)
                return True
        except FileNotFoundError:
            pass
        finally:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        self._let_go()  # the file was moved away, or a deletion has rewritten it
        return self._flush()

    def _write(self, records: list[tuple[bytes, bytes]]) -> None:
        """Takes from `records` all that reached the file."""
        seq, previous, lines = self._seq, self._hash, []
        for record in records:
            seq += 1
            line, previous = chained(record, seq, previous, self.key)
            lines.append(line)
        data, done = b"".join(lines), 0
        try:
            while done < len(data):
                done += os.write(self._descriptor, data[done:])
        except OSError:
            del records[: data.count(b"\n", 0, done + 1)]  # a line that lacks only its newline counts
            self._size = -1
            raise
        records.clear()
        self._seq, self._hash, self._size = seq, previous, self._size + done
        if self._sync:
            os.fsync(self._descriptor)

    def _catch_up(self, size: int) -> None:
        """Find where the chain ends. What a crash left after that stays, and a new line accounts for it."""
        self._size, scraps, last = -1, list[bytes](), None
        if size:
            self._check_beginning()
        for line in _backwards(self._descriptor, size):
            if last := Link.parse(line):
                last.check_version(self.path)
                break
            scraps.append(line)
        self._seq, self._hash = (last.record["seq"], last.hash) if last else (0, b"")
        if size and os.pread(self._descriptor, 1, size - 1) != b"\n":
            size += os.write(self._descriptor, b"\n")
        self._size = size
        fields: dict[str, Any] = {}
        if scraps:
            fields["torn"] = hashlib.sha256(b"".join(line.rstrip(b"\r") for line in reversed(scraps))).hexdigest()
        if last is None:
            self._write([own_event("log_repaired" if scraps else "log_started", keyed=bool(self.key), **fields)])
        elif last.record["v"] < VERSION:
            self._write([own_event("log_migrated", former_head=self.head, **fields)])
        elif scraps:
            self._write([own_event("log_repaired", **fields)])

    def _check_beginning(self) -> None:
        start = os.pread(self._descriptor, 4096, 0)
        if not _BEGINNING.startswith(start[: len(_BEGINNING)].partition(b"\n")[0] or b"\n"):
            raise ConfigError(f"{self.path} is not an audit log, so it was left alone. Set audit.log to another file.")
        if first := next(filter(None, map(Link.parse, start.split(b"\n"))), None):
            first.check_version(self.path)
            if not first.follows(b"", self.key):
                had = "another key" if self.key else "a key"
                raise ConfigError(
                    f"The audit log {self.path} was begun with {had if first.record.get('keyed') else 'no key'}, or "
                    "its start was altered. Set audit.key as it was, or set audit.log to another file."
                )

    def lines_backwards(self) -> Iterator[bytes]:
        """The file's lines, the last first. It blocks, and may be read in a thread."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            yield from _backwards(file.fileno(), os.fstat(file.fileno()).st_size)

    def _let_go(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1


def _backwards(descriptor: int, size: int) -> Iterator[bytes]:
    position, rest, step = size, b"", 4096
    while position:
        step = min(position, step * 2, _MAX_READ)
        position -= step
        rest, *lines = (os.pread(descriptor, step, position) + rest).split(b"\n")
        if position + step == size and lines and not lines[-1]:
            lines.pop()
        yield from reversed(lines)
    if size:
        yield rest
