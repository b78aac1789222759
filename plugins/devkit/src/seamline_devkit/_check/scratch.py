"""Keeping a plugin's hooks away from the user's state and from the network."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from seamline import ConfigError

MAX_COPIED_FILES, MAX_COPIED_BYTES = 2000, 50_000_000
NETWORK_EVENTS = frozenset(
    f"socket.{name}" for name in ("connect", "sendto", "getaddrinfo", "gethostbyname", "gethostbyaddr", "getnameinfo")
)
_offline: list[Scratch] = []


class Scratch:
    def __init__(self, root: Path) -> None:
        self.root, self.home, self.folder, self.temporary = root, root / "home", root / "work", root / "tmp"
        self.refused = False
        self.bystanders = set(threading.enumerate())
        self.listener: Callable[[str, tuple[Any, ...]], None] | None = None
        self._copies: dict[Path, Path] = {}

    def bring(self, options: Any, source: Path) -> None:
        """Have copies of what the options name inside `source`, by relative path or by import path."""
        for text in _texts(options):
            module = text.partition(":")[0].partition(".")[0]
            for name in (module, f"{module}.py") if ":" in text else (text,):
                path = Path(os.path.normpath(source / name))
                if not os.path.isabs(name) and source in path.parents and os.path.exists(path):
                    files = [path, *islice(path.rglob("*"), MAX_COPIED_FILES)]
                    if len(files) > MAX_COPIED_FILES or sum(f.lstat().st_size for f in files) > MAX_COPIED_BYTES:
                        raise ConfigError(
                            f"An option names {path}, which is too large to copy to the scratch folder: the limits are "
                            f"{MAX_COPIED_FILES:,} files and {MAX_COPIED_BYTES:,} bytes. Name a small sample instead."
                        )
                    self._copies[path] = self.folder / path.relative_to(source)

    def reset(self) -> None:
        """Each trial starts from the same files, at the same paths."""
        for folder in (self.home, self.folder, self.temporary):
            folder.mkdir(mode=0o700, exist_ok=True)
            for item in folder.iterdir():
                if item.is_dir() and not item.is_symlink():
                    shutil.rmtree(item, ignore_errors=True)
                else:
                    item.unlink(missing_ok=True)
        for source, copy in self._copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, copy, dirs_exist_ok=True, ignore_dangling_symlinks=True)
            else:
                shutil.copy(source, copy)

    def stamps(self) -> dict[Path, tuple[int, int]]:
        """The size and time of each file that hooks may have written, apart from temporary ones."""
        files = [path for folder in (self.home, self.folder) for path in folder.rglob("*") if path.is_file()]
        return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in files if path.suffix != ".pyc"}

    @contextmanager
    def listening(self, listener: Callable[[str, tuple[Any, ...]], None]) -> Iterator[None]:
        """Inside `offline`, tell `listener` of the audit events of the check's threads."""
        self.listener = listener
        try:
            yield
        finally:
            self.listener = None

    @contextmanager
    def offline(self) -> Iterator[None]:
        _listen()
        _offline.append(self)
        try:
            yield
        finally:
            _offline.remove(self)


@contextmanager
def scratch() -> Iterator[Scratch]:
    """Changes the process's folder, temporary folder and SEAMLINE_HOME until the block ends."""
    home, temporary, path = os.environ.get("SEAMLINE_HOME"), tempfile.tempdir, sys.path[:]
    with tempfile.TemporaryDirectory(prefix="check-", ignore_cleanup_errors=True) as root:
        (made := Scratch(Path(root).resolve())).reset()
        os.environ["SEAMLINE_HOME"], tempfile.tempdir = str(made.home), str(made.temporary)
        sys.path[:] = map(os.path.abspath, path)
        try:
            with chdir(made.folder):
                yield made
        finally:
            tempfile.tempdir, sys.path[:] = temporary, path
            if home is None:
                del os.environ["SEAMLINE_HOME"]
            else:
                os.environ["SEAMLINE_HOME"] = home


@cache
def _listen() -> None:
    """An audit hook cannot be removed, so there is one, which is idle between checks."""

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        for active in _offline:
            is_network = event in NETWORK_EVENTS
            if not (is_network or active.listener) or threading.current_thread() in active.bystanders:
                continue
            if active.listener:
                active.listener(event, arguments)
            if is_network and not (isinstance(arguments[-1], str) and arguments[-1].startswith(str(active.root))):
                active.refused = True
                raise ConnectionRefusedError("kernel check allows no network")

    sys.addaudithook(on_event)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str | Path):
        yield str(value)
    elif isinstance(value, BaseModel):
        yield from _texts([getattr(value, name) for name in value.model_fields_set])
    elif isinstance(value, Mapping | list | tuple | set | frozenset):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
