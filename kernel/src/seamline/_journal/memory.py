"""The default journal, which is in memory."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import anyio

from seamline._journal.store import Journal, Lease, Letter, RunInfo, SessionInfo, owner_of
from seamline._values.errors import JournalError, SessionBusy
from seamline._values.json_values import plain
from seamline.entries import Entry, Status


@dataclass
class _Session:
    root: str | None
    created: float = field(default_factory=time.time)
    updated: float = 0
    user: str = ""
    runs: dict[str, RunInfo] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    letters: dict[str, Letter] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)

    def info(self, name: str) -> SessionInfo:
        metadata = plain(self.metadata)
        return SessionInfo(name, self.created, self.updated, len(self.entries), metadata, self.root, self.user)


_EMPTY = _Session(None)


class MemoryJournal(Journal):
    """A journal in memory, which keeps every session for as long as it lives. Threads may share it."""

    def __init__(self) -> None:
        self._sessions: dict[tuple[str, str], _Session] = {}
        self._runs: dict[tuple[str, str], RunInfo] = {}
        self._children: dict[tuple[str, str], set[str]] = {}  # by root
        self._leases: dict[tuple[str, str], _MemoryLease] = {}

    def _session(self, tenant: str, session_id: str) -> _Session:
        if (tenant, session_id) not in self._sessions:
            raise JournalError(f"There is no session '{session_id}'.")
        return self._sessions[tenant, session_id]

    async def acquire(self, tenant: str, session_id: str) -> Lease:
        lease = _MemoryLease(self, (tenant, session_id))
        if self._leases.setdefault(lease.key, lease) is not lease:
            raise SessionBusy(f"Session '{session_id}' is busy with another run. Wait for it, or steer it.")
        return lease

    async def is_leased(self, tenant: str, session_id: str) -> bool:
        return (tenant, session_id) in self._leases

    async def read(self, tenant: str, session_id: str, start: int = 0) -> Sequence[Entry]:
        return self._sessions.get((tenant, session_id), _EMPTY).entries[start:]

    async def find_run(self, tenant: str, run_id: str) -> RunInfo | None:
        return self._runs.get((tenant, run_id))

    async def runs(
        self,
        tenant: str,
        *,
        session_id: str | None = None,
        status: Status | None = None,
        prefix: str = "",
        limit: int | None = None,
    ) -> Sequence[RunInfo]:
        if session_id is None:
            found = [run for key, run in self._runs.copy().items() if key[0] == tenant]
        else:
            found = list(self._sessions.get((tenant, session_id), _EMPTY).runs.values())
        return [run for run in found[::-1] if run.run_id.startswith(prefix) and status in (None, run.status)][:limit]

    async def tenants_with_runs(self, status: Status) -> Sequence[str]:
        return list({tenant for (tenant, _), run in self._runs.copy().items() if run.status == status})

    async def sessions(self, tenant: str, *, prefix: str = "", limit: int | None = None) -> Sequence[SessionInfo]:
        found = [
            session.info(key[1])
            for key, session in self._sessions.copy().items()
            if key[0] == tenant and key[1].startswith(prefix)
        ]
        return sorted(found, key=lambda info: -info.updated)[:limit]

    async def find_session(self, tenant: str, session_id: str) -> SessionInfo | None:
        session = self._sessions.get((tenant, session_id))
        return session.info(session_id) if session else None

    async def child_sessions(self, tenant: str, root: str) -> Sequence[str]:
        return list(self._children.get((tenant, root), ()))

    async def annotate(self, tenant: str, session_id: str, metadata: Mapping[str, Any]) -> None:
        session = self._session(tenant, session_id)
        session.metadata = {k: v for k, v in (session.metadata | plain(dict(metadata))).items() if v is not None}

    async def post(self, tenant: str, session_id: str, letter: Letter) -> Letter:
        letter = self._session(tenant, session_id).letters.setdefault(letter.key, letter)
        lease = self._leases.get((tenant, session_id))
        if lease:
            await lease.wake()
        return letter

    async def inbox(self, tenant: str, session_id: str, start: int = 0) -> Sequence[Letter]:
        return list(self._sessions.get((tenant, session_id), _EMPTY).letters.values())[start:]


class _MemoryLease(Lease):
    def __init__(self, journal: MemoryJournal, key: tuple[str, str]) -> None:
        self.journal = journal
        self.key = key  # the tenant and the session's id
        self._thread = threading.get_ident()
        self._loop = anyio.lowlevel.current_token()
        self._arrival: anyio.Event | None = None

    async def wake(self) -> None:
        """End `wait`, which may be on another thread's event loop."""
        arrival = self._arrival
        if arrival and self._thread == threading.get_ident():
            arrival.set()
        elif arrival:
            await anyio.to_thread.run_sync(partial(anyio.from_thread.run_sync, arrival.set, token=self._loop))

    def _check(self) -> None:
        if self.journal._leases.get(self.key) is not self:
            raise SessionBusy(f"The lease on session '{self.key[1]}' was released.")

    async def append(
        self, session_id: str, start: int, entries: Sequence[Entry], *, run: RunInfo | None = None, sync: bool = False
    ) -> None:
        self._check()
        journal = self.journal
        tenant, root = self.key
        session = journal._sessions.get((tenant, session_id)) or _Session(None if session_id == root else root)
        if (session.root or session_id) != root or start > len(session.entries):
            raise JournalError(f"This lease cannot write position {start} of session '{session_id}'.")
        if not (entries or session.entries):
            return
        if run:
            if journal._runs.setdefault((tenant, run.run_id), run).session_id != session_id:
                raise JournalError(f"Another session has a run '{run.run_id}'. Choose another run id.")
            journal._runs[tenant, run.run_id] = session.runs[run.run_id] = run
        if session.root:
            journal._children.setdefault(self.key, set()).add(session_id)
        session.user = session.user or owner_of(entries)
        session.entries += entries[len(session.entries) - start :]
        session.updated = time.time()
        journal._sessions[tenant, session_id] = session

    async def wait(self, seen: int) -> None:
        while True:
            self._check()
            self._arrival = anyio.Event()
            if await self.journal.inbox(*self.key, seen):
                return
            await self._arrival.wait()

    async def erase_letters(self, keys: Collection[str]) -> None:
        self._check()
        letters = self.journal._sessions.get(self.key, _EMPTY).letters
        for key in letters.keys() & keys:
            letters[key] = letters[key].replace(message=None)

    async def delete(self) -> None:
        self._check()
        journal = self.journal
        tenant, root = self.key
        journal.cache.take(tenant, root)
        for name in [root, *journal._children.pop(self.key, ())]:
            for run_id in journal._sessions.pop((tenant, name), _EMPTY).runs:
                del journal._runs[tenant, run_id]

    async def release(self) -> None:
        if self.journal._leases.get(self.key) is self:
            del self.journal._leases[self.key]
