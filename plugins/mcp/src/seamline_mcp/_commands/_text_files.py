"""Reading a file that a person saved, so that it can be written back in the same form."""

from __future__ import annotations

import re
from pathlib import Path

from seamline import ConfigError

_MARKS = {b"\xef\xbb\xbf": "utf-8-sig", b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}


def read(path: Path, max_bytes: int) -> tuple[str, str, str]:
    """The text with plain line ends, its encoding, and its own line end."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > max_bytes:
        raise ConfigError(f"{path} is larger than {max_bytes:,} bytes. Is it the right file?")
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}, is not UTF-8. Save the file as UTF-8.") from None
    return re.sub(r"\r+\n?", "\n", text), encoding, "\r\n" if "\r\n" in text else "\n"
