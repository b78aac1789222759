"""Where state lives, and reading the files that people write."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from seamline._values.errors import ConfigError

MAX_FILE_BYTES = 1_000_000


def home() -> Path:
    """Where journals and other state live: SEAMLINE_HOME, else the platform's user data folder. It may not exist."""
    if chosen := os.environ.get("SEAMLINE_HOME"):
        return Path(chosen).expanduser().resolve()
    variable, usual = {"win32": ("LOCALAPPDATA", "AppData/Local"), "darwin": ("", "Library/Application Support")}.get(
        sys.platform, ("XDG_DATA_HOME", ".local/share")
    )
    return Path(os.environ.get(variable) or Path.home() / usual) / "seamline"


def read_text(path: Path) -> str:
    """A file that a person wrote: UTF-8, or UTF-16 with its mark, with any line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ConfigError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes. Is it the right file?")
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}, is not UTF-8. Save the file as UTF-8.") from error
    return re.sub(r"\r+\n?", "\n", text)
