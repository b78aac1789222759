"""The database's files, as the operating system sees them. All of it may block."""

from __future__ import annotations

import os
import shutil
import sqlite3
import sys
from contextlib import suppress
from pathlib import Path


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}-{suffix}")


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(path.parent).free


def connect(path: Path, mode: str, busy_seconds: float = 0) -> sqlite3.Connection:
    """A connection that begins no transaction of its own, and never creates the file."""
    uri = f"{path.as_uri()}?mode={mode}"
    return sqlite3.connect(uri, uri=True, timeout=busy_seconds, isolation_level=None, check_same_thread=False)


def flush_log(path: Path) -> None:
    """Make every commit so far survive a power cut, as `synchronous = FULL` would, but holding no lock meanwhile.

    A commit is either in the log or was checkpointed, which flushes. SQLite locks nothing in the log's file.
    """
    descriptor = os.open(f"{path}-wal", os.O_RDWR)
    try:
        if sys.platform == "darwin":
            import fcntl

            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        else:
            getattr(os, "fdatasync", os.fsync)(descriptor)
    finally:
        os.close(descriptor)


def flush_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some file systems have no such operation
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
