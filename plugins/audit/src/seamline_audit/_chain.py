"""The log's format: each line is JSON, and ends in a hash of itself and of the line before."""

from __future__ import annotations

import hashlib
import hmac
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seamline import ConfigError, SeamlineError

VERSION = 1
MAX_LINE = 16_000_000
_ENDING = re.compile(rb',"hash":"([0-9a-f]{64})"\}')
_ENDING_SIZE = len(',"hash":""}') + 64


class BrokenLog(SeamlineError):
    """An audit log was cut off or altered. `line` is the first that does not hold, counted from 1."""

    def __init__(self, path: Path, line: int, problem: str) -> None:
        super().__init__(f"{path}, line {line}: {problem}")
        self.line = line


@dataclass(frozen=True)
class Verified:
    """A log that holds. `head` names its last line, and `torn` the lines that a crash left unfinished."""

    lines: int
    head: str
    keyed: bool
    torn: tuple[int, ...]


@dataclass(frozen=True)
class Link:
    """A whole line. Its hash covers `body`: the bytes before `,"hash":`."""

    record: dict[str, Any]
    body: bytes
    hash: bytes

    @staticmethod
    def parse(line: bytes) -> Link | None:
        line = line.rstrip(b"\r\n")
        if not (ending := _ENDING.fullmatch(line[-_ENDING_SIZE:])):
            return None
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            return None
        numbered = type(record.get("v")) is int and type(record.get("seq")) is int
        return Link(record, line[:-_ENDING_SIZE], ending[1]) if numbered else None

    def follows(self, previous: bytes, key: bytes | None) -> bool:
        return hmac.compare_digest(self.hash, seal(previous, self.body, key))

    def check_version(self, path: Path) -> None:
        if self.record["v"] > VERSION:
            raise ConfigError(f"{path} has format {self.record['v']}, and this is {VERSION}. Upgrade seamline-audit.")


def seal(previous: bytes, body: bytes, key: bytes | None) -> bytes:
    data = previous + body
    return (hmac.digest(key, data, "sha256").hex() if key else hashlib.sha256(data).hexdigest()).encode()


def verify(path: str | os.PathLike[str], *, key: str | None = None, head: str | None = None) -> Verified:
    """Check a log from its first line to its last, or raise BrokenLog. With `head`, it must still hold that line."""
    if head is not None and not re.fullmatch(r"[1-9][0-9]{0,17}:[0-9a-f]{64}", head):
        raise ConfigError(f"A head is NUMBER:HASH, as `kernel audit verify` prints it, not {head!r:.100}.")
    try:
        return _verify(Path(path), key.encode() if key else None, head)
    except OSError as error:
        raise ConfigError(f"Cannot read the audit log {path}: {error.strerror}.") from error


def _verify(path: Path, key: bytes | None, head: str | None) -> Verified:
    wanted = int(head.partition(":")[0]) if head else 0
    previous, seq, number, torn = b"", 0, 0, list[int]()
    scraps, digest = list[int](), hashlib.sha256()  # unreadable lines, which the next whole one must account for
    with path.open("rb") as file:
        left = _settled_size(file.fileno())
        while left and (line := file.readline(min(left, MAX_LINE))):
            number, left = number + 1, left - len(line)
            if (link := Link.parse(line)) is None:
                scraps.append(number)
                digest.update(line.rstrip(b"\r\n"))
                continue
            record = link.record
            if scraps and (record.get("event"), record.get("torn")) != ("log_repaired", digest.hexdigest()):
                raise BrokenLog(path, scraps[0], "it is not a whole line of an audit log. It was altered or inserted.")
            if not seq or link.follows(previous, key):
                link.check_version(path)
            if record["seq"] != seq + 1:
                problem = f"it has the number {record['seq']}, where {seq + 1} is due. Lines were removed or moved."
                raise BrokenLog(path, number, problem)
            if not seq and record.get("keyed") and not key:
                raise ConfigError(f"{path} was written with a key. Give that key to verify it.")
            if not seq and key and not record.get("keyed"):
                raise BrokenLog(path, number, "a key was given, but this log was written, or rewritten, without one.")
            if not link.follows(previous, key):
                cause = "The key is wrong, or the line was altered." if key and not seq else "It was altered."
                raise BrokenLog(path, number, f"its hash does not match. {cause}")
            previous, seq = link.hash, seq + 1
            if seq == wanted and head != f"{seq}:{previous.decode()}":
                raise BrokenLog(path, number, "it is not the given head. The log was rewritten, or is another one.")
            if scraps:
                torn, scraps, digest = torn + scraps, [], hashlib.sha256()
    if scraps and not seq:
        raise BrokenLog(path, 1, "it is not a line of an audit log. Is this the right file?")
    if scraps:
        problem = (
            "it is cut off or altered; the lines before it hold. After a crash, the next run marks it and goes on."
        )
        raise BrokenLog(path, scraps[0], problem)
    if not seq:
        raise BrokenLog(path, 1, "the log is empty, though every log has a first line. It was cut off.")
    if seq < wanted:
        raise BrokenLog(path, number + 1, f"the log ends at number {seq}, before the head {wanted}. It was cut off.")
    return Verified(number, f"{seq}:{previous.decode()}", bool(key), tuple(torn))


def _settled_size(descriptor: int) -> int:
    """The size between two writes, so that a line on its way is not taken for a cut."""
    if os.name != "posix":
        return os.fstat(descriptor).st_size
    import fcntl

    fcntl.flock(descriptor, fcntl.LOCK_SH)
    size = os.fstat(descriptor).st_size
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return size
