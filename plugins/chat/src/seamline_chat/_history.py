"""What was typed before, as the line editor recalls it."""

from collections.abc import Iterable
from contextlib import suppress

from prompt_toolkit.history import History

from seamline_chat import _history_files as files

MAX_ENTRY_CHARS = 20_000


class PrivateHistory(History):
    """Chats append to it side by side. If it cannot be read or written, the chat goes on without it.

    A line is stored only once its run is over, so that one which a guardrail denied is never written.
    """

    def __init__(self) -> None:
        super().__init__()
        self._pending: list[str] = []

    def load_history_strings(self) -> Iterable[str]:
        return files.latest_first()

    def store_string(self, string: str) -> None:
        if len(string) <= MAX_ENTRY_CHARS and not string.startswith(" "):
            self._pending.append(string)

    def settle(self, keep: bool, tenant: str, session_id: str) -> None:
        lines, self._pending = self._pending, []
        if lines and keep:
            with suppress(OSError):
                files.append(lines, tenant, session_id)
