"""Writing an export to a file."""

from __future__ import annotations

import os
from pathlib import Path

from seamline.cli import say


def write_new(path: Path, text: str) -> None:
    """Only its owner can read the file, which must not exist yet."""
    from seamline import ConfigError

    try:
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Name another file.") from error
    say(f"Wrote {path}.")
