"""The person who typed the command."""

from __future__ import annotations

import sys
from contextlib import suppress


def on_terminal() -> bool:
    """Whether a person is there to see a question and answer it."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def discard_typed_ahead() -> None:
    """Drop the keys that wait in the terminal, so that they do not answer a question that the user has not read."""
    if sys.platform != "win32":
        import termios

        with suppress(termios.error, OSError):  # the terminal has hung up
            termios.tcflush(sys.stdin, termios.TCIFLUSH)


def user_name() -> str:
    """The name that is recorded as answering and resuming: that of the account."""
    import getpass

    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "user"
