"""Following a run's committed messages in its journal."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from seamline.entries import RunResumed, RunStarted
from seamline.journal import Journal, SessionState
from seamline_web._shapes import message_json


class Tail:
    """`next` is the index of the first message that has not been given out.

    The journal may be ahead of the live events. A reply must not overtake its own deltas, so only `replies` of those
    that came after the run last began or resumed are given out.
    """

    def __init__(self, journal: Journal, tenant: str, session_id: str, run_id: str) -> None:
        self._journal, self._tenant, self._session_id, self._run_id = journal, tenant, session_id, run_id
        self.state, self.next, self.replies = SessionState(), 0, math.inf
        self._first = self._resumed_at = 0

    async def read(self) -> None:
        state = self.state
        for entry in await self._journal.read(self._tenant, self._session_id, state.length):
            state.apply(entry)
            if isinstance(entry, RunStarted | RunResumed) and state.run.started.run_id == self._run_id:
                self._resumed_at = len(state.messages)
                self._first = self._resumed_at if isinstance(entry, RunStarted) else self._first

    def messages(self) -> Iterator[dict[str, Any]]:
        run, self.next = self.state.runs.get(self._run_id), max(self.next, self._first)
        while run and (index := self.next) < run.length:
            message = self.state.messages[index]
            if message.role == "assistant" and index >= self._resumed_at:
                if self.replies < 1:
                    return
                self.replies -= 1
            self.next += 1
            yield message_json(index, message)
