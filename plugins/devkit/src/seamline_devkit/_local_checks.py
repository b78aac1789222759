"""The programs and files that an agent's options name, found by convention and examined without changing them."""

from __future__ import annotations

import os
import shutil
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, SecretStr

from seamline import Agent, ConfigError, JournalError, home
from seamline_devkit._diagnosable import Diagnosable


def programs(agent: Agent[Any]) -> Iterator[tuple[str, Any]]:
    """Each enabled table of options that has a `command` and its `args`, with its place."""

    def search(place: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, BaseModel):
            fields = dict(value)
            if fields.get("enabled") is False:
                return
            if isinstance(fields.get("command"), str) and "args" in fields:
                yield place, value
            value = fields
        pairs = (
            value.items() if isinstance(value, Mapping) else enumerate(value) if type(value) in (list, tuple) else ()
        )
        for key, inner in pairs:
            yield from search(f"{place}.{key}", inner)

    for name, plugin in agent.plugins.items():
        if not isinstance(plugin, Diagnosable):  # which knows better where the plugin looks
            yield from search(name, plugin)


def check_program(place: str, table: Any, folder: Path) -> None:
    cwd = folder / os.path.expanduser(getattr(table, "cwd", None) or ".")
    if not cwd.is_dir():
        raise ConfigError(f"{place}: the folder {cwd} does not exist. Create it, or change cwd.")
    command = os.path.expanduser(table.command)
    path = (getattr(table, "env", None) or {}).get("PATH")
    path = path.get_secret_value() if isinstance(path, SecretStr) else path
    if not shutil.which(str(folder / command) if os.path.dirname(command) else command, path=path):
        spaced = " " in command and not table.args
        remedy = "Put its arguments in args." if spaced else "Install it, or give its path as command."
        raise ConfigError(f"{place}: there is no program '{table.command}' that can be run. {remedy}")


def stores(agent: Agent[Any]) -> Iterator[tuple[Path, bool]]:
    """SEAMLINE_HOME and the stores' places, each with whether it is a file.

    A journal's `path` is its file, by default among SEAMLINE_HOME's *.db. Any plugin's `folder` is where it writes.
    """
    yield home(), False
    for name, plugin in agent.plugins.items():
        fields = type(plugin).model_fields
        if isinstance(folder := dict(plugin).get("folder"), Path):
            yield agent.folder / os.path.expanduser(folder), False
        if name in agent.wiring.filling("journal") and "path" in fields:
            if isinstance(path := dict(plugin)["path"], Path):
                yield agent.folder / os.path.expanduser(path), True
            elif Path in get_args(fields["path"].annotation):
                yield from ((file, True) for file in sorted(home().glob("*.db")))


def check_store(path: Path, is_file: bool) -> None:
    existing = next(place for place in (path, *path.parents) if os.path.lexists(place))
    if existing != path or not is_file:
        if not existing.is_dir():
            raise ConfigError(f"{path} cannot be used, since {existing} is not a folder. Move it, or name another.")
    elif not path.is_file():
        raise ConfigError(f"{path} is not a file. Move it, or name another.")
    for place in {existing, path.parent if existing == path and is_file else existing}:
        if not os.access(place, os.R_OK | os.W_OK):
            raise ConfigError(f"{place} is not writable. Change its permissions, or name another place.")
    if existing == path and is_file:
        with path.open("rb") as file:
            is_sqlite = file.read(15) == b"SQLite format 3"
        if is_sqlite or path.suffix in (".db", ".sqlite", ".sqlite3"):
            _check_database(path.resolve())


def _check_database(path: Path) -> None:
    # Even a read-only connection would leave a new log behind, unless the file is called immutable.
    in_use = any(os.path.exists(f"{path}-{suffix}") for suffix in ("wal", "journal"))
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro{'' if in_use else '&immutable=1'}", uri=True)) as db:
            (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise JournalError(f"The database {path} cannot be read: {verdict}. Restore it, or move it aside.")
