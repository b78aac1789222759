"""Finds the workspace's secret files, so that they can be covered."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

_FOLDERS = frozenset({".aws", ".azure", ".gnupg", ".kube", ".ssh"})
_IN_FOLDER = {".docker": "config.json", "gh": "hosts.yml"}
_NAME = re.compile(
    r".*\.(env|jks|key|keystore|p12|pem|pfx|ppk|tfstate|tfstate\.backup|tfvars)|\.env(rc)?([-._~].*)?"
    r"|id_(rsa|dsa|ecdsa|ed25519).*|\.?credentials(\.(json|toml|ya?ml))?|\.?secrets\.(json|toml|ya?ml)"
    r"|\.(git-credentials|htpasswd|netrc|npmrc|pgpass|pypirc)",
    re.DOTALL,
)
_PUBLIC = (".dist", ".example", ".pub", ".sample", ".template")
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
        folders, secrets, special = [], [], _IN_FOLDER.get(os.path.basename(folder).casefold())
        with os.scandir(folder) as entries:
            for entry in entries:
                name = entry.name.casefold()
                if name in _FOLDERS:
                    secrets.append(entry.path)
                elif entry.is_dir(follow_symlinks=False):
                    if name not in _NOT_ENTERED:
                        folders.append(entry.path)
                elif (name == special or _NAME.fullmatch(name)) and not name.endswith(_PUBLIC):
                    secrets.append(entry.path)
        if settled:
            self._listed[folder] = stamp, folders, secrets
        return folders, secrets


def without_credentials(git_config: bytes) -> bytes:
    """Git cannot work without its configuration, so commands get a copy that lacks passwords and tokens."""
    return _CREDENTIAL.sub(b"", git_config)
