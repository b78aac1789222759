"""Finds the workspace's secret files, so that they can be covered."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from seamline_workspace import secrets_among

# Installed packages are large, and need their certificate bundles.
_NOT_ENTERED = frozenset({".git", "__pycache__", "node_modules", "site-packages"})
_SETTLED_NS = 2 * 10**9  # file times are coarse, so a folder changed just now may change again unnoticed
_CREDENTIAL = re.compile(rb"(?i)(?<=http://)[^/@\s]+@|(?<=https://)[^/@\s]+@|\b(extraheader|\w*(pass\w*|token))\s*=.*")


class Secrets:
    """Lists a folder again only when it has changed."""

    def __init__(self, reveal: Sequence[str]) -> None:
        self._reveal = reveal
        self._listed: dict[str, tuple[tuple[int, int], list[str], list[str]]] = {}

    def under(self, root: Path) -> Iterator[Path]:
        waiting = [str(root)]
        while waiting:
            folder = waiting.pop()
            try:
                folders, secrets = self._list(folder)
            except PermissionError:  # a command could open it up, so it is covered whole
                folders, secrets = [], [folder]
            except (FileNotFoundError, NotADirectoryError):
                continue
            waiting += folders
            for path in secrets:
                if not any(fnmatchcase(os.path.relpath(path, root), glob) for glob in self._reveal):
                    target = Path(os.path.realpath(path))
                    if target.is_relative_to(root) and target != root and os.path.exists(target):
                        yield target

    def _list(self, folder: str) -> tuple[list[str], list[str]]:
        status = os.lstat(folder)
        stamp = status.st_ino, status.st_ctime_ns
        if (known := self._listed.get(folder)) and known[0] == stamp:
            return known[1:]
        settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
        folders, secrets, files = [], [], []
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir() and secrets_among(PurePath(entry.name), ["any file"]):
                    secrets.append(entry.path)
                elif not entry.is_dir(follow_symlinks=False):
                    files.append(entry.name)
                elif entry.name.casefold() not in _NOT_ENTERED:
                    folders.append(entry.path)
        secrets += [os.path.join(folder, name) for name in secrets_among(PurePath(os.path.basename(folder)), files)]
        if settled:
            self._listed[folder] = stamp, folders, secrets
        return folders, secrets


def without_credentials(git_config: bytes) -> bytes:
    """Git cannot work without its configuration, so commands get a copy that lacks passwords and tokens."""
    return _CREDENTIAL.sub(b"", git_config)
