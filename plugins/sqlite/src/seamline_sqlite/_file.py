"""Creating, recognising and flushing the file. All of it may block."""

from __future__ import annotations

import errno
import os
import sqlite3
import stat
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

from seamline import JournalError
from seamline_sqlite._failures import ELSEWHERE
from seamline_sqlite._format import APPLICATION_ID, TABLES, VERSION, Damaged

PAGE = 1024  # most commits are smaller still, and each rewrites its pages

# Closing any descriptor of a file drops all this process's locks on it. So only SQLite opens the database, but for
# its creation, which no thread may overtake.
_creating = threading.Lock()


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}-{suffix}")


def connect(path: Path, mode: str) -> sqlite3.Connection:
    """A connection that never waits for a lock and begins no transaction of its own."""
    uri = f"{path.as_uri()}?mode={mode}"
    return sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)


def open_for_writing(path: Path) -> sqlite3.Connection:
    _create(path)
    fresh = _examine(path)
    for file in (path, beside(path, "wal"), beside(path, "shm")):
        with suppress(FileNotFoundError, PermissionError):  # only its owner can change a file's mode
            if (mode := file.stat().st_mode) & 0o077:
                file.chmod(stat.S_IMODE(mode) & 0o700)
    db = connect(path, "rw")
    try:
        if fresh:
            db.execute(f"PRAGMA page_size = {PAGE}")
        if db.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
            raise JournalError(f"The journal {path} needs a local disk, for SQLite's WAL mode: {ELSEWHERE}.")
        for setting in ("synchronous = NORMAL", "wal_autocheckpoint = 0", "secure_delete = ON"):
            db.execute(f"PRAGMA {setting}")
        db.execute("PRAGMA checkpoint_fullfsync = ON")
        db.execute("PRAGMA journal_size_limit = 16777216")
        if fresh:
            with db:
                db.execute("BEGIN IMMEDIATE")
                if _is_fresh(db, path):  # unless another process came first
                    for statement in TABLES:
                        db.execute(statement)
                    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                    db.execute(f"PRAGMA user_version = {VERSION}")
    except BaseException:
        db.close()
        raise
    return db


def _create(path: Path) -> None:
    for folder in reversed([folder for folder in path.parents if not folder.exists()]):
        folder.mkdir(0o700, exist_ok=True)
        flush_folder(folder.parent)
    with _creating, suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    if not path.is_file():
        raise JournalError(
            f"The journal {path} is not a file. Name one, such as journal.db, in the option sqlite.path."
        )
    if not (os.access(path, os.R_OK | os.W_OK) and os.access(path.parent, os.W_OK)):
        raise PermissionError(errno.EACCES, "it or its folder is read-only")


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _examine(path: Path) -> bool:
    """Whether the file is still empty. Refuses, without changing it, one that is not a journal of this format."""
    logged, size = _size(beside(path, "wal")), _size(path)
    if 0 < size < 512 or (logged and not size):  # SQLite would take some of these for new, and overwrite them
        raise Damaged("it is too short")
    # A writable connection would fold a leftover log into the file. A read-only one would leave a new log behind.
    leftover = logged or (size > PAGE and _size(beside(path, "journal")))
    with closing(connect(path, "ro" if leftover else "rw")) as db:
        return _is_fresh(db, path)


def _is_fresh(db: sqlite3.Connection, path: Path) -> bool:
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return True
    if application != APPLICATION_ID:
        raise JournalError(f"{path} is another program's database, not a Seamline journal. Leave it, and {ELSEWHERE}.")
    if version > VERSION:
        raise JournalError(
            f"The journal {path} has format {version}, and this seamline-sqlite reads only format {VERSION}. "
            f"Upgrade Seamline, or {ELSEWHERE}."
        )
    if version != VERSION:
        raise Damaged(f"there is no format {version}")
    return False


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
