"""Reading and changing files in folders that a running command may change at any moment."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_FILE_BYTES = 16 * 2**20
_FOLDER = os.O_DIRECTORY | os.O_NOFOLLOW | getattr(os, "O_PATH", os.O_RDONLY)


def within(path: Path | str, folder: Path | str) -> bool:
    """`is_relative_to`, which is too slow to use on every pair of paths."""
    return f"{path}/".startswith(f"{folder}/")


def within_any(path: Path | str, folders: Iterable[Path]) -> bool:
    return any(within(path, folder) for folder in folders)


def resolved(path: Path | str) -> Path:
    """`Path.resolve`, which raises on a loop of links."""
    return Path(os.path.realpath(path))


@contextmanager
def opened_folder(path: Path) -> Iterator[int]:
    """A descriptor for a folder, reached without following a link, so that no command can redirect our work."""
    descriptor = os.open("/", _FOLDER)
    try:
        for part in path.parts[1:]:
            parent, descriptor = descriptor, os.open(part, _FOLDER, dir_fd=descriptor)
            os.close(parent)
        yield descriptor
    finally:
        os.close(descriptor)


def read_file(path: Path) -> bytes | None:
    """A regular file's bytes, and none if it is missing. None for a link, a pipe, or what is huge or unreadable."""
    try:
        with opened_folder(path.parent) as folder:
            descriptor = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError:
        return None
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
            return None
        return os.read(descriptor, status.st_size)
    finally:
        os.close(descriptor)


def read_pointer(path: Path, prefix: str = "") -> Path | None:
    """Where one of git's one-line files points: `commondir`, `gitdir`, or a `.git` file with its prefix."""
    text = os.fsdecode(read_file(path) or b"").rstrip("\r\n")
    if not text.startswith(prefix) or text == prefix or "\0" in text:
        return None
    return resolved(path.parent / text.removeprefix(prefix))
