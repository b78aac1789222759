"""Holds the place of a protected path that does not exist, since only what exists can be mounted over."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from seamline_sandbox._paths import opened_folder

# The sticky bit tells ours from the user's, after a crash too.
_FOLDER = stat.S_IFDIR | stat.S_ISVTX | 0o500
_FILE = stat.S_IFREG | stat.S_ISVTX | 0o444


def is_placeholder(path: Path) -> bool:
    try:
        return os.lstat(path).st_mode & ~stat.S_ISGID in (_FOLDER, _FILE)
    except OSError:
        return False


@contextmanager
def occupied(path: Path, text: bytes | None = None) -> Iterator[bool]:
    """Keep an empty folder, or a file with this text, at a path where the user has nothing. Gives whether it does.

    Removing it would lift the mount in every sandbox, so each holds a shared lock on it and the last removes it.
    """
    while is_placeholder(path) or _can_be_made(path):
        with opened_folder(path.parent) as folder:
            try:
                descriptor = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            except FileNotFoundError:
                with suppress(FileExistsError):
                    _make(path.name, text, folder)
                continue
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if not os.fstat(descriptor).st_nlink or not is_placeholder(path):
                continue  # its last holder has just removed it
            try:
                yield True
            finally:
                _remove_if_last(path, descriptor)
            return
        finally:
            os.close(descriptor)
    yield False


def _can_be_made(path: Path) -> bool:
    if os.path.lexists(path):
        return False
    return path.parent.stat().st_uid == os.getuid() or os.access(path.parent, os.W_OK)


def _make(name: str, text: bytes | None, folder: int) -> None:
    if text is None:
        os.mkdir(name, stat.S_IMODE(_FOLDER), dir_fd=folder)
        if not os.lstat(name, dir_fd=folder).st_mode & stat.S_ISVTX:  # some systems drop the bit in mkdir
            os.chmod(name, stat.S_IMODE(_FOLDER), dir_fd=folder)
        return
    # It appears whole, since the user's git may read it at any moment.
    draft = f"seamline-{os.urandom(6).hex()}"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=folder)
    try:
        os.write(descriptor, text)
        os.fchmod(descriptor, stat.S_IMODE(_FILE))
        os.link(draft, name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
    finally:
        os.close(descriptor)
        os.unlink(draft, dir_fd=folder)


def _remove_if_last(path: Path, descriptor: int) -> None:
    with suppress(OSError), opened_folder(path.parent) as folder:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        status = os.fstat(descriptor)
        if os.path.samestat(status, os.lstat(path.name, dir_fd=folder)):  # the user may have put their own there
            remove = os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink
            remove(path.name, dir_fd=folder)
