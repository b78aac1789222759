"""Files of environment variables."""

from __future__ import annotations

import io
import os
import re
from pathlib import Path

from dotenv.parser import Binding, parse_stream

from seamline._config.files import read_text
from seamline._values.errors import ConfigError

# python-dotenv reads more escapes than our files have: \\ and \' in single quotes, and these four in double quotes.
# They would change a password or a Windows path without a word.
_SINGLE_QUOTED = re.compile(r"^[^=#\n]*=[^\S\n]*'[^']*'", re.MULTILINE)
_NOT_ESCAPES = str.maketrans({"\a": r"\a", "\b": r"\b", "\f": r"\f", "\v": r"\v"})
_fallbacks: dict[str, str] = {}


def load_variables(path: str | Path, as_fallback: bool = False) -> None:
    """Set the file's variables, except those that are set already. Nothing is expanded, and a bad line sets none.

    What is set `as_fallback` gives way to a later file, such as that of the folder where a resumed run began.
    """
    text = _SINGLE_QUOTED.sub(lambda match: match[0].replace("\\", "\\\\"), read_text(path))
    variables = {}
    # `dotenv_values` would skip a bad line with a warning.
    for binding in parse_stream(io.StringIO(text)):
        if _is_bad(binding):
            line = _line_number(binding)
            raise ConfigError(f"{path}, line {line}: expected NAME=VALUE, with any quotes straight and closed.")
        if binding.key and binding.value is not None:
            variables[binding.key] = binding.value.translate(_NOT_ESCAPES)
    for name, value in variables.items():
        if name not in os.environ or _fallbacks.pop(name, None) == os.environ[name]:
            os.environ[name] = os.fsdecode(value.encode())  # which works in any locale
            if as_fallback:
                _fallbacks[name] = os.environ[name]


def _is_bad(binding: Binding) -> bool:
    """Besides its own errors, python-dotenv lets pass a name with no value, any odd name, and curly quotes."""
    written = binding.original.string
    if binding.error or "\0" in written:
        return True
    if binding.key is None:  # a comment
        return False
    is_name = re.fullmatch(r"[A-Za-z_][\w.-]*", binding.key)
    has_curly_quote = written.partition("=")[2].lstrip().startswith(("“", "‘"))
    return binding.value is None or not is_name or has_curly_quote


def _line_number(binding: Binding) -> int:
    """A binding starts with the blank lines before it."""
    written = binding.original.string
    blank_lines = written.count("\n") - written.lstrip().count("\n")
    return binding.original.line + blank_lines
