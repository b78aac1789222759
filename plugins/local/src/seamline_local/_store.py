"""From a model's name to its file. A cached model's folder appears in one rename, so it is whole or absent."""

from __future__ import annotations

import logging
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from seamline import ConfigError
from seamline_local._worker import Checkpoint

_REPOSITORY = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}(:[\w./-]{1,120})?", re.ASCII)
logger = logging.getLogger("seamline.local")


@dataclass(frozen=True)
class Store:
    root: Path
    base: Path
    """Where relative file names start."""

    def find(self, name: str) -> Path | None:
        """The model's file, or None for a repository that is not fetched yet. Uses no network."""
        path = self.base / os.path.expanduser(name)
        if os.path.isfile(path):
            return path
        if name.lower().endswith(".gguf") and not (":" in name and _REPOSITORY.fullmatch(name)):
            raise ConfigError(f"The model file {path} does not exist. Check the path, which starts at {self.base}.")
        if not _REPOSITORY.fullmatch(name):
            raise ConfigError(
                f"{name!r:.200} is neither a GGUF file nor a Hugging Face repository. "
                "Write local, local:FILE.gguf, local:OWNER/REPOSITORY or local:OWNER/REPOSITORY:QUANTIZATION."
            )
        return min(self._folder(name).glob("*.gguf"), default=None)

    def names(self) -> list[str]:
        return sorted({unquote(file.parent.name) for file in self.root.glob("*/*.gguf")})

    def fetch(self, name: str, checkpoint: Checkpoint) -> Path:
        """The model's file, fetched if need be by only one of the processes that want it."""
        if found := self.find(name):
            return found
        from filelock import FileLock, Timeout

        from seamline_local._hub import download

        folder = self._folder(name)
        staging = self.root / ".partial" / folder.name
        try:
            staging.parent.mkdir(parents=True, exist_ok=True)
            lock, told = FileLock(f"{staging}.lock"), False
            while not lock.is_locked:
                checkpoint()
                try:
                    lock.acquire(timeout=0.5)
                except Timeout:
                    if not told:
                        logger.warning("Waiting for another process to fetch %s.", name)
                    told = True
            try:
                if not self.find(name):
                    shutil.rmtree(staging, ignore_errors=True)  # what a killed process left
                    _publish(download(name, staging / "source", checkpoint), staging / "ready", folder)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
                lock.release()
        except OSError as error:
            raise ConfigError(
                f"Cannot store {name} in {self.root}: {error.strerror or error}. "
                "Make room there, or choose another folder with SEAMLINE_MODEL_CACHE or the option cache_dir."
            ) from error
        return min(folder.glob("*.gguf"))

    def _folder(self, name: str) -> Path:
        return self.root / quote(name, safe="")


def _publish(files: list[Path], ready: Path, folder: Path) -> None:
    ready.mkdir()
    for file in files:
        with file.open("r+b") as written:
            os.fsync(written.fileno())
        file.rename(ready / f"{file.stem}.gguf")
    shutil.rmtree(folder, ignore_errors=True)  # a folder whose model was deleted
    ready.rename(folder)
