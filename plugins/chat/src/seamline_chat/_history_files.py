"""The files of what was typed before, which only the user can read.

A line of format 2 is a JSON object with `text`, `tenant` and `session_id`. One of format 1 is the text alone, as a JSON
string: that file is still read, and is never added to.
"""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from seamline import home

READ_BYTES = 1_000_000


def _files() -> list[Path]:
    """The newest first. The format is in a file's name, so that a newer one's is left alone."""
    return [home() / "chat" / f"history-{number}.jsonl" for number in (2, 1)]


def _entry(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        entry = json.loads(line)
        if isinstance(entry, str):
            return {"text": entry}
        if isinstance(entry, dict) and isinstance(entry.get("text"), str):
            return entry
    return None


def latest_first() -> Iterator[str]:
    for path in _files():
        lines: list[bytes] = []
        with suppress(OSError), path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - READ_BYTES))
            lines = file.read().splitlines()
        for entry in map(_entry, reversed(lines)):
            if entry:
                yield entry["text"]


def append(texts: Sequence[str], tenant: str, session_id: str) -> None:
    path = _files()[0]
    home().mkdir(0o700, parents=True, exist_ok=True)
    path.parent.mkdir(0o700, exist_ok=True)
    lines = [json.dumps({"tenant": tenant, "session_id": session_id, "text": text}) + "\n" for text in texts]
    with open(path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write("".join(lines).encode())


def erase(tenant: str, session_id: str, said: Collection[str]) -> None:
    """Blank a session's lines where they stand, so that chats can go on appending meanwhile.

    A line of format 1 names no session, so it goes if it is one of the messages that were `said` in this one.
    """

    def is_ours(entry: dict[str, Any]) -> bool:
        if "session_id" in entry:
            return (entry.get("tenant"), entry["session_id"]) == (tenant, session_id)
        return entry["text"].strip() in said

    for path in filter(Path.exists, _files()):
        with path.open("r+b") as file:
            position = 0
            for line in file.readlines():
                entry = _entry(line)
                if entry and is_ours(entry):
                    file.seek(position)
                    file.write(b" " * len(line.rstrip(b"\n")))
                position += len(line)
            file.flush()
            os.fsync(file.fileno())
