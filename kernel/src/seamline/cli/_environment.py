"""Files of environment variables."""

from __future__ import annotations

import os
import re
from pathlib import Path

from seamline._config.files import read_text
from seamline._values.errors import ConfigError

_LINE = re.compile(
    r"""[^\S\n]*
    (?: (?:export[^\S\n]+)? (?P<name>[A-Za-z_][\w.-]*) [^\S\n]* =
        (?: [^\S\n]* "(?P<double>(?:[^"\\]|\\[\s\S])*)" [^\S\n]* (?:\#.*)?
          | [^\S\n]* '(?P<single>[^']*)' [^\S\n]* (?:\#.*)?
          | (?![^\S\n]*["'“‘]) (?P<bare>.*) )
      | (?:\#.*)? )
    (?:\n|\Z)""",
    re.X,
)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", '"': '"', "\\": "\\"}


def load_variables(path: Path) -> None:
    """Set the file's variables, except those that are set already. Values are taken as written, with no expansion."""
    text, position, found = read_text(path), 0, {}
    while position < len(text):
        if not (match := _LINE.match(text, position)) or "\0" in match[0]:
            line = text.count("\n", 0, position) + 1
            raise ConfigError(f"{path}, line {line}: expected NAME=VALUE, with any quotes straight and closed.")
        position = match.end()
        if match["double"] is not None:
            found[match["name"]] = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), match["double"])
        elif match["single"] is not None:
            found[match["name"]] = match["single"]
        elif match["name"]:
            found[match["name"]] = re.split(r"\s#", match["bare"], maxsplit=1)[0].strip()
    for name, value in found.items():
        os.environ.setdefault(name, os.fsdecode(value.encode()))  # which works in any locale
