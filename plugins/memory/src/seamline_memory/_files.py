"""Where the default stores live, and the notes as files."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from seamline import ConfigError
from seamline_memory._items import Place, digest

MAX_BYTES, LOCK_SECONDS = 1_000_000, 30
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be", b"": "utf-8"}


def tenant_folder(root: Path, tenant: str) -> Path:
    return root / "tenants" / _folder_name(tenant) if tenant else root / "default"


def _folder_name(name: str) -> str:
    """Readable, and different for each name even where the file system ignores case."""
    readable = re.sub(r"[^a-z0-9]+", "-", re.split(r"[/\\]", name)[-1].lower()).strip("-")[:40]
    return f"{readable or 'x'}-{digest(name)}{digest(name, 2)}"


@lru_cache(maxsize=1024)
def _path(root: Path, place: Place) -> str:
    folder = "user" if place.scope == "user" else f"{place.scope}s/{_folder_name(place.name)}"
    return str(tenant_folder(root, place.tenant) / folder / "MEMORY.md")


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
        return load(self.where(place))[0]

    def update(self, place: Place, change: Callable[[str], str]) -> None:
        from filelock import FileLock, Timeout

        path = Path(self.where(place))
        try:
            make_private(path.parent)
            with FileLock(path.with_name(".lock"), timeout=LOCK_SECONDS, mode=0o600):
                old, mark, newline = load(str(path))
                if (new := change(old)) != old:
                    _replace(path, mark + new.replace("\n", newline).encode(_MARKS[mark]))
        except Timeout:
            raise ConfigError(f"Another process has held {path} for {LOCK_SECONDS} seconds. Try again.") from None
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {error.strerror}. The notes are as they were.") from error


def load(path: str) -> tuple[str, bytes, str]:
    """The text, and the byte order mark and line end to write it back with."""
    try:
        with open(path, "rb") as file:
            data = file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES) + 1)
    except FileNotFoundError:
        return "", b"", "\n"
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    _check_size(path, data)
    mark = next(mark for mark in _MARKS if data.startswith(mark))
    try:
        text = data[len(mark) :].decode(_MARKS[mark])
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}, is not UTF-8. Save the file as UTF-8.") from error
    if "\0" in text:
        raise ConfigError(f"{path} is not UTF-8 text: it holds zero bytes. Save the file as UTF-8.")
    return re.sub(r"\r+\n|\r", "\n", text).lstrip("\ufeff"), mark, "\r\n" if "\r\n" in text else "\n"


def _check_size(path: object, data: bytes) -> None:
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} may have at most {MAX_BYTES:,} bytes. Move some of its text elsewhere.")


def _replace(path: Path, data: bytes) -> None:
    _check_size(path, data)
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
