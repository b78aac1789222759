"""Keeps git from taking a tracked file for changed or deleted, when it is only hidden or was set aside.

Git has one way to be told so: the file's skip-worktree bit in the index. Records in the git directory list the bits
that are ours. That of a hidden file is set while any command runs: each holds a shared lock on the record, and the last
one clears them. That of a file which was set aside lasts until the file is back.
"""

import fcntl
import logging
import os
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from seamline_sandbox._git import NO_SETTINGS, Git
from seamline_sandbox._paths import MAX_FILE_BYTES, opened_folder, read_file
from seamline_sandbox._placeholders import is_placeholder
from seamline_sandbox._repositories import git_dir_of

_RECORD = "seamline-hidden"
_MISSING = "seamline-missing"
_APPEND = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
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


def mark_missing(git: Git, work_tree: Path, paths: Iterable[Path]) -> None:
    """Keep the committed files at or under these paths, where they are missing, from looking deleted."""
    git_dir = git_dir_of(work_tree)
    inside = sorted({str(path.relative_to(work_tree)) for path in paths if work_tree in path.parents})
    if git_dir is None or not inside:
        return
    names = [
        name for name, tag in _tracked(git, git_dir, inside).items() if tag == "H" and _is_missing(work_tree / name)
    ]
    if not names:
        return
    # One that is only staged is better left to drop out of the next commit.
    committed = _run(git, git_dir, ["ls-tree", "-r", "-z", "--name-only", "HEAD", "--", *inside]) or []
    names = sorted(set(names).intersection(committed))
    if names:
        with opened_folder(git_dir) as folder, open(os.open(_MISSING, _APPEND, 0o600, dir_fd=folder), "wb") as record:
            record.write(_joined(names))
        _update(git, git_dir, "--skip-worktree", names)


def unmark_returned(git: Git, work_tree: Path) -> None:
    """Let git see the files of `mark_missing` that are back."""
    git_dir = git_dir_of(work_tree)
    if git_dir is None or not os.path.lexists(git_dir / _MISSING):
        return
    ours = os.fsdecode(read_file(git_dir / _MISSING) or b"").split("\0")[:-1]
    marked = [name for name, tag in _tracked(git, git_dir, ours).items() if tag == "S" and name in ours]
    returned = [name for name in marked if not _is_missing(work_tree / name)]
    if _update(git, git_dir, "--no-skip-worktree", returned) and returned == marked:
        with suppress(OSError), opened_folder(git_dir) as folder:
            os.unlink(_MISSING, dir_fd=folder)


def tracked_blobs(git: Git, git_dir: Path) -> dict[str, str]:
    rows = _run(git, git_dir, ["ls-files", "-z", "--stage"]) or []
    return {row.partition("\t")[2]: row.split()[1] for row in rows}


def _is_missing(path: Path) -> bool:
    return is_placeholder(path) or not os.path.lexists(path)


def _locked_record(git_dir: Path) -> int:
    while True:
        with opened_folder(git_dir) as folder:
            record = os.open(_RECORD, _APPEND, 0o600, dir_fd=folder)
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
    else:
        _clear_despite_lock(git, git_dir, names)


def _clear_despite_lock(git: Git, git_dir: Path, names: list[str]) -> None:
    """A git that was killed leaves its `index.lock`. That is not ours to remove, so a copy takes the index's place.

    If the lock's owner is alive, its own version wins. The record stays, so the next command clears that.
    """
    data = read_file(git_dir / "index")
    if not data:
        return
    before, draft = os.lstat(git_dir / "index"), f"seamline-{os.urandom(6).hex()}"
    with tempfile.TemporaryDirectory(prefix="seamline-") as scratch, opened_folder(git_dir) as folder:
        copy = Path(scratch, "index")
        copy.write_bytes(data)
        arguments = [
            f"--git-dir={git_dir}",
            f"--work-tree={scratch}",
            "update-index",
            "--no-skip-worktree",
            "-z",
            "--stdin",
        ]
        if git.run(arguments, _joined(names), Path(scratch), {**NO_SETTINGS, "GIT_INDEX_FILE": str(copy)}) is None:
            return
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
            file.write(copy.read_bytes())
        os.utime(draft, ns=(before.st_atime_ns, before.st_mtime_ns), dir_fd=folder, follow_symlinks=False)
        os.replace(draft, "index", src_dir_fd=folder, dst_dir_fd=folder)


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
