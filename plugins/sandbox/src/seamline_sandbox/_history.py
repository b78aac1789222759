"""Tells the versions of a file that the user committed from those that a command wrote.

A command can commit too. So the commits that appear while one runs are listed in a file that commands cannot reach.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from seamline_sandbox._git import Git
from seamline_sandbox._paths import read_file
from seamline_sandbox._repositories import common_dir_of


class Position(NamedTuple):
    """Where a repository stands."""

    branch: bytes | None
    """The text of its HEAD."""
    head: str | None
    tips: Sequence[str]
    """The commits that its branches, tags, stashes and logs name."""


def position_of(git: Git, git_dir: Path) -> Position:
    common = common_dir_of(git_dir)
    files = [f"{git_dir}/HEAD", f"{common}/packed-refs", f"{common}/reftable/tables.list"]
    files += [f"{folder}/{name}" for folder, _, names in os.walk(common / "refs") for name in names]
    stamp = []
    for file in files:
        with suppress(OSError):
            status = os.lstat(file)
            stamp.append((file, status.st_ino, status.st_ctime_ns))
    return _position(git, git_dir, hash(tuple(stamp)))


@lru_cache(maxsize=256)
def _position(git: Git, git_dir: Path, stamp: int) -> Position:
    """`stamp` only keeps the cache fresh."""
    head = git.lines(git_dir, ["rev-parse", "--verify", "HEAD"])
    tips = git.lines(git_dir, ["rev-list", "--ignore-missing", "--no-walk", "--all", "--reflog"])
    return Position(read_file(git_dir / "HEAD"), head[0] if head else None, tips)


def blob_ids(data: bytes) -> set[str]:
    """The names that git may have for a file's content: by either hash, and with its CRLF converted or not."""
    blobs = [b"blob %d\0%s" % (len(each), each) for each in {data, data.replace(b"\r\n", b"\n")}]
    return {hashlib.new(kind, blob).hexdigest() for kind in ("sha1", "sha256") for blob in blobs}


@dataclass
class History:
    """That of the repositories which one command sees."""

    git: Git
    ledger: Path
    """Lists the commits that commands have made or fetched, in any run."""
    at_start: dict[Path, Position]
    """By git directory."""
    _versions: dict[str, set[str]] = field(default_factory=dict)

    def has(self, name: str, data: bytes) -> bool:
        """Whether a commit of the user's gave this content to the file. `name` is from the top of a work tree."""
        if name not in self._versions:
            self._versions[name] = {blob for git_dir in self.at_start for blob in self._versions_in(git_dir, name)}
        return not self._versions[name].isdisjoint(blob_ids(data))

    def commits_of_commands(self) -> set[str]:
        try:
            return set(self.ledger.read_text("ascii", "replace").split())
        except FileNotFoundError:
            return set()

    def record_new_commits(self, git_dirs: Iterable[Path]) -> None:
        for git_dir in git_dirs:
            now = position_of(self.git, git_dir)
            if now == self.at_start.get(git_dir):
                continue
            known = [f"^{tip}" for position in self.at_start.values() for tip in position.tips]
            new = self.git.lines(git_dir, ["rev-list", "--ignore-missing", "--stdin"], [*now.tips, *known])
            if new:
                self.ledger.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with self.ledger.open("a") as file:
                    file.write("\n" + "\n".join(new))

    def _versions_in(self, git_dir: Path, name: str) -> list[str]:
        if "\n" in name:
            return []
        arguments = ["rev-list", "--ignore-missing", "--full-history", "--stdin", "--", name]
        commits = set(self.git.lines(git_dir, arguments, self.at_start[git_dir].tips)) - self.commits_of_commands()
        questions = [f"{commit}:{name}" for commit in commits]
        return self.git.lines(git_dir, ["cat-file", "--batch-check=%(objectname)"], questions) if commits else []
