"""The interface of a journal: subclass `Journal` and `Lease` to keep sessions in a store of your own.

A session has an append-only list of entries, and an inbox whose items are called letters.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from typing import Any, Literal
from uuid import uuid4

from seamline._journal.cache import SessionCache
from seamline._values.errors import JournalError
from seamline._values.messages import Message
from seamline._values.records import Stored
from seamline._values.verdicts import Answer
from seamline.entries import Entry, Forked, RunStarted, SessionOpened, Status


class RunInfo(Stored):
    """A row of the index of runs. `title` is the start of the input. A crashed run stays `running`."""

    run_id: str
    session_id: str
    status: Status
    agent: str = ""
    title: str = ""
    started: float = 0
    updated: float = 0
    parent_run_id: str | None = None
    user: str = ""


class SessionInfo(Stored):
    """A row of the index of sessions. For a child's session, `root` is the session whose lease covers it.

    `user` is the session's owner. To index it, store `owner_of(entries)` at each `Lease.append`. A store that does not
    do so leaves it empty in `Journal.sessions`.
    """

    session_id: str
    created: float
    updated: float
    length: int
    metadata: dict[str, Any]
    root: str | None = None
    user: str = ""


def owner_of(entries: Iterable[Entry]) -> str:
    """The user whom these entries name as their session's owner, or "". A session's owner never changes."""
    users = (entry.user for entry in entries if isinstance(entry, (SessionOpened, RunStarted, Forked)))
    return next(filter(None, users), "")


class Letter(Stored):
    """An item of a session's inbox, through which any process can reach a run.

    An answer's `key` is its question's id, so the first answer stands. A run posts a "held" letter to itself, to keep
    text that awaits the guardrails out of its entries. An external tool's result, or an answer's free text, is the
    letter's `message`. A letter's `message` is erased once it is no longer needed.
    """

    kind: Literal["steer", "follow_up", "answer", "cancel", "held"]
    run_id: str
    message: Message | None = None
    answer: Answer | None = None
    key: str = field(default_factory=lambda: uuid4().hex)
    at: float = field(default_factory=time.time)

    @property
    def whole_answer(self) -> Answer | None:
        """The answer with its free text, until the run has recorded that."""
        if self.message and self.answer is not None and self.answer.value == "":
            return self.answer.replace(value=self.message.text)
        return self.answer


class Lease(ABC):
    """The right to write one session and its children's. Once another writer has it, writes raise SessionBusy."""

    @abstractmethod
    async def append(
        self, session_id: str, start: int, entries: Sequence[Entry], *, run: RunInfo | None = None, sync: bool = False
    ) -> None:
        """Commit entries at positions from `start` on, and index `run`, all or nothing.

        A session exists from its first entry. Positions that are already filled are skipped, so a commit whose reply
        was lost may be repeated. A gap, or a run id that another session has, is a JournalError. A commit survives a
        killed process; with `sync` it and all before it survive a power cut.
        """

    @abstractmethod
    async def wait(self, seen: int) -> None:
        """Return once the inbox holds more than `seen` letters. Meanwhile keep the lease, or raise SessionBusy."""

    @abstractmethod
    async def delete(self) -> None:
        """Erase the session with its children, runs and letters."""

    @abstractmethod
    async def release(self) -> None:
        """Give up the lease. Harmless if it is already lost or released."""

    async def delete_if_no_new_letters(self, seen: int) -> bool:
        """`delete`, unless the inbox holds more than `seen` letters, as one atomic step. True if it deleted.

        Without this, an answer that arrives just as its session is moved to another journal can be lost.
        """
        await self.delete()
        return True

    async def erase_letters(self, keys: Collection[str]) -> None:
        """Set these letters' `message` to None, leaving no copy. They keep their keys and their positions.

        Without this, text that a guardrail denied stays in the store's inbox, and the contract tests fail.
        """

    async def keep_snapshot(self, text: str) -> None:
        """Replace the text that `Journal.snapshot` gives for this session. It is erased with the session."""


class Journal(ABC):
    """A store of sessions. Ids are per tenant, and nothing crosses tenants. Failures are JournalError."""

    shared: bool = False
    """Whether processes on several machines can use it."""

    @abstractmethod
    async def acquire(self, tenant: str, session_id: str) -> Lease:
        """Become the session's one writer, or raise SessionBusy at once."""

    @abstractmethod
    async def read(self, tenant: str, session_id: str, start: int = 0) -> Sequence[Entry]:
        """The entries from position `start` on. An unknown session has none."""

    @abstractmethod
    async def find_run(self, tenant: str, run_id: str) -> RunInfo | None: ...

    @abstractmethod
    async def runs(
        self,
        tenant: str,
        *,
        session_id: str | None = None,
        status: Status | None = None,
        prefix: str = "",
        limit: int | None = None,
    ) -> Sequence[RunInfo]:
        """Runs whose id starts with `prefix`, the last started first. This reads no entries."""

    @abstractmethod
    async def sessions(self, tenant: str, *, prefix: str = "", limit: int | None = None) -> Sequence[SessionInfo]:
        """Sessions whose id starts with `prefix`, the last written first. This reads no entries."""

    @abstractmethod
    async def annotate(self, tenant: str, session_id: str, metadata: Mapping[str, Any]) -> None:
        """Merge JSON values into an existing session's metadata; None removes a key. This needs no lease."""

    @abstractmethod
    async def post(self, tenant: str, session_id: str, letter: Letter) -> Letter:
        """Add a letter to an existing session's inbox, unless its key is taken. Return the one that has the key."""

    @abstractmethod
    async def inbox(self, tenant: str, session_id: str, start: int = 0) -> Sequence[Letter]:
        """The letters from position `start` on, in order of arrival. Reading removes none."""

    # A store works without the methods below. Each docstring says what the default costs.

    async def find_session(self, tenant: str, session_id: str) -> SessionInfo | None:
        """One session, with its `user`. The default reads its entries for that."""
        for info in await self.sessions(tenant, prefix=session_id):
            if info.session_id == session_id:
                return info.replace(user=owner_of(await self.read(tenant, session_id)))
        return None

    async def child_sessions(self, tenant: str, root: str) -> Sequence[str]:
        """The ids of the sessions that have this `root`, in any order.

        The default lists all of the tenant's sessions, at each deletion.
        """
        return [info.session_id for info in await self.sessions(tenant) if info.root == root]

    async def user_sessions(self, tenant: str, user: str, *, limit: int | None = None) -> Sequence[SessionInfo]:
        """As `sessions`, but only this user's. The default reads the entries of all the tenant's."""
        found: list[SessionInfo] = []
        for info in await self.sessions(tenant):
            if len(found) != limit and owner_of(await self.read(tenant, info.session_id)) == user:
                found.append(info.replace(user=user))
        return found

    async def user_runs(
        self, tenant: str, user: str, *, status: Status | None = None, limit: int | None = None
    ) -> Sequence[RunInfo]:
        """As `runs`, but only those in this user's sessions."""
        owned = {info.session_id for info in await self.user_sessions(tenant, user)}
        runs = await self.runs(tenant, status=status)
        return [run.replace(user=user) for run in runs if run.session_id in owned][:limit]

    async def user_search(
        self, tenant: str, user: str, words: Sequence[str], *, limit: int, offset: int = 0
    ) -> Sequence[str] | None:
        """As `search`, but only in this user's sessions. None means there is no index."""
        return None

    async def is_leased(self, tenant: str, session_id: str) -> bool | None:
        """Whether a live writer holds the session. Asking must not disturb the lease.

        None means that the store cannot tell, so a crashed run is listed as `running`.
        """
        return None

    async def tenants_with_runs(self, status: Status) -> Sequence[str] | None:
        """The tenants that have a run with this status.

        None means that the store cannot tell. A server then finds a tenant's crashed runs only after that tenant
        sends a request.
        """
        return None

    async def search(self, tenant: str, words: Sequence[str], *, limit: int, offset: int = 0) -> Sequence[str] | None:
        """The ids of sessions whose messages hold all the words, in any case, the last written first.

        The caller reads those sessions, so a false hit is harmless and a miss is not. None means that there is no
        index, so a search reads every session.
        """
        return None

    async def snapshot(self, tenant: str, session_id: str) -> str | None:
        """The text that `Lease.keep_snapshot` last stored. Without it, a new process reads the whole session."""
        return None

    def read_blocking(self, tenant: str, session_id: str) -> Sequence[Entry]:
        """All the entries, from any thread, even once the journal is closed. A store with snapshots must have it."""
        raise JournalError(f"{type(self).__name__} keeps snapshots, so it must implement read_blocking.")

    @cached_property
    def cache(self) -> SessionCache:
        """The kernel's memory of the sessions that it last ran in this journal. A store leaves it alone."""
        return SessionCache()
