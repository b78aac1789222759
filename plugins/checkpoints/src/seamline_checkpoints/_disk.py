"""Reading and replacing the workspace's files, never through a link."""

import errno
import os
from contextlib import suppress
from dataclasses import dataclass, field

from seamline_checkpoints._states import ABSENT, State, read_state


class InTheWay(Exception):
    """A path cannot be put back without removing something that is not the agent's."""


@dataclass
class Disk:
    """The files as they are now. It remembers folders' listings, so make a new one after a change."""

    max_file_bytes: int
    _listings: dict[str, set[str]] = field(default_factory=dict)

    def read(self, path: str) -> tuple[State, bytes]:
        folder, name = os.path.split(path)
        if folder not in self._listings:
            try:
                is_behind_link = os.path.realpath(folder) != folder
                self._listings[folder] = set() if is_behind_link else set(os.listdir(folder))
            except (FileNotFoundError, NotADirectoryError):
                self._listings[folder] = set()
            except OSError:
                return State("unreadable"), b""
        # The listing has a name's true case, which some file systems ignore when they open it.
        if name not in self._listings[folder]:
            return ABSENT, b""
        return read_state(path, self.max_file_bytes)


def remove(path: str, current: State) -> None:
    _refuse_links(path)
    if current.kind != "folder":
        os.unlink(path)
        return
    try:
        os.rmdir(path)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            raise InTheWay("it holds other files") from error
        raise


def put(path: str, target: State, data: bytes) -> None:
    """Replace a file all at once, or make a folder. A folder's mode is set later, since it may forbid writing."""
    _refuse_links(path)
    folder = os.path.dirname(path)
    try:
        os.makedirs(path if target.kind == "folder" else folder, exist_ok=True)
    except (FileExistsError, NotADirectoryError) as error:
        raise InTheWay("a file has taken its folder's place") from error
    if target.kind == "folder":
        return
    draft = os.path.join(folder, f".seamline-{os.urandom(8).hex()}.tmp")
    try:
        if target.kind == "link":
            os.symlink(data, draft)
        else:
            _write(draft, data, target.mode, owned_like=path if os.path.lexists(path) else folder)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _write(path: str, data: bytes, mode: int, owned_like: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
        with suppress(OSError):  # only root may give a file away
            model = os.lstat(owned_like)
            os.fchown(file.fileno(), model.st_uid, model.st_gid)
        os.fchmod(file.fileno(), mode)


def _refuse_links(path: str) -> None:
    folder = os.path.dirname(path)
    if os.path.realpath(folder) != folder:
        raise InTheWay("a link has taken its folder's place")
