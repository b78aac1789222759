"""The person who typed the command."""

from __future__ import annotations

import sys


def on_terminal() -> bool:
    """Whether a person is there to see a question and answer it."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def user_name() -> str:
    """The name that is recorded as answering and resuming: that of the account."""
    import getpass

    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "user"
