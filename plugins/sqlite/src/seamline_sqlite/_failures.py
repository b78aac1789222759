"""Saying what went wrong with the file, and what to do about it."""

from __future__ import annotations

import errno
import sqlite3
from pathlib import Path

from seamline import JournalError
from seamline_sqlite._format import Damaged

FAILURES = (sqlite3.Error, OSError, Damaged)
ELSEWHERE = "choose another file with the option sqlite.path or with SEAMLINE_HOME"


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_busy(error: BaseException) -> bool:
    return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def is_damage(error: BaseException) -> bool:
    return (
        isinstance(error, Damaged)
        or _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        or str(error).startswith(("Could not decode", "no such table", "no such column", "unsupported file format"))
    )


def explained(path: Path, error: BaseException) -> JournalError:
    code, number = _code(error), getattr(error, "errno", None)
    cause = getattr(error, "strerror", None) or error
    if is_damage(error):
        text = f"is damaged, or is no journal ({cause}). Restore it from a backup, move it away, or {ELSEWHERE}"
    elif is_busy(error):
        text = "stayed locked by another process. End or continue that process, or raise the option sqlite.busy_seconds"
    elif code == sqlite3.SQLITE_FULL or number in (errno.ENOSPC, errno.EDQUOT):
        text = "cannot grow, since the disk is full. What was committed is safe. Free some space and resume"
    elif code == sqlite3.SQLITE_TOOBIG:
        text = "cannot hold a record of more than 1 GB. Keep such data in a file"
    elif code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN) or number in (errno.EACCES, errno.EROFS):
        text = f"cannot be written ({cause}). Make the file and its folder writable, or {ELSEWHERE}"
    else:
        text = f"cannot be used ({cause}). Check that its disk is sound and not full, or {ELSEWHERE}"
    return JournalError(f"The journal {path} {text}.")
