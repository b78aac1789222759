"""Saying what went wrong with a file, and what to do about it."""

from __future__ import annotations

import errno
import sqlite3


class Damaged(Exception):
    """SQLite gave back something that we did not store."""


class InUse(Exception):
    """The file needs an upgrade, and another process has it open."""


FAILURES = (sqlite3.Error, OSError, Damaged, InUse)


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_busy(error: BaseException) -> bool:
    return isinstance(error, InUse) or _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def is_damage(error: BaseException) -> bool:
    return (
        isinstance(error, Damaged)
        or _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        or str(error).startswith(("Could not decode", "no such table", "no such column", "unsupported file format"))
    )


def is_full(error: BaseException) -> bool:
    return _code(error) == sqlite3.SQLITE_FULL or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def may_lack_room(error: BaseException | None) -> bool:
    """SQLite reports some writes to a full disk, and any past a quota, as plain I/O errors."""
    return error is not None and (is_full(error) or _code(error) == sqlite3.SQLITE_IOERR)


def explain(error: BaseException, noun: str, elsewhere: str) -> str:
    """The cause and the remedy, to follow the file's name."""
    code, number = _code(error), getattr(error, "errno", None)
    cause = getattr(error, "strerror", None) or error
    if is_damage(error):
        return f"is damaged, or is no {noun} ({cause}). Restore it from a backup, move it away, or {elsewhere}"
    if isinstance(error, InUse):
        return (
            "has an older format, and cannot be upgraded while another process has it open. Nothing was changed. "
            "Stop the processes of the older release, then try again"
        )
    if is_busy(error):
        return "stayed locked by another process. End or continue that process"
    if is_full(error):
        return "cannot grow, since the disk is full. What was committed is safe. Free some space, then retry"
    if code == sqlite3.SQLITE_TOOBIG:
        return "cannot hold a record of more than 1 GB. Keep such data in a file"
    if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN) or number in (errno.EACCES, errno.EROFS):
        return f"cannot be written ({cause}). Make the file and its folder writable, or {elsewhere}"
    return f"cannot be used ({cause}). Check that its disk is sound and not full, or {elsewhere}"
