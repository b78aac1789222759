"""A command's prompt, with what is piped to it."""

from __future__ import annotations

import functools
import os
import stat
import sys

from seamline._config.files import decode_text
from seamline._values.errors import ConfigError
from seamline.cli._output import say

MAX_INPUT_BYTES = 20_000_000
SILENT_SECONDS = 2


def read_prompt(argument: str | None) -> str:
    """A command's prompt: its argument, then a blank line and all that is piped or redirected to standard input.

    "-" stands for standard input alone, which is then read even from a terminal.
    """
    if argument == "-":
        return _read_standard_input()
    piped = ""
    if _input_is_redirected():
        piped = _read_standard_input()
    if not piped.strip():
        return argument or ""
    if not argument:
        return piped
    # A script may have meant its input for something else, such as the loop that it calls us from.
    say(f"[{len(piped):,} characters from standard input follow the prompt]")
    return f"{argument}\n\n{piped}"


def _input_is_redirected() -> bool:
    """Whether standard input is a pipe, a socket or a file. A terminal and the null device are neither."""
    try:
        mode = os.fstat(sys.stdin.fileno()).st_mode
    except (OSError, ValueError):  # it is closed, or the program that embeds us has replaced it
        return False
    return not stat.S_ISCHR(mode)


def _read_standard_input() -> str:
    import threading

    @functools.cache  # so that it is said once
    def explain_the_wait() -> None:
        say("Waiting for standard input to end, to add it to the prompt. If there is none to give, add: < /dev/null")

    data = bytearray()
    while len(data) <= MAX_INPUT_BYTES:
        reminder = threading.Timer(SILENT_SECONDS, explain_the_wait)
        if not sys.stdin.isatty():
            reminder.start()
        try:
            chunk = sys.stdin.buffer.read1(1 << 20)  # type: ignore[union-attr]
        except OSError as error:
            raise ConfigError(f"Cannot read standard input: {error}. To give none, add: < /dev/null") from error
        finally:
            reminder.cancel()
        if not chunk:
            return decode_text(bytes(data), "Standard input")
        data += chunk
    raise ConfigError(f"Standard input is larger than {MAX_INPUT_BYTES:,} bytes. Have a tool read it in parts.")
