"""Which sessions are in more than one journal.

Plugins keep their data by tenant and session id, so a session shares it with its copies. It may go only with the last
of them. No journal can see into another, so the copies are noted under SEAMLINE_HOME, beside that data: a folder for
each copied session, with an empty file for each journal that has it. That file is named after the time at which the
session was created in that journal.
"""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from seamline import home
from seamline.journal import SessionInfo


class Twin:
    """A session in one journal."""

    def __init__(self, tenant: str, info: SessionInfo) -> None:
        name = hashlib.sha256(json.dumps([tenant, info.session_id]).encode()).hexdigest()[:32]
        self._file = home() / "copies" / name / repr(info.created)

    def note(self) -> None:
        home().mkdir(0o700, parents=True, exist_ok=True)
        self._file.parent.mkdir(parents=True, exist_ok=True)
        self._file.touch()

    def has_others(self) -> bool:
        return any(file != self._file for file in self._all())

    def forget(self, *, others_too: bool = False) -> None:
        for file in self._all():
            if others_too or file == self._file:
                file.unlink(missing_ok=True)
        with suppress(OSError):  # others are left, or it was never copied
            self._file.parent.rmdir()

    def _all(self) -> list[Path]:
        return list(self._file.parent.glob("[0-9]*"))
