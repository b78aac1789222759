"""What was typed before: one JSON string a line, in a file that only the user can read."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress

from prompt_toolkit.history import History

from seamline import home

FORMAT = 1  # in the file's name, so that another format's file is left alone
NAME = f"history-{FORMAT}.jsonl"
MAX_ENTRY_CHARS = 20_000
READ_BYTES = 1_000_000


class PrivateHistory(History):
    """Chats append to it side by side. If it cannot be read or written, the chat goes on without it.

    A line is stored only once its run is over, so that one which a guardrail denied is never written.
    """

    def __init__(self) -> None:
        super().__init__()
        self._pending: list[str] = []

    def load_history_strings(self) -> Iterable[str]:
        lines: list[bytes] = []
        with suppress(OSError), (home() / "chat" / NAME).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - READ_BYTES))
            lines = file.read().splitlines()
        for line in reversed(lines):
            with suppress(ValueError, RecursionError):
                if isinstance(entry := json.loads(line), str):
                    yield entry

    def store_string(self, string: str) -> None:
        if len(string) <= MAX_ENTRY_CHARS and not string.startswith(" "):
            self._pending.append(string)

    def settle(self, keep: bool) -> None:
        lines, self._pending = self._pending, []
        if not (lines and keep):
            return
        with suppress(OSError):
            home().mkdir(0o700, parents=True, exist_ok=True)
            folder = home() / "chat"
            folder.mkdir(0o700, exist_ok=True)
            with open(folder / NAME, "ab", 0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())
