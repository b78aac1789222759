"""Reading and changing an agent file as text. No code that the file names is run."""

from __future__ import annotations

import codecs
import os
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from seamline import ConfigError
from seamline.cli import is_trusted, say, set_trust

MAX_BYTES = 1_000_000
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class AgentFile:
    """The file at `path` or, with `text`, one that is yet to be made there."""

    def __init__(self, path: Path, text: str | None = None) -> None:
        self.path, self.new = path, text is not None
        data = _read(path) if text is None else text.encode()
        self._mark = next(filter(data.startswith, _MARKS), b"")
        self._encoding = _MARKS.get(self._mark, "utf-8")
        try:
            text = data[len(self._mark) :].decode(self._encoding)
            self._newline = "\r\n" if "\r\n" in text else "\n"
            self.text = re.sub(r"\r+\n?", "\n", text)
            self.document = tomllib.loads(self.text)
        except UnicodeDecodeError:
            raise ConfigError(f"{path} is not UTF-8. Save the file as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{path} is not valid TOML: {error}.") from None
        if not isinstance(self.document.get("preset", ""), str):
            raise ConfigError(f'{path}: preset is a name in quotes, as in preset = "default".')

    def table(self, *place: str) -> dict[str, Any] | None:
        found: Any = self.document
        for depth, key in enumerate(place, 1):
            if (found := found.get(key)) is None:
                return None
            if not isinstance(found, dict):
                raise ConfigError(f"{self.path}: write {key} as a table, {header(place[:depth])}.")
        return dict(found)

    def switch(self, place: Sequence[str], enabled: bool | None) -> None:
        """Make the table, and set its `enabled` unless that is None. An edit must read back as just that change."""
        wanted = tomllib.loads(self.text, parse_float=str)  # as text, since nan equals nothing
        table = reduce(lambda outer, key: outer.setdefault(key, {}), place, wanted)
        table.update({} if enabled is None else {"enabled": enabled})
        for text in _edits(self.text, place, enabled):
            with suppress(tomllib.TOMLDecodeError):
                if tomllib.loads(text, parse_float=str) == wanted:
                    self.text, self.document = text, tomllib.loads(text)
                    return
        raise ConfigError(f"Cannot change {header(place)} without disturbing the rest of {self.path}. Edit it by hand.")

    def save(self) -> None:
        data = self._mark + self.text.replace("\n", self._newline).encode(self._encoding)
        if len(data) > MAX_BYTES:
            raise ConfigError(f"{self.path} would be larger than {MAX_BYTES:,} bytes. Shorten it.")
        try:
            (_create if self.new else _replace)(self.path, data)
        except FileExistsError:
            raise ConfigError(f"{self.path} exists, and is left as it is. Edit it, or name another with -f.") from None
        except OSError as error:
            raise ConfigError(f"Cannot write {self.path}: {error.strerror}.") from error


def path_of(file: str | None) -> Path:
    return Path(os.path.expanduser("agent.toml" if file is None else file)).absolute()


def header(place: Sequence[str]) -> str:
    return f"[{'.'.join(tomlkit.key(key).as_string() for key in place)}]"


def trust_for_new(path: Path) -> bool:
    """Trust the folder of an agent.toml that we have just made, unless that would cover a .env, which is anyone's."""
    folder = path.parent
    if path.name == "agent.toml" and not is_trusted(folder):
        if os.path.lexists(folder / ".env"):
            say(f"{folder} is not trusted, since its .env could redirect your keys. Read it, then run `kernel trust`.")
        else:
            set_trust(folder, True)
            say(f"{folder} is now trusted.")
    return is_trusted(folder)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """One editor at a time. The lock is on the folder, since the file is replaced."""
    descriptor = None
    try:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # a missing folder is reported later, and some file systems have no locks
                descriptor = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY | os.O_DIRECTORY)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _edits(text: str, place: Sequence[str], enabled: bool | None) -> Iterator[str]:
    """Plain edits come first: tomlkit would put a new key below the comments that introduce the next table."""
    line = "" if enabled is None else f"enabled = {str(enabled).lower()}\n"
    ended = text if text.endswith("\n") or not text else text + "\n"
    if found := re.search(rf"^[ \t]*{re.escape(header(place))}[ \t]*(#.*)?\n", ended, re.M):
        yield ended[: found.end()] + line + ended[found.end() :]
    yield f"{ended}\n{header(place)}\n{line}".lstrip("\n")
    with suppress(TOMLKitError, ValueError, RecursionError):
        document = tomlkit.parse(text)
        table: Any = document
        for key in place:
            if key not in table:
                table[key] = tomlkit.inline_table() if isinstance(table, InlineTable) else tomlkit.table()
            table = table[key]
        if enabled is not None:
            table["enabled"] = enabled
        yield tomlkit.dumps(document)


def _read(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise ConfigError(f"{path} is not a file. Name an agent file with -f.")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_BYTES:,} bytes. Is it the right file?")
    return data


def _create(path: Path, data: bytes) -> None:
    file = path.open("xb")
    try:
        with file:
            file.write(data)
    except BaseException:
        path.unlink()
        raise


def _replace(path: Path, data: bytes) -> None:
    target = path.resolve()
    if not os.access(target, os.W_OK):
        raise ConfigError(f"{path} is read-only. Make it writable, or name another file with -f.")
    descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=".agent.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        shutil.copymode(target, temporary)
        os.replace(temporary, target)
    finally:
        Path(temporary).unlink(missing_ok=True)
