"""Lets `git switch` and `git stash` work, though a command's git cannot replace or remove a file that is guarded."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from seamline_sandbox._git import Git
from seamline_sandbox._history import History, blob_ids, position_of
from seamline_sandbox._index import mark_missing, tracked_blobs
from seamline_sandbox._paths import opened_folder, read_file, within_any
from seamline_sandbox._placeholders import is_placeholder
from seamline_sandbox._repositories import git_dir_of

_PERMISSIONS = {"100644": 0o666, "100755": 0o777}


class _Change(NamedTuple):
    """One file's, between two commits. A blob is None where the commit lacks the file."""

    name: str
    old: str | None
    new: str | None
    mode: str


def passed_over(command: str, guarded: set[Path], work_trees: list[Path], git: Git) -> set[Path]:
    """The guarded paths that this command's git should not look at. Its text is only a hint: no guard depends on it."""
    if re.search(r"\bgit\b.* stash\b", command):
        return guarded  # or it would stop halfway at a changed one, with the user's other work in the stash
    if not re.search(r"\bgit\b.* (switch|checkout)\b", command):
        return set()
    # These stay as they are until the command ends, and a commit after the switch must not take that for a change.
    unchanged, prefixes = set(), tuple(f"{path}/" for path in guarded)
    for work_tree in work_trees:
        git_dir = git_dir_of(work_tree)
        if git_dir is None:
            continue
        for name, blob in tracked_blobs(git, git_dir).items():
            if f"{work_tree}/{name}/".startswith(prefixes) and _holds(work_tree / name, blob):
                unchanged.add(work_tree / name)
    return unchanged


def finish_switch(
    work_tree: Path, history: History, guarded: Collection[Path], may_follow: Callable[[Path], bool]
) -> tuple[list[Path], list[Path]]:
    """Gives the guarded files that were brought up to date, and those that are still as in the commit before.

    A file follows only a switch, only to a version of the user's, and only if it has no change that would be lost.
    """
    git, git_dir = history.git, git_dir_of(work_tree)
    if git_dir is None or git_dir not in history.at_start:
        return [], []
    before, now = history.at_start[git_dir], position_of(git, git_dir)
    if not before.head or not now.head or before.head == now.head:
        return [], []
    changes = [
        each for each in _changes(git, git_dir, before.head, now.head) if within_any(work_tree / each.name, guarded)
    ]
    index = tracked_blobs(git, git_dir) if changes else {}
    updated, stale = [], []
    for change in changes:
        path = work_tree / change.name
        if index.get(change.name) != change.new or not _holds(path, change.old):
            continue
        if now.branch != before.branch and may_follow(path) and _is_the_users(change, now.head, history, git_dir):
            with suppress(OSError):
                _apply(change, path, git, git_dir)
        if _holds(path, change.new):
            updated.append(path)
        else:
            stale.append(path)
    mark_missing(git, work_tree, stale)
    return updated, stale


def _changes(git: Git, git_dir: Path, old: str, new: str) -> Iterator[_Change]:
    fields = git.run([f"--git-dir={git_dir}", "diff-tree", "-r", "-z", "--no-renames", old, new]) or []
    for summary, name in zip(fields[::2], fields[1::2], strict=False):
        _, mode, old_blob, new_blob, status = summary.split()
        yield _Change(name, None if status == "A" else old_blob, None if status == "D" else new_blob, mode)


def _holds(path: Path, blob: str | None) -> bool:
    if is_placeholder(path) or not os.path.lexists(path):
        return blob is None
    data = read_file(path)
    return data is not None and blob in blob_ids(data)


def _is_the_users(change: _Change, head: str, history: History, git_dir: Path) -> bool:
    """Whether the user once committed the file so, or made the commit that lacks it."""
    if ".." in Path(change.name).parts:
        return False
    if change.new is None:
        return head not in history.commits_of_commands()
    return change.mode in _PERMISSIONS and history.has(change.name, _content(history.git, git_dir, change.new))


def _content(git: Git, git_dir: Path, blob: str) -> bytes:
    return git.output([f"--git-dir={git_dir}", "cat-file", "blob", blob]) or b""


def _apply(change: _Change, path: Path, git: Git, git_dir: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with opened_folder(path.parent) as folder:
        if change.new is None:
            os.unlink(path.name, dir_fd=folder)
        else:
            draft = f".seamline-{os.urandom(8).hex()}.tmp"
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(draft, flags, _PERMISSIONS[change.mode], dir_fd=folder), "wb") as file:
                file.write(_content(git, git_dir, change.new))
            os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
    os.removedirs(path.parent)  # as git does. It fails unless the folder is empty
