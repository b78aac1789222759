"""Keeps git from taking a tracked file that is hidden for a changed one.

Git has one way to be told so: the file's skip-worktree bit in the index. It is set while any command runs. A record in
the git directory lists the bits that are ours. Each command holds a shared lock on it, and the last one clears them.
"""

import fcntl
import logging
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from seamline_sandbox._git import Git
from seamline_sandbox._paths import MAX_FILE_BYTES, opened_folder

_RECORD = "seamline-hidden"
_TRIES = 10
_log = logging.getLogger("seamline.sandbox")


@contextmanager
def skipping(git: Git, git_dir: Path, hidden: Sequence[str]) -> Iterator[None]:
    """`hidden` are files and folders, from the top of the work tree."""
    if not os.path.lexists(git_dir / _RECORD) and not _tracked(git, git_dir, hidden):
        yield
        return
    record = _locked_record(git_dir)
    try:
        # Those that the user skips already are not ours to clear.
        names = [name for name, tag in _tracked(git, git_dir, hidden).items() if tag == "H"]
        os.write(record, _joined(names))
        _update(git, git_dir, "--skip-worktree", names)
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _clear(git, git_dir, record)
        os.close(record)


def _locked_record(git_dir: Path) -> int:
    flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
    while True:
        with opened_folder(git_dir) as folder:
            record = os.open(_RECORD, flags, 0o600, dir_fd=folder)
        fcntl.flock(record, fcntl.LOCK_SH)
        if os.fstat(record).st_nlink:
            return record
        os.close(record)  # its last holder has just removed it


def _clear(git: Git, git_dir: Path, record: int) -> None:
    ours = set(os.fsdecode(os.pread(record, MAX_FILE_BYTES, 0)).split("\0"))
    names = [name for name, tag in _tracked(git, git_dir, ["."]).items() if tag == "S" and name in ours]
    if _update(git, git_dir, "--no-skip-worktree", names):
        with opened_folder(git_dir) as folder:
            os.unlink(_RECORD, dir_fd=folder)


def _tracked(git: Git, git_dir: Path, paths: Sequence[str]) -> dict[str, str]:
    """The tracked files at or under these paths, each with git's tag: H, or S if it is skipped."""
    try:
        status = os.stat(git_dir / "index")
    except OSError:
        return {}
    return _list(git, git_dir, tuple(paths), (status.st_ino, status.st_ctime_ns, status.st_size)) if paths else {}


@lru_cache(maxsize=64)
def _list(git: Git, git_dir: Path, paths: tuple[str, ...], stamp: tuple[int, ...]) -> dict[str, str]:
    """`stamp` only keeps the cache fresh."""
    rows = _run(git, git_dir, ["ls-files", "-z", "-t", "--", *paths]) or []
    return {row[2:]: row[0] for row in rows}


def _update(git: Git, git_dir: Path, flag: str, names: list[str]) -> bool:
    if not names:
        return True
    for _ in range(_TRIES):
        before = os.stat(git_dir / "index")
        if _run(git, git_dir, ["update-index", flag, "-z", "--stdin"], _joined(names)) is not None:
            # Git trusts a file's times only if the index is newer. It has not looked at the files, so it must not be.
            os.utime(git_dir / "index", ns=(before.st_atime_ns, before.st_mtime_ns), follow_symlinks=False)
            return True
        time.sleep(0.05)  # another git has the index
    _log.warning("`git update-index %s` failed in %s, perhaps for a stale index.lock.", flag, git_dir)
    return False


def _run(git: Git, git_dir: Path, arguments: list[str], data: bytes = b"") -> list[str] | None:
    """With the real work tree, git would compare recent files with the index, and run their filters to do so."""
    with tempfile.TemporaryDirectory(prefix="seamline-") as empty:
        return git.run([f"--git-dir={git_dir}", f"--work-tree={empty}", *arguments], data, Path(empty))


def _joined(names: list[str]) -> bytes:
    return os.fsencode("".join(f"{name}\0" for name in names))
