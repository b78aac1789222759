"""Checking that a log was neither cut off nor altered."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from seamline import ConfigError, SeamlineError
from seamline_audit._chain import MARK, MAX_LINE, VERSION, Link


class BrokenLog(SeamlineError):
    """An audit log was cut off or altered. `line` is the first that does not hold, counted from 1."""

    def __init__(self, path: Path, line: int, problem: str) -> None:
        super().__init__(f"{path}, line {line}: {problem}")
        self.line = line


@dataclass(frozen=True)
class Verified:
    """A log that holds. `head` names its last line, and `torn` the lines that a crash left unfinished.

    `erased` counts the lines that lost their text with their session. If lines of format 1 had to be converted for
    that, `former_head` names the last of them as it was.
    """

    lines: int
    head: str
    keyed: bool
    torn: tuple[int, ...]
    erased: int = 0
    former_head: str | None = None


def verify(path: str | os.PathLike[str], *, key: str | None = None, head: str | None = None) -> Verified:
    """Check a log from its first line to its last, or raise BrokenLog. With `head`, it must still hold that line."""
    if head is not None and not re.fullmatch(r"[1-9][0-9]{0,17}:[0-9a-f]{64}", head):
        raise ConfigError(f"A head is NUMBER:HASH, as `kernel audit verify` prints it, not {head!r:.100}.")
    try:
        with open(path, "rb") as file:
            return Check(Path(path), key.encode() if key else None, head).of(file, _settled_size(file.fileno()))
    except OSError as error:
        raise ConfigError(f"Cannot read the audit log {path}: {error.strerror}.") from error


class Check:
    """One pass over a log."""

    def __init__(self, path: Path, key: bytes | None, head: str | None = None) -> None:
        self._path = path
        self._key = key
        self._wanted = head
        self._number = 0  # of the line in the file. `_seq` leaves out the torn ones
        self._seq = 0
        self._hash = b""
        self._torn: list[int] = []
        self._scraps: list[int] = []  # unreadable lines, which the next whole one must account for
        self._scraps_digest = hashlib.sha256()
        self._erased = 0
        self._former_head: str | None = None
        self._wanted_missed_at = 0
        # Changes that a later line must account for, with the first line that shows each.
        self._unexplained_erasures: dict[tuple[str, str | None], int] = {}
        self._unexplained_conversion: tuple[str, int] | None = None

    @property
    def _head(self) -> str:
        return f"{self._seq}:{self._hash.decode()}"

    def of(self, file: BinaryIO, size: int) -> Verified:
        while size:
            line = file.readline(min(size, MAX_LINE))
            if not line:
                break
            self._number += 1
            size -= len(line)
            link = Link.parse(line)
            if link:
                self._account_for_scraps(link)
                self._follow(link)
                self._account_for_erasures(link)
            else:
                self._scraps.append(self._number)
                self._scraps_digest.update(line.rstrip(b"\r\n"))
        self._check_end()
        self._check_wanted_head()
        return Verified(self._number, self._head, bool(self._key), tuple(self._torn), self._erased, self._former_head)

    def _broken(self, problem: str, line: int | None = None) -> BrokenLog:
        return BrokenLog(self._path, line or self._number, problem)

    def _account_for_scraps(self, link: Link) -> None:
        if not self._scraps:
            return
        if link.record.get("torn") != self._scraps_digest.hexdigest():
            raise self._broken("it is not a whole line of an audit log. It was altered or inserted.", self._scraps[0])
        self._torn += self._scraps
        self._scraps = []
        self._scraps_digest = hashlib.sha256()

    def _follow(self, link: Link) -> None:
        record, key, is_first = link.record, self._key, not self._seq
        former_head = str(record.get("former_head"))
        if record.get("event") == "log_migrated" and former_head != self._head:
            # The lines before this one were converted, and it follows the last of them as that was.
            seq, _, former_hash = former_head.encode().partition(b":")
            if seq == b"%d" % self._seq and not former_hash.startswith(MARK) and not self._former_head:
                self._unexplained_conversion = (self._head, self._number)
                self._former_head, self._hash = former_head, former_hash

        follows = link.follows(self._hash, key)
        if record["v"] > VERSION and (is_first or follows or link.hash.startswith(b"%08d" % record["v"])):
            link.check_version(self._path)
        if record["seq"] != self._seq + 1:
            due = self._seq + 1
            raise self._broken(f"it has the number {record['seq']}, where {due} is due. Lines were removed or moved.")
        if is_first and record.get("keyed") and not key:
            raise ConfigError(f"{self._path} was written with a key. Give that key to verify it.")
        if is_first and key and not record.get("keyed"):
            raise self._broken("a key was given, but this log was written, or rewritten, without one.")
        if not (follows and link.matches_digest()):
            cause = "The key is wrong, or the line was altered." if key and is_first else "It was altered."
            raise self._broken(f"its hash does not match. {cause}")
        self._seq += 1
        self._hash = link.hash
        if self._wanted and self._wanted.startswith(f"{self._seq}:") and self._wanted != self._head:
            self._wanted_missed_at = self._number

    def _account_for_erasures(self, link: Link) -> None:
        record = link.record
        if link.is_erased:
            self._erased += 1
            self._unexplained_erasures.setdefault(link.owner, self._number)
        elif record.get("event") == "session_deleted":
            tenant, session_id = link.owner
            for member in [session_id, *record.get("children", ())]:
                self._unexplained_erasures.pop((tenant, member), None)
        elif self._unexplained_conversion and record.get("converted_head") == self._unexplained_conversion[0]:
            self._unexplained_conversion = None

    def _check_end(self) -> None:
        if self._scraps and not self._seq:
            raise self._broken("it is not a line of an audit log. Is this the right file?", 1)
        if self._scraps:
            remedy = "After a crash, the next run marks it and continues."
            raise self._broken(f"it is cut off or altered; the lines before it hold. {remedy}", self._scraps[0])
        if not self._seq:
            raise self._broken("the log is empty, though every log has a first line. It was cut off.", 1)
        if self._unexplained_conversion:
            problem = "the lines before it were rewritten, and no later line records their conversion."
            raise self._broken(problem, self._unexplained_conversion[1])
        if self._unexplained_erasures:
            problem = "its text was erased, and no later line records that its session was deleted."
            raise self._broken(problem, min(self._unexplained_erasures.values()))

    def _check_wanted_head(self) -> None:
        if self._wanted is None or self._wanted == self._former_head:
            return
        seq, _, wanted_hash = self._wanted.encode().partition(b":")
        if self._seq < int(seq):
            problem = f"the log ends at number {self._seq}, before the head {int(seq)}. It was cut off."
            raise self._broken(problem, self._number + 1)
        if self._wanted_missed_at:
            cause = "The log was rewritten, or is another one."
            if self._former_head and not wanted_hash.startswith(MARK):
                cause = f"A deletion converted the lines of format 1. Of their heads, only {self._former_head} is kept."
            raise self._broken(f"it is not the given head. {cause}", self._wanted_missed_at)


def _settled_size(descriptor: int) -> int:
    """The size between two writes, so that a line on its way is not taken for a cut."""
    if os.name != "posix":
        return os.fstat(descriptor).st_size
    import fcntl

    fcntl.flock(descriptor, fcntl.LOCK_SH)
    size = os.fstat(descriptor).st_size
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return size
