"""A run's messages, each given out once, as its journal gains them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from seamline_sessions import StoredRun
from seamline_web._shapes import message_json


class MessageCursor:
    """A position in the messages of a run that is being read. `next` is the session's index of the next one."""

    def __init__(self, run: StoredRun, next: int = 0) -> None:
        self._run = run
        self.next = next

    def take(self, may_give_reply: Callable[[int], bool] = lambda index: True) -> Iterator[dict[str, Any]]:
        """The messages that are new. It stops before a reply for whose index `may_give_reply` is false."""
        if not self._run.entries:
            return
        state = self._run.state
        earlier_runs = [run.length for run in state.runs.values() if run is not state.run]
        self.next = max([self.next, *earlier_runs])
        while self.next < len(state.messages):
            index = self.next
            if state.messages[index].role == "assistant" and not may_give_reply(index):
                return
            self.next += 1
            yield message_json(index, state.messages[index])
