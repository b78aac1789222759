"""What a path holds at one moment."""

import hashlib
import os
import stat
from typing import NamedTuple

from seamline import SeamlineError

UNCOPIED = {
    "ignored": "it is ignored",
    "secret": "it may hold secrets",
    "large": "it is over checkpoints.max_file_bytes",
    "no_room": "it does not fit in checkpoints.max_bytes",
    "unreadable": "it could not be read",
    "special": "it is a pipe, socket or device",
    "open": "this program is writing it",
}
"""The kinds of state whose content is not kept, each with the reason."""


class CheckpointError(SeamlineError):
    """A snapshot cannot be taken, or the store cannot be used."""


class State(NamedTuple):
    """`kind` is absent, file, link, folder or one of UNCOPIED. `blob` names a file's content or a link's target."""

    kind: str
    mode: int = 0
    blob: bytes = b""

    @property
    def is_known(self) -> bool:
        """Whether a path can be put back into this state."""
        return self.kind not in UNCOPIED


ABSENT = State("absent")


class Change(NamedTuple):
    """It is `sure` if it happened while one of the agent's calls ran, and nothing else that we know of did."""

    path: str
    before: State
    after: State
    sure: bool = True


def read_state(path: str, max_file_bytes: int) -> tuple[State, bytes]:
    """A path's state and content. A link is not followed."""
    try:
        status = os.lstat(path)
        mode = status.st_mode & 0o777
        if stat.S_ISDIR(status.st_mode):
            return State("folder", mode), b""
        if stat.S_ISLNK(status.st_mode):
            target = os.fsencode(os.readlink(path))
            return State("link", 0, hashlib.sha256(target).digest()), target
        if not stat.S_ISREG(status.st_mode):
            return State("special"), b""
        if status.st_size > max_file_bytes:
            return State("large"), b""
        # The flags matter if a link or a pipe has just taken the file's place.
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            data = file.read()
        return State("file", mode, hashlib.sha256(data).digest()), data
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT, b""
    except OSError:
        return State("unreadable"), b""
