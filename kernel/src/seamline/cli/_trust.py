"""The folders whose `agent.toml` and `.env` may be used without being named."""

from __future__ import annotations

import hashlib
import json
import sys
from pathlib import Path

from seamline._config.files import home
from seamline._values.errors import ConfigError
from seamline.cli._output import say
from seamline.cli._user import discard_typed_ahead, on_terminal

FORMAT = 1


def is_trusted(folder: Path) -> bool:
    """Whether the user has let this folder's `agent.toml` and `.env` be used there."""
    record = _record_path(folder)
    return record.exists() and _recorded_folder(record) == str(folder.resolve())


def trusted_folders() -> list[str]:
    records = (home() / "trusted").glob("*.json")
    return sorted(_recorded_folder(record) for record in records)


def set_trust(folder: Path, trusted: bool) -> None:
    """Start or stop trusting a folder, as `kernel trust` does."""
    if is_trusted(folder) == trusted:
        return
    record = _record_path(folder)
    try:
        if trusted:
            _write_record(record, folder)
        else:
            record.unlink()
    except OSError as error:
        remedy = "Set SEAMLINE_HOME to a writable folder."
        raise ConfigError(f"Cannot write {record}: {error.strerror}. {remedy}") from error


def require_trust(folder: Path) -> None:
    """Raise unless the folder is trusted. On a terminal, ask first."""
    if is_trusted(folder):
        return
    if on_terminal():
        say(f"{folder} has an agent.toml, which can run code, and a .env there can redirect your keys.")
        discard_typed_ahead()
        say("Trust this folder? [y/N] ", end="")
        typed = sys.stdin.readline().strip().lower()
        if typed in ("y", "yes"):
            set_trust(folder, True)
            return
    raise ConfigError(
        f"./agent.toml can run code, and {folder} is not trusted. "
        "Read it, then run `kernel trust`, or name it with -f agent.toml."
    )


def _record_path(folder: Path) -> Path:
    """Each folder has a file of its own, so that processes which trust different folders at once lose nothing."""
    digest = hashlib.sha256(bytes(folder.resolve())).hexdigest()
    return home() / "trusted" / f"{digest[:32]}.json"


def _recorded_folder(record: Path) -> str:
    try:
        data = json.loads(record.read_bytes())
        if data["format"] > FORMAT:
            raise ConfigError(f"{record} was written by a newer Seamline. Upgrade this one.")
        return str(data["folder"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"Cannot read {record}: {error}. Delete it, and run `kernel trust` again.") from error


def _write_record(record: Path, folder: Path) -> None:
    import tempfile

    home().mkdir(0o700, parents=True, exist_ok=True)
    record.parent.mkdir(0o700, exist_ok=True)
    # It is renamed into place, so that a reader never sees half of it.
    with tempfile.NamedTemporaryFile("w", dir=record.parent, delete=False) as file:
        json.dump({"format": FORMAT, "folder": str(folder.resolve())}, file)
    Path(file.name).replace(record)
