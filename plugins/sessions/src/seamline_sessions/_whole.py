"""A session with all its runs and their descendants. Each entry is read and folded once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

import anyio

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
        state: The session after its last entry.
    """

    def __init__(self, session_id: str, entries: Mapping[str, Sequence[e.Entry]]) -> None:
        self.session_id = session_id
        self._reading = anyio.Lock(fast_acquire=True)
        self._forget()
        self._take(entries)

    @classmethod
    async def read(cls, journal: Journal, session_id: str, *, tenant: str = "") -> StoredSession:
        """An unknown session has no entries."""
        stored = cls(session_id, {})
        await stored.catch_up(journal, tenant=tenant)
        return stored

    async def catch_up(self, journal: Journal, *, tenant: str = "") -> None:
        """Read only what was written since the last time. The runs stay the same objects, and grow."""
        async with self._reading:
            # The last known entry is read again, to notice a session that was deleted meanwhile.
            own = await journal.read(tenant, self.session_id, max(self.state.length - 1, 0))
            if self.state.length and own and own[0] == self.state.last:
                own = own[1:]
            elif self.state.length:
                self._forget()
                own = await journal.read(tenant, self.session_id)
            news = {self.session_id: own}
            names = [run.session_id for run in self.runs[-1].family()] + _children_in(own)
            for name in names:
                if name not in news:
                    news[name] = await journal.read(tenant, name, len(self.entries.get(name, ())))
                    names += _children_in(news[name])
            self._take(news)

    def lines(self, *, before: str | None = None) -> list[Line]:
        """The conversation, or what there was of it before the run with this id."""
        last = next((run for run in self.own_runs if run.run_id == before), None)
        lines: list[Line] = []
        for run in self.runs:
            if run is last:
                break
            if run not in self._lines:
                self._lines[run] = run.lines(after=lines[-1].number if lines else 0)
            lines += self._lines[run]
        return lines

    def _forget(self) -> None:
        self.entries: dict[str, list[e.Entry]] = {self.session_id: []}
        self.runs = [StoredRun("", self.session_id)]
        self.own_runs: list[StoredRun] = []
        self.state = SessionState()
        self._readers: dict[str, _Reader] = {}
        self._lines: dict[StoredRun, list[Line]] = {}

    def _take(self, news: Mapping[str, Sequence[e.Entry]]) -> None:
        if not any(news.values()):
            return
        for name, entries in news.items():
            self.entries.setdefault(name, []).extend(entries)
        first_changed, latest = len(self.runs) - 1, self.runs[-1]
        had = len(latest.entries)
        for stretch in _stretches(news.get(self.session_id, ())):
            if isinstance(stretch[0], e.RunStarted):
                self.runs.append(StoredRun(stretch[0].run_id, self.session_id))
                self.own_runs.append(self.runs[-1])
            self.runs[-1].take_stretch(self.state, stretch)
            if any(isinstance(entry, e.Forked) for entry in stretch):
                self.own_runs.clear()
        for run in self.runs[first_changed:]:
            if run is not latest or run.children or len(run.entries) > had:  # a long run's lines are slow to make
                self._lines.pop(run, None)
            self._fill_children(run)

    def _fill_children(self, run: StoredRun) -> None:
        for child in run.children:
            if child.session_id not in self._readers:
                self._readers[child.session_id] = _Reader(self.entries.setdefault(child.session_id, []))
            if self._readers[child.session_id].fill(child):
                self._lines.clear()
            self._fill_children(child)


class _Reader:
    """Goes through a child's session, whose runs come in the order in which they were spawned. `entries` may grow."""

    def __init__(self, entries: Sequence[e.Entry]) -> None:
        self._entries = entries
        self._state = SessionState()
        self._latest: StoredRun | None = None

    def fill(self, run: StoredRun) -> bool:
        """A run that never began stays empty. True if an earlier run has grown, as when its open calls were closed."""
        earlier_has_grown = False
        end = self._next_start(self._state.length)
        if self._latest and end > self._state.length:
            self._latest.take_stretch(self._state, self._entries[self._state.length : end])
            earlier_has_grown = self._latest is not run
        if not run.entries:
            self._begin(run, end)
        return earlier_has_grown

    def _begin(self, run: StoredRun, start: int) -> None:
        while start < len(self._entries):
            started, end = self._entries[start], self._next_start(start + 1)
            if isinstance(started, e.RunStarted) and started.run_id == run.run_id:
                for entry in self._entries[self._state.length : start]:
                    self._state.apply(entry)
                run.take_stretch(self._state, self._entries[start:end])
                self._latest = run
                return
            start = end

    def _next_start(self, position: int) -> int:
        """Where the next run begins, or else the end."""
        while position < len(self._entries) and not isinstance(self._entries[position], e.RunStarted):
            position += 1
        return position


def _stretches(entries: Sequence[e.Entry]) -> list[Sequence[e.Entry]]:
    """The entries, cut before each run."""
    starts = [position for position, entry in enumerate(entries) if isinstance(entry, e.RunStarted)]
    return [entries[start:end] for start, end in pairwise([0, *starts, len(entries)]) if start < end]


def _children_in(entries: Sequence[e.Entry]) -> list[str]:
    return [entry.child_session_id for entry in entries if isinstance(entry, e.Spawned)]
