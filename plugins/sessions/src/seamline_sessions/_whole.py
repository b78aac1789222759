"""A session with all its runs and their descendants. Each entry is read and folded once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

from seamline import entries as e
from seamline.journal import Journal, SessionState
from seamline_sessions._stored import Line, StoredRun


class StoredSession:
    """All that a journal holds of a conversation.

    Attributes:
        entries: By session id: this session's, and those of its descendants' sessions.
        runs: Oldest first, each with its descendants. Their `before` is empty. The first has no id, and holds what the
            session had before any run. Those that a fork copied are among them.
        own_runs: The runs since the last fork.
    """

    def __init__(self, session_id: str, entries: Mapping[str, Sequence[e.Entry]]) -> None:
        self.session_id = session_id
        self.entries = entries
        self.runs: list[StoredRun] = []
        self.own_runs: list[StoredRun] = []
        self._readers: dict[str, _Reader] = {}
        own = entries[session_id]
        state = SessionState()
        for start, end in pairwise([0, *_starts(own), len(own)]):
            first = own[start] if start < end else None
            run = StoredRun(first.run_id if isinstance(first, e.RunStarted) else "", session_id)
            run.take_stretch(state, own[start:end])
            self._fill_children(run)
            self.runs.append(run)
            if any(isinstance(entry, e.Forked) for entry in run.entries):
                self.own_runs.clear()
            elif run.run_id:
                self.own_runs.append(run)

    @classmethod
    async def read(cls, journal: Journal, session_id: str, *, tenant: str = "") -> StoredSession:
        """An unknown session has no entries."""
        entries: dict[str, Sequence[e.Entry]] = {}
        names = [session_id]
        for name in names:
            if name not in entries:
                entries[name] = await journal.read(tenant, name)
                names += [entry.child_session_id for entry in entries[name] if isinstance(entry, e.Spawned)]
        return cls(session_id, entries)

    def lines(self, *, before: str | None = None) -> list[Line]:
        """The conversation, or what there was of it before the run with this id."""
        last = next((run for run in self.own_runs if run.run_id == before), None)
        lines: list[Line] = []
        for run in self.runs:
            if run is last:
                break
            lines += run.lines(after=lines[-1].number if lines else 0)
        return lines

    def _fill_children(self, run: StoredRun) -> None:
        for child in run.children:
            if child.session_id not in self._readers:
                self._readers[child.session_id] = _Reader(self.entries.get(child.session_id, ()))
            self._readers[child.session_id].fill(child)
            self._fill_children(child)


class _Reader:
    """Goes through a child's session, whose runs come in the order in which they were spawned."""

    def __init__(self, entries: Sequence[e.Entry]) -> None:
        self._entries = entries
        self._state = SessionState()
        self._stretches: dict[str, list[tuple[int, int]]] = {}  # by run id, which a fork may have used again
        for start, end in pairwise([*_starts(entries), len(entries)]):
            started = entries[start]
            assert isinstance(started, e.RunStarted)
            self._stretches.setdefault(started.run_id, []).append((start, end))

    def fill(self, run: StoredRun) -> None:
        """A run that never began stays empty."""
        for start, end in self._stretches.get(run.run_id, ()):
            if start >= self._state.length:
                for entry in self._entries[self._state.length : start]:
                    self._state.apply(entry)
                run.take_stretch(self._state, self._entries[start:end])
                return


def _starts(entries: Sequence[e.Entry]) -> list[int]:
    return [position for position, entry in enumerate(entries) if isinstance(entry, e.RunStarted)]
