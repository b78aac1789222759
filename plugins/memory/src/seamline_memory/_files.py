"""Where the default stores live, and the notes as files."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from seamline import ConfigError, read_text
from seamline_formats import encode_like
from seamline_memory._items import Place, digest

MAX_BYTES, LOCK_SECONDS = 1_000_000, 30


def owner_folder(root: Path, tenant: str, user: str) -> Path:
    """A user's folder outlasts their erasure, so it does not bear their name."""
    folder = root / "tenants" / _folder_name(tenant) if tenant else root / "default"
    return folder / "users" / f"{digest(user)}{digest(user, 2)}" if user else folder


def _folder_name(name: str) -> str:
    """Readable, and different for each name even where the file system ignores case."""
    readable = re.sub(r"[^a-z0-9]+", "-", re.split(r"[/\\]", name)[-1].lower()).strip("-")[:40]
    return f"{readable or 'x'}-{digest(name)}{digest(name, 2)}"


@lru_cache(maxsize=1024)
def _path(root: Path, place: Place) -> str:
    folder = "user" if place.scope == "user" else f"{place.scope}s/{_folder_name(place.name)}"
    return str(owner_folder(root, place.tenant, place.user) / folder / "MEMORY.md")


def make_private(folder: Path) -> None:
    if not folder.is_dir():
        make_private(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


class NoteFiles:
    def __init__(self, root: Path) -> None:
        self._root = root

    def where(self, place: Place) -> str:
        return _path(self._root, place)

    def read(self, place: Place) -> str:
        return load(self.where(place))

    def update(self, place: Place, change: Callable[[str], str]) -> None:
        from filelock import FileLock, Timeout

        path = Path(self.where(place))
        try:
            make_private(path.parent)
            with FileLock(path.with_name(".lock"), timeout=LOCK_SECONDS, mode=0o600):
                old = load(str(path))
                new = change(old)
                if new != old:
                    _replace(path, encode_like(path.read_bytes() if path.exists() else b"", new))
        except Timeout:
            raise ConfigError(f"Another process has held {path} for {LOCK_SECONDS} seconds. Try again.") from None
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {error.strerror}. The notes are as they were.") from error


def load(path: str) -> str:
    try:
        text = read_text(Path(path), max_bytes=MAX_BYTES)
    except ConfigError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            return ""
        raise
    if "\0" in text:
        raise ConfigError(f"{path} is not UTF-8 text: it holds zero bytes. Save the file as UTF-8.")
    return text


def _replace(path: Path, data: bytes) -> None:
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} may have at most {MAX_BYTES:,} bytes. Move some of its text elsewhere.")
    target = path.resolve()  # a link to the file stays a link
    draft = target.with_name(f".{target.name}.new")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
