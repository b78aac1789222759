"""Comparing a folder with its last snapshot. Only files whose size or times differ are read."""

import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from seamline_checkpoints._ignoring import Ignoring, Tracked
from seamline_checkpoints._states import ABSENT, UNCOPIED, Change, CheckpointError, State, read_state

REPOSITORIES = frozenset({".git", ".hg", ".jj", ".svn"})
# A file that was written this recently may be written again without its times changing.
_UNSETTLED_NS = 2_000_000_000


class Entry(NamedTuple):
    """A path in a snapshot. Its `signature` changes when the file does."""

    signature: str
    kind: str
    mode: int = 0
    blob: bytes = b""

    @property
    def state(self) -> State:
        return State(self.kind, self.mode, self.blob)


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What a snapshot copies."""

    exclude: tuple[str, ...]
    max_file_bytes: int
    max_files: int
    max_bytes: int
    skipped: frozenset[str]
    """Seamline's own folder and the store."""
    named: frozenset[str] = frozenset()
    """Paths that are copied even if they are ignored, with the folders that lead to them."""
    unreadable: Callable[[Path, list[str]], set[str]] | None = None
    """The workspace's rules. Without them, what was secret at the last snapshot still is."""


class _Folder(NamedTuple):
    """A folder to enter. `repository` is where to ask git about it, if it is in one."""

    path: str
    rules: Ignoring
    is_ignored: bool
    repository: str | None


class Scan:
    """One pass over a folder. `save` stores a content under its name.

    While the folder is `watched`, what has been copied stays so, even if the agent has it ignored meanwhile.
    """

    def __init__(
        self, root: str, scope: Scope, old: Mapping[str, Entry], watched: bool, save: Callable[[bytes, bytes], None]
    ) -> None:
        self.new: dict[str, Entry] = {}
        self.touched: dict[str, Entry] = {}
        """The entries of `new` that the old snapshot does not have in this form."""
        self.gone: set[str] = set()
        self._root, self._scope, self._old, self._watched, self._save = root, scope, old, watched, save
        self._to_copy: list[tuple[int, str, str]] = []
        self._copied_bytes = 0
        self._being_written = _files_being_written()
        self._settled_before = time.time_ns() - _UNSETTLED_NS
        self._unsettled: set[str] = set()
        self._excluded = Ignoring().with_patterns(root, scope.exclude)
        self._tracked = Tracked(root)

    @cached_property
    def _uncopied_inodes(self) -> dict[tuple[str, ...], str]:
        return {_identity(each.signature): each.kind for each in self._old.values() if each.kind in UNCOPIED}

    def run(self) -> None:
        is_in_repository = any(os.path.lexists(folder / ".git") for folder in Path(self._root).parents)
        waiting = [_Folder(self._root, Ignoring(), False, self._root if is_in_repository else None)]
        while waiting:
            waiting += self._visit(*waiting.pop())
            if len(self.new) + len(self._to_copy) > self._scope.max_files:
                raise CheckpointError(
                    f"The workspace has over {self._scope.max_files:,} files. "
                    "Add folders to checkpoints.exclude, or raise checkpoints.max_files."
                )
        for size, path, signature in sorted(self._to_copy):  # the smallest first, in case not all fit
            self._copy(size, path, signature)
        self.touched = {path: entry for path, entry in self.new.items() if entry != self._old.get(path)}
        self.gone = self._old.keys() - self.new.keys()

    def changes(self) -> Iterator[Change]:
        for path, entry in self.touched.items():
            old = self._old.get(path)
            if old is None:
                if entry.kind != "open" and not self._is_below_uncopied(path, self._old):
                    yield Change(path, ABSENT, entry.state)
            elif _differ(old, entry):
                yield Change(path, old.state, entry.state)
        for path in self.gone:
            if self._old[path].kind != "open" and not self._is_below_uncopied(path, self.new):
                yield Change(path, self._old[path].state, ABSENT)

    def _is_below_uncopied(self, path: str, snapshot: Mapping[str, Entry]) -> bool:
        """A folder that a snapshot did not enter may have held the path, so the path is neither new nor gone."""
        while len(path) > len(self._root):
            path = os.path.dirname(path)
            if path in snapshot:
                return snapshot[path].kind in UNCOPIED and _is_folder(snapshot[path].signature)
        return False

    def _visit(self, folder: str, rules: Ignoring, is_ignored: bool, repository: str | None) -> list[_Folder]:
        """Note a folder's entries, and give the folders to enter next."""
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except FileNotFoundError:
            self.new.pop(folder, None)
            return []
        except OSError:
            if folder == self._root:
                raise
            self.new[folder] = Entry(self.new[folder].signature, "unreadable")
            return []
        names = {entry.name for entry in entries}
        if ".git" in names:  # no outer rule applies in a nested repository
            rules, repository = Ignoring(), folder
        if ".gitignore" in names:
            rules = rules.with_file(folder)

        unknown = self._unknown_among(entries)
        secrets = self._secrets_among(folder, unknown)
        to_enter = []
        for name, status in unknown.items():
            path = os.path.join(folder, name)
            is_folder = stat.S_ISDIR(status.st_mode)
            as_matched = path + "/" if is_folder else path
            ignored = is_ignored or self._ignores(rules, as_matched)
            # As in git, .gitignore does not apply to a tracked file. `exclude` does.
            left_out = ignored and (self._excluded.decide(as_matched) or not self._tracked.has(repository, path))
            signature = _signature(status)
            reason = "secret" if name in secrets else self._reason_not_to_copy(path, status, left_out)
            if reason:
                self.new[path] = Entry(signature, reason)
            elif is_folder:
                self.new[path] = Entry(signature, "folder", status.st_mode & 0o777)
                to_enter.append(_Folder(path, rules, ignored, repository))
            else:
                self._to_copy.append((status.st_size, path, signature))
                if status.st_ctime_ns > self._settled_before:
                    self._unsettled.add(path)
        return to_enter

    def _unknown_among(self, entries: list[os.DirEntry[str]]) -> dict[str, os.stat_result]:
        """Carry over the files that are as they were copied, and give the rest. This loop is most of a scan's time."""
        unknown = {}
        for entry in entries:
            path = entry.path
            if entry.name in REPOSITORIES or path in self._scope.skipped:
                continue
            old = self._old.get(path)
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            except OSError:
                self.new[path] = old or Entry("0:0:0", "unreadable")
                continue
            if old and old.blob and old.signature == _signature(status):
                self.new[path] = old
                self._copied_bytes += status.st_size
            else:
                unknown[entry.name] = status
        return unknown

    def _secrets_among(self, folder: str, statuses: Mapping[str, os.stat_result]) -> set[str]:
        from seamline_workspace import secrets_among

        if not statuses:
            return set()
        files = [name for name, status in statuses.items() if not stat.S_ISDIR(status.st_mode)]
        secrets = secrets_among(Path(folder), files)
        if self._scope.unreadable:
            return secrets | self._scope.unreadable(Path(folder), list(statuses))
        for name in statuses:
            old = self._old.get(os.path.join(folder, name))
            if old and old.kind == "secret":
                secrets.add(name)
        return secrets

    def _ignores(self, rules: Ignoring, path: str) -> bool:
        excluded = self._excluded.decide(path)
        if excluded is None:
            return bool(rules.decide(path))
        return excluded

    def _reason_not_to_copy(self, path: str, status: os.stat_result, ignored: bool) -> str | None:
        if (status.st_dev, status.st_ino) in self._being_written:
            return "open"
        old = self._old.get(path)
        was_copied = old is not None and old.kind not in UNCOPIED
        if ignored and path not in self._scope.named and not (self._watched and was_copied):
            return "ignored"
        if self._watched and old is None:
            # If an uncopied file was moved here, removing this one as new would remove the only copy.
            return self._uncopied_inodes.get(_identity(_signature(status)))
        return None

    def _copy(self, size: int, path: str, signature: str) -> None:
        # Half of the store is for the files as they are, and half for what they were.
        if size <= self._scope.max_file_bytes and self._copied_bytes + size > self._scope.max_bytes // 2:
            self.new[path] = Entry(signature, "no_room")
            return
        state, data = read_state(path, self._scope.max_file_bytes)
        if state == ABSENT:
            return
        if state.blob:
            self._save(state.blob, data)
            self._copied_bytes += size
            if path in self._unsettled:
                signature += "?"  # so the next scan reads it again
        self.new[path] = Entry(signature, *state)


def _signature(status: os.stat_result) -> str:
    return f"{status.st_mode}:{status.st_ino}:{status.st_mtime_ns}:{status.st_size}:{status.st_ctime_ns}"


def _identity(signature: str) -> tuple[str, ...]:
    """The part of a signature that survives a move."""
    return tuple(signature.split(":")[:3])


def _is_folder(signature: str) -> bool:
    return stat.S_ISDIR(int(signature.partition(":")[0]))


def _differ(old: Entry, new: Entry) -> bool:
    if "open" in (old.kind, new.kind):
        return False
    if old.state.is_known and new.state.is_known:
        return old.state != new.state
    if _is_folder(old.signature) and _is_folder(new.signature):
        return False
    return old.signature.rstrip("?") != new.signature.rstrip("?")


def _files_being_written() -> set[tuple[int, int]]:
    """Those that this process has open for writing, such as a journal or a log that lies in the workspace.

    Restoring one would damage it, and even reading a SQLite file would drop this process's locks on it.
    """
    import fcntl

    found = set()
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):  # it has been closed since
            if fcntl.fcntl(int(name), fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR):
                status = os.fstat(int(name))
                found.add((status.st_dev, status.st_ino))
    return found
