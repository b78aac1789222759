"""Taking a deleted session's text out of the log. It blocks.

The file is rewritten beside itself and then renamed, under the writers' lock, so a kill leaves the old log or the new.
"""

from __future__ import annotations

import fcntl
import json
import os
import re
import shutil
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from seamline import ConfigError
from seamline_audit._chain import VERSION, Link, chained, encode, is_whole, own_event
from seamline_audit._verifying import BrokenLog, Check

LOCK_SECONDS = 60
_FORMAT_1 = b'{"v":1,'
_SESSION_ID = re.compile(rb'"session_id":("(?:[^"\\]|\\.)*+")')


class Erasure:
    def __init__(self, path: Path, key: bytes | None, tenant: str, session_ids: Collection[str]) -> None:
        self._path = Path(os.path.realpath(path))
        self._key = key
        self._owners = {(tenant, session_id) for session_id in session_ids}
        self._mentions = {json.dumps(session_id).encode() for session_id in session_ids}

    def apply(self) -> None:
        draft = self._path.with_name(f"{self._path.name}.rewrite")
        try:
            with self._locked() as file:
                lines: Iterable[bytes] = file
                if self._is_in_format_1(file):
                    lines = self._converted(file)
                try:
                    _write_like(self._path, draft, self._without_text(lines))
                    os.replace(draft, self._path)
                finally:
                    draft.unlink(missing_ok=True)
                _sync_folder(self._path.parent)
        except OSError as error:
            remedy = "It needs room for a copy, in a folder that you can write."
            raise ConfigError(f"Cannot rewrite the audit log {self._path}: {error.strerror}. {remedy}") from error

    @contextmanager
    def _locked(self) -> Iterator[BinaryIO]:
        deadline = time.monotonic() + LOCK_SECONDS
        while time.monotonic() < deadline:
            with self._path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    time.sleep(0.001)
                    continue
                if os.path.samestat(os.fstat(file.fileno()), self._path.stat()):  # else it was just rewritten
                    yield file
                    return
        raise ConfigError(f"Another process keeps the audit log {self._path} locked. Try again once it has finished.")

    def _is_mentioned(self, line: bytes) -> bool:
        return not self._mentions.isdisjoint(_SESSION_ID.findall(line))

    def _link_to_erase(self, line: bytes) -> Link | None:
        """Only lines that mention a session are parsed, which keeps the lock short."""
        if not self._is_mentioned(line):
            return None
        link = Link.parse(line)
        return link if link and link.owner in self._owners else None

    def _is_in_format_1(self, file: BinaryIO) -> bool:
        found = any(line.startswith(_FORMAT_1) and self._link_to_erase(line) for line in file)
        file.seek(0)
        return found

    def _converted(self, file: BinaryIO) -> Iterator[bytes]:
        """The log with its lines of format 1 chained anew. Later lines, and so later heads, stay as they are."""
        try:
            verified = Check(self._path, self._key).of(file, os.fstat(file.fileno()).st_size)
        except BrokenLog as error:  # new hashes would hide that
            remedy = "Its lines of format 1 cannot be converted. Move it away or remove it, text and all."
            raise ConfigError(f"{error} {remedy}") from error
        file.seek(0)
        seq, previous = 0, b""
        for line in file:
            link = Link.parse(line)
            if link and link.record["v"] < VERSION:
                fields = {name: value for name, value in link.record.items() if name not in ("v", "seq", "hash")}
                seq = link.record["seq"]
                line, previous = chained(encode(fields), seq, previous, self._key)
            yield line
        last_seq, _, last_hash = verified.head.partition(":")
        closing = own_event("log_converted", converted_head=f"{seq}:{previous.decode()}")
        yield chained(closing, int(last_seq) + 1, last_hash.encode(), self._key)[0]

    def _without_text(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        scraps: list[bytes] = []  # what a crash left. The next whole line accounts for them all, or for none
        for line in lines:
            if not is_whole(line):
                scraps.append(line)
                continue
            if scraps:
                yield from self._unless_ours(scraps)
                scraps = []
            link = self._link_to_erase(line)
            yield link.erased() if link else line
        yield from self._unless_ours(scraps)

    def _unless_ours(self, scraps: list[bytes]) -> list[bytes]:
        # Format 1 named the session last, so a torn line of it may be anybody's.
        for scrap in scraps:
            if scrap.startswith(_FORMAT_1) or self._is_mentioned(scrap):
                return []
        return scraps


def _write_like(model: Path, path: Path, lines: Iterable[bytes]) -> None:
    path.unlink(missing_ok=True)  # a kill may have left one
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        with suppress(PermissionError):
            os.chown(path, model.stat().st_uid, model.stat().st_gid)
        shutil.copymode(model, path)
        file.writelines(lines)
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
