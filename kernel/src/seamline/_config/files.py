"""Where state lives, and reading the files that people write."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from seamline._values.errors import ConfigError

MAX_FILE_BYTES = 1_000_000


def home() -> Path:
    """The folder of journals and other state: SEAMLINE_HOME, else the platform's user data folder. It may not exist."""
    chosen = os.environ.get("SEAMLINE_HOME")
    if chosen:
        return Path(chosen).expanduser().resolve()
    if sys.platform == "darwin":  # platformdirs would follow XDG_DATA_HOME here, away from the data that users have
        return Path.home() / "Library/Application Support/seamline"
    import platformdirs

    return platformdirs.user_data_path("seamline", appauthor=False)


def read_text(path: str | os.PathLike[str], max_bytes: int = MAX_FILE_BYTES) -> str:
    """The text of a file that a person wrote, as `decode_text` gives it. Any problem is a ConfigError."""
    try:
        with open(path, "rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > max_bytes:
        raise ConfigError(f"{path} is larger than {max_bytes:,} bytes. Is it the right file?")
    return decode_text(data, str(path))


def decode_text(data: bytes, source: str) -> str:
    """Text from UTF-8, or UTF-16 with its mark, with "\\n" for every line end. `source` is named in the error."""
    import webencodings

    try:
        text, _ = webencodings.decode(data, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{source}, line {line}, is not UTF-8. Save the file as UTF-8.") from error
    return re.sub(r"\r\r?\n|\r", "\n", text)
