"""A skill's own files, and nothing outside them."""

import json
import os
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from seamline import ConfigError, decode_text
from seamline_skills._skill import BadSkill

MAX_FILE_BYTES = 20_000_000


def skipped(name: str) -> bool:
    return name.startswith(".") or name in ("node_modules", "__pycache__", "__MACOSX")


def decode(data: bytes) -> str:
    try:
        if json.detect_encoding(data) == "utf-32":  # its mark begins like that of UTF-16
            data = data.decode("utf-32").encode()
        text = decode_text(data, "The file")
    except UnicodeDecodeError:
        raise BadSkill("It is not valid UTF-32. If the file is text, save it as UTF-8.") from None
    except ConfigError as error:
        raise BadSkill(str(error)) from None
    if "\0" in text:
        raise BadSkill("It holds NUL bytes. If the file is text, save it as UTF-8.")
    return text


def relative_path(path: str) -> str:
    """The path as a key of `Skill.files`."""
    pure = PurePosixPath(path.replace("\\", "/"))
    if pure.is_absolute() or ".." in pure.parts or "\0" in path or re.match(r"[A-Za-z]:[/\\]", path):
        raise BadSkill("It is not a path inside the skill. Give one relative to the skill's folder, without '..'.")
    return str(pure)


class FolderFiles(Mapping[str, bytes]):
    """The regular files under a folder. Hidden ones, such as .env, and links that lead out are not among them."""

    def __init__(self, folder: Path) -> None:
        self._root = Path(os.path.realpath(folder))

    def _parts(self, path: str) -> tuple[str, ...]:
        real = Path(os.path.realpath(self._root / path))
        if not real.is_relative_to(self._root):
            raise BadSkill("It is a link that leads out of the skill's folder. The file itself must be in there.")
        if any(map(skipped, parts := real.relative_to(self._root).parts)) or not parts:
            raise KeyError(path)
        return parts

    def _open(self, parts: tuple[str, ...]) -> int:
        """Follows no link, so one that was swapped in after the check cannot lead out."""
        if os.open not in os.supports_dir_fd:
            return os.open(self._root.joinpath(*parts), os.O_RDONLY | getattr(os, "O_BINARY", 0))
        descriptor = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        for part in parts:
            try:
                inner = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
            finally:
                os.close(descriptor)
            descriptor = inner
        return descriptor

    def __getitem__(self, path: str) -> bytes:
        try:
            parts = self._parts(path)
            if not stat.S_ISREG(self._root.joinpath(*parts).stat().st_mode):
                raise KeyError(path)
            with open(self._open(parts), "rb") as file:
                data = file.read(min(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES) + 1)
        except (FileNotFoundError, NotADirectoryError, UnicodeError):
            raise KeyError(path) from None
        except OSError as error:
            raise BadSkill(f"It cannot be read: {error.strerror}. Check the file and its permissions.") from error
        if len(data) > MAX_FILE_BYTES:
            raise BadSkill(f"It is larger than {MAX_FILE_BYTES // 10**6} MB. It must be split to be used.")
        return data

    def __iter__(self) -> Iterator[str]:
        for folder, folders, names in os.walk(self._root):
            folders[:] = sorted(name for name in folders if not skipped(name))
            for name in sorted(name for name in names if not skipped(name)):
                path = Path(folder, name).relative_to(self._root).as_posix()
                try:
                    if os.path.isfile(self._root.joinpath(*self._parts(path))):
                        yield path
                except (BadSkill, KeyError):
                    continue

    def __len__(self) -> int:
        return sum(1 for _ in iter(self))
