"""The sessions that were read last, kept so that a request reads only what is new."""

from __future__ import annotations

from seamline.journal import Journal
from seamline_sessions import StoredSession

MAX_SESSIONS = 128
MAX_BYTES = 100_000_000  # by `SessionState.size`


class Readings:
    """It checks no caller: find the session through the request's context first."""

    def __init__(self) -> None:
        self._kept: dict[tuple[int, str, str], StoredSession] = {}  # the last used last

    async def read(self, journal: Journal, tenant: str, session_id: str) -> StoredSession:
        key = (id(journal), tenant, session_id)  # a journal need not be hashable
        stored = self._kept.pop(key, None) or StoredSession(session_id, {})
        self._kept[key] = stored
        length = stored.state.length
        await stored.catch_up(journal, tenant=tenant)
        if stored.state.length != length:
            self._make_room()
        return stored

    def share(self, journal: Journal, tenant: str, session_id: str) -> None:
        """Before a run: give the kernel what was read for the page, so that it does not read the session again."""
        stored = self._kept.get((id(journal), tenant, session_id))
        if stored and not stored.state.compacted_at:  # or else it has a snapshot, which costs less
            journal.cache.offer(tenant, session_id, stored.entries[session_id])

    def forget(self, tenant: str, session_id: str) -> None:
        self._kept = {key: stored for key, stored in self._kept.items() if key[1:] != (tenant, session_id)}

    def _make_room(self) -> None:
        size = sum(stored.state.size for stored in self._kept.values())
        while len(self._kept) > MAX_SESSIONS or (size > MAX_BYTES and len(self._kept) > 1):
            size -= self._kept.pop(next(iter(self._kept))).state.size
