"""Folded sessions, kept between runs so that a run reads only what is new."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from seamline._journal.state import SessionState, fold
from seamline.entries import Entry

MAX_SESSIONS = 256
MAX_BYTES = 100_000_000  # by `SessionState.size`


@dataclass
class Folded:
    """A session's state, with how far its inbox and its snapshot have come."""

    state: SessionState = field(default_factory=SessionState)
    letters_done: int = 0  # no later run needs the letters before this position
    snapshot_at: int = 0  # the session's length at its last snapshot
    children: dict[str, Folded] = field(default_factory=dict)  # the sessions that descendants continue, by id


class SessionCache:
    """The sessions that were used last. A run takes its session out, so no two threads ever share one."""

    def __init__(self) -> None:
        self._sessions: dict[tuple[str, str], Folded] = {}

    def take(self, tenant: str, session_id: str) -> Folded | None:
        return self._sessions.pop((tenant, session_id), None)

    def offer(self, tenant: str, session_id: str, entries: Sequence[Entry]) -> None:
        """Spare the next run the reading of a session's first entries, which somebody else has read already."""
        if entries and (tenant, session_id) not in self._sessions:
            self.put(tenant, session_id, Folded(fold(entries)))

    def put(self, tenant: str, session_id: str, folded: Folded) -> None:
        """Keep a session, and drop the oldest of those that do not fit beside it."""
        self._sessions[tenant, session_id] = folded
        total = 0
        for count, (key, kept) in enumerate(reversed(self._sessions.copy().items())):
            total += sum(each.state.size for each in [kept, *kept.children.values()])
            if count and (count >= MAX_SESSIONS or total > MAX_BYTES):
                self._sessions.pop(key, None)
