"""Changing the servers of an agent file, and nothing else in it. No code that the file names is run."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from seamline import ConfigError
from seamline.cli import main, say
from seamline_mcp._commands._text_files import read

MAX_BYTES = 1_000_000
_PLACE = ("plugins", "mcp", "servers")


class AgentFile:
    def __init__(self, file: str | None, *, missing_ok: bool) -> None:
        self.path = _path(file)
        self.new = missing_ok and not os.path.lexists(self.path)
        preset = 'preset = "default"\n' if entry_points(group="seamline.presets", name="default") else ""
        self.text, self._encoding, self._newline = (preset, "utf-8", "\n") if self.new else read(self.path, MAX_BYTES)
        try:
            table = tomllib.loads(self.text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise ConfigError(f"{self.path} is not valid TOML: {error}.") from None
        self.enabled = True
        for depth, key in enumerate(_PLACE, 1):
            if not isinstance(table := table.get(key, {}), dict):
                raise ConfigError(f"{self.path}: {'.'.join(_PLACE[:depth])} must be a table.")
            if key == "mcp":
                self.enabled = table.get("enabled") is not False
        for name, server in table.items():
            if not isinstance(server, dict):
                raise ConfigError(f"{self.path}: write the server '{name}' as a table, [plugins.mcp.servers.{name}].")

    @property
    def servers(self) -> dict[str, dict[str, Any]]:
        return _split(self.text)[0]

    def put(self, name: str, table: dict[str, Any] | None) -> None:
        """Add, replace or with None remove a server. An edit counts only if it reads back as exactly that change."""
        servers, rest = _split(self.text)
        wanted = {key: value for key, value in (servers | {name: table}).items() if value is not None}
        for edit in (_edited,) if name in servers else (_appended, _edited):
            with suppress(tomllib.TOMLDecodeError, TOMLKitError, ValueError):
                if _split(text := edit(self.text, name, table)) == (wanted, rest):
                    self.text = text
                    return
        raise ConfigError(f"Cannot change '{name}' without disturbing the rest of {self.path}. Edit it by hand.")

    def save(self) -> None:
        data, target = self.text.replace("\n", self._newline).encode(self._encoding), self.path.resolve()
        if len(data) > MAX_BYTES:
            raise ConfigError(f"{self.path} would be larger than {MAX_BYTES:,} bytes. Add fewer servers.")
        if not self.new and not os.access(target, os.W_OK):
            raise ConfigError(f"{self.path} is read-only. Make it writable, or name another file with -f.")
        descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            if not self.new:
                shutil.copymode(target, temporary)
            os.replace(temporary, target)
        finally:
            Path(temporary).unlink(missing_ok=True)


@contextmanager
def editing(file: str | None, *, missing_ok: bool = True) -> Iterator[AgentFile]:
    """Saves the file if the block changes it and does not raise."""
    try:
        with _locked(_path(file).resolve().parent):
            document = AgentFile(file, missing_ok=missing_ok)
            before = document.text
            yield document
            if document.text == before:
                return
            document.save()
    except OSError as error:
        raise ConfigError(f"Cannot write {_path(file)}: {error.strerror}.") from error
    if document.new and file is None:
        _trust_own_file()


def _trust_own_file() -> None:
    """The user wrote all of the new ./agent.toml. Trust would also cover a ./.env, which may be anyone's."""
    if os.path.lexists(".env"):
        say("This folder has a .env, so its trust is left as it was. Read that file, then run `kernel trust`.")
    else:
        with suppress(SystemExit):
            main(["trust"])


def _path(file: str | None) -> Path:
    return Path(file or "agent.toml").expanduser().absolute()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The folder is locked, since the file is replaced."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _split(text: str) -> tuple[dict[str, dict[str, Any]], str]:
    """The servers, and the rest in a form to compare."""
    document = tomllib.loads(text)
    plugins = document.pop("plugins", {})
    own = plugins.pop("mcp", {})
    return own.pop("servers", {}), repr((document, plugins, own))


def _filled(target: Any, table: dict[str, Any]) -> Any:
    for key, value in table.items():
        target[key] = _filled(tomlkit.inline_table(), value) if isinstance(value, dict) else value
    return target


def _appended(text: str, name: str, table: dict[str, Any] | None) -> str:
    body = tomlkit.dumps(_filled(tomlkit.document(), table or {}))
    return f"{text.rstrip()}\n\n[{'.'.join(_PLACE)}.{name}]\n{body}".lstrip("\n")


def _edited(text: str, name: str, table: dict[str, Any] | None) -> str:
    document = tomlkit.parse(text)
    parent: Any = document
    inline = False
    for key in _PLACE:
        if key not in parent:
            parent[key] = tomlkit.inline_table() if inline else tomlkit.table(True)
        parent = parent[key]
        inline = inline or isinstance(parent, InlineTable)
    if table is None:
        del parent[name]
    else:
        inline = inline or isinstance(parent.get(name), InlineTable)
        parent[name] = _filled(tomlkit.inline_table() if inline else tomlkit.table(), table)
    return _with_comments(text, tomlkit.dumps(document))


def _with_comments(old: str, new: str) -> str:
    """tomlkit drops a table with the comments that follow it, which are usually about the next one."""
    before, after, lines = old.split("\n"), new.split("\n"), []
    for tag, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        lines += after[new_start:new_end]
        if tag != "equal":
            lines += [line for line in before[start:end] if re.match(r"\s*#", line)]
    return "\n".join(lines)
