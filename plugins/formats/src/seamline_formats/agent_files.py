"""Reading and changing an agent file as text, with its comments kept. No code that the file names is run."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from seamline import ConfigError, read_text
from seamline.cli import installed, is_trusted, say, set_trust
from seamline_formats._encoding import encode_like
from seamline_formats._toml_edits import header, with_table, with_values, without_table

__all__ = ["AgentFile", "editing", "header", "path_of", "trust_new_file"]

MAX_BYTES = 1_000_000


class AgentFile:
    """An agent file's text, with edits that change one table and nothing else.

    It reads the file at `path`. With `text`, it is a new file that `save` will create there.
    A `place` is the keys that lead to a table, such as `("plugins", "todo")`.
    """

    def __init__(self, path: Path, text: str | None = None) -> None:
        self.path = path
        self.is_new = text is not None
        if text is None:
            if path.exists() and not path.is_file():
                raise ConfigError(f"{path} is not a file. Name an agent file with -f.")
            text = read_text(path, max_bytes=MAX_BYTES)
        self.text = text
        try:
            self.document = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{path} is not valid TOML: {error}.") from None

    @classmethod
    def open(cls, file: str | None, *, missing_ok: bool = False) -> AgentFile:
        """The file that -f names, or else ./agent.toml. With `missing_ok`, a missing one starts as a new file."""
        path = path_of(file)
        if missing_ok and not os.path.lexists(path):
            return cls(path, 'preset = "default"\n' if "default" in installed("presets") else "")
        return cls(path)

    def table(self, *place: str) -> dict[str, Any]:
        """The table at this place, which is empty if the file has none. Any other kind of value is refused."""
        found = self.document
        for depth, key in enumerate(place, 1):
            found = found.get(key, {})
            if not isinstance(found, dict):
                raise ConfigError(f"{self.path}: {key} must be a table. Write it as {header(place[:depth])}.")
        return dict(found)

    def update(self, place: Sequence[str], values: Mapping[str, Any]) -> None:
        """Set these keys of a table, which is made if need be."""
        self.table(*place)
        wanted = _comparable(self.text, place)
        _table_at(wanted, place[:-1]).setdefault(place[-1], {}).update(_comparable(tomlkit.dumps(values)))
        self._edit(place, wanted, with_values(self.text, place, values))

    def replace(self, place: Sequence[str], values: Mapping[str, Any]) -> None:
        """Add a table, or replace all of it."""
        self.table(*place)
        wanted = _comparable(self.text, place)
        _table_at(wanted, place[:-1])[place[-1]] = _comparable(tomlkit.dumps(values))
        self._edit(place, wanted, with_table(self.text, place, values))

    def remove(self, place: Sequence[str]) -> None:
        """Remove a table, if the file has it."""
        if place[-1] not in self.table(*place[:-1]):
            return
        wanted = _comparable(self.text, place)
        del _table_at(wanted, place[:-1])[place[-1]]
        self._edit(place, wanted, without_table(self.text, place))

    def _edit(self, place: Sequence[str], wanted: dict[str, Any], candidates: Iterator[str]) -> None:
        """Take the first candidate that reads back as exactly the wanted document."""
        with suppress(TOMLKitError, ValueError, RecursionError):  # tomlkit cannot handle every valid layout
            for text in candidates:
                with suppress(tomllib.TOMLDecodeError):
                    if _comparable(text, place) == wanted:
                        self.text = text
                        self.document = tomllib.loads(text)
                        return
        raise ConfigError(f"Cannot change {header(place)} without disturbing the rest of {self.path}. Edit it by hand.")

    def save(self, mode: int = 0o666) -> None:
        """Replace the file in one step, keeping its encoding, line ends and mode. A new file gets `mode`."""
        try:
            data = self.text.encode() if self.is_new else encode_like(self.path.read_bytes(), self.text)
            if len(data) > MAX_BYTES:
                raise ConfigError(f"{self.path} would be larger than {MAX_BYTES:,} bytes. Shorten it.")
            if self.is_new:
                _create(self.path, data, mode)
            else:
                _overwrite(self.path, data)
        except FileExistsError:
            raise ConfigError(f"{self.path} exists, and is left as it is. Edit it, or name another with -f.") from None
        except OSError as error:
            raise ConfigError(f"Cannot write {self.path}: {error.strerror}.") from error


@contextmanager
def editing(file: str | None, *, missing_ok: bool = False, mode: int = 0o666) -> Iterator[AgentFile]:
    """Open an agent file with other editors kept out, and save it if the block changes it and does not raise."""
    with _locked(path_of(file)):
        agent_file = AgentFile.open(file, missing_ok=missing_ok)
        before = agent_file.text
        yield agent_file
        if agent_file.text == before:
            return
        agent_file.save(mode)
    if agent_file.is_new and file is None:
        trust_new_file(agent_file.path)


def path_of(file: str | None) -> Path:
    """The absolute path of the file that -f names, or else of ./agent.toml."""
    return Path(os.path.expanduser("agent.toml" if file is None else file)).absolute()


def trust_new_file(path: Path) -> bool:
    """Trust the folder of an agent.toml that the user has just made, and tell whether the folder is now trusted.

    Trust would also cover a .env, which may be anyone's, so a folder that has one is left as it is.
    """
    folder = path.parent
    if path.name == "agent.toml" and not is_trusted(folder):
        if os.path.lexists(folder / ".env"):
            say(f"{folder} is not trusted, since its .env could redirect your keys. Read it, then run `kernel trust`.")
        else:
            set_trust(folder, True)
            say(f"{folder} is now trusted.")
    return is_trusted(folder)


def _comparable(text: str, place: Sequence[str] = ()) -> dict[str, Any]:
    document = tomllib.loads(text, parse_float=lambda written: (repr(float(written)),))  # nan equals nothing
    _table_at(document, place[:-1])  # the tables above a place may come and go with it
    return document


def _table_at(table: dict[str, Any], place: Sequence[str]) -> dict[str, Any]:
    for key in place:
        table = table.setdefault(key, {})
    return table


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The lock is on the folder, since the file is replaced."""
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


def _create(path: Path, data: bytes, mode: int) -> None:
    path.touch(mode, exist_ok=False)
    try:
        path.write_bytes(data)
    except BaseException:
        path.unlink()
        raise


def _overwrite(path: Path, data: bytes) -> None:
    target = path.resolve()  # a link stays a link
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
