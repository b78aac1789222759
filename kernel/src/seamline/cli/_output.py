"""Writing to the terminal: the answer to standard output, and all else to standard error."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, TextIO

# Control characters except tab and newline, the marks that reorder text, and lone surrogates.
_UNSAFE = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_reserved: list[TextIO] = []  # inside `stdout_reserved`, the first is the real standard output


def printable(text: str) -> str:
    """The text with control characters spelt out, so that a terminal shows them and does not obey them."""
    text = text.replace("\r\n", "\n")
    return re.sub(_UNSAFE, lambda match: ascii(match[0]).strip("'"), text)


def write(text: str, end: str = "\n") -> None:
    """Print to standard output, with control characters spelt out."""
    stream = _reserved[0] if _reserved else sys.stdout
    _print(stream, text + end)


def say(text: str, end: str = "\n") -> None:
    """Print to standard error, with control characters spelt out."""
    _print(sys.stderr, text + end)


def _print(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    encodable = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    stream.write(encodable)
    stream.flush()


def print_json(data: dict[str, Any]) -> None:
    """Print one line of valid JSON. NaN and infinity become strings, and a value with no JSON form becomes a note."""
    try:
        line = json.dumps(data, allow_nan=False)
    except (ValueError, TypeError):
        from seamline._values.json_values import plain_or_noted  # which loads pydantic

        line = json.dumps(plain_or_noted(data), allow_nan=False)
    write(line)


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Meanwhile only `write` reaches standard output. What tools and plugins print goes to standard error."""
    _reserved.append(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _reserved.pop()


def discard_output(stream: TextIO) -> None:
    """Send a stream that cannot be written to the null device. Python would fail again on flushing it at exit."""
    with suppress(OSError), open(os.devnull, "w") as null:
        os.dup2(null.fileno(), stream.fileno())


def log_to_stderr(debug: bool) -> None:
    """Show the warnings of the kernel and its plugins or, with `debug`, all that they log."""
    import logging

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            text = self.format(record) if debug else record.getMessage()
            with suppress(OSError):  # a closed pipe must not break the code that logs
                say(text)

    logger = logging.getLogger("seamline")
    logger.handlers = [Handler()]
    logger.propagate = False
    logger.setLevel(logging.DEBUG if debug else logging.WARNING)
