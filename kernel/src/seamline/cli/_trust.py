"""The folders whose `agent.toml` and `.env` may be used without being named."""

from __future__ import annotations

import hashlib
import json
import sys
from pathlib import Path

from seamline._config.files import home
from seamline._values.errors import ConfigError
from seamline.cli._output import say

FORMAT = 1


def _record(folder: Path) -> Path:
    """One file a folder, so that processes which trust different folders at once lose nothing."""
    return home() / "trusted" / f"{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:32]}.json"


def _read(record: Path) -> str:
    try:
        data = json.loads(record.read_bytes())
        if data["format"] > FORMAT:
            raise ConfigError(f"{record} was written by a newer Seamline. Upgrade this one.")
        return str(data["folder"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"Cannot read {record}: {error}. Delete it, and run `kernel trust` again.") from error


def is_trusted(folder: Path) -> bool:
    return (record := _record(folder)).exists() and _read(record) == str(folder.resolve())


def trusted_folders() -> list[str]:
    return sorted(map(_read, (home() / "trusted").glob("*.json")))


def set_trust(folder: Path, trusted: bool) -> None:
    import tempfile

    record = _record(folder)
    if is_trusted(folder) == trusted:
        return
    try:
        if not trusted:
            record.unlink()
            return
        home().mkdir(0o700, parents=True, exist_ok=True)
        record.parent.mkdir(0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=record.parent, delete=False) as file:
            json.dump({"format": FORMAT, "folder": str(folder.resolve())}, file)
        Path(file.name).replace(record)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {record}: {error.strerror}. Set SEAMLINE_HOME to a writable folder."
        ) from error


def on_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def require_trust(folder: Path) -> None:
    if is_trusted(folder):
        return
    if on_terminal():
        say(f"{folder} has an agent.toml, which can run code, and a .env there can redirect your keys.")
        say("Trust this folder? [y/N] ", end="")
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            set_trust(folder, True)
            return
    raise ConfigError(
        f"./agent.toml can run code, and {folder} is not trusted. "
        "Read it, then run `kernel trust`, or name it with -f agent.toml."
    )
