"""A session while one writer holds its lease."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import anyio

from seamline import entries as e
from seamline._journal.cache import Folded
from seamline._journal.inbox import Inbox, letters_in_use
from seamline._journal.snapshots import Snapshot, restore_snapshot, take_snapshot
from seamline._journal.state import FINAL, RunState, SessionState, fold
from seamline._journal.store import Journal, Lease, Letter
from seamline._journal.stored_runs import family
from seamline._values.errors import JournalError


class HeldSession:
    """A root run's session, with its lease and its inbox. The lease also covers its descendants' sessions."""

    def __init__(self, journal: Journal, tenant: str, session_id: str, lease: Lease, inbox: Inbox) -> None:
        self.journal = journal
        self.tenant = tenant
        self.id = session_id
        self.lease = lease
        self.inbox = inbox
        self.new_metadata: Mapping[str, Any] = {}  # the caller's, until it is stored
        self._folded = Folded()
        self._current: set[str] = set()  # the children's sessions that have been brought up to date under this lease
        self._reading = anyio.Lock(fast_acquire=True)

    @property
    def state(self) -> SessionState:
        return self._folded.state

    async def load(self, run_id: str) -> None:
        """Bring the state up to date, reading as little as possible. The state has the run, if it exists."""
        folded = self.journal.cache.take(self.tenant, self.id) or await self._from_snapshot()
        if not (folded and await self._catch_up(self.id, folded.state) and await self._covers(folded.state, run_id)):
            folded = Folded(await self.read(self.id))
        # A session that was exported, deleted and imported again has the same entries, and a new inbox.
        if folded.letters_done and not await self.journal.inbox(self.tenant, self.id, folded.letters_done - 1):
            folded.letters_done = 0
        self._folded = folded
        self.inbox.position = folded.letters_done
        self.inbox.closed = False

    async def _covers(self, state: SessionState, run_id: str) -> bool:
        """False for a run from before the snapshot that the state began with."""
        return run_id in state.runs or await self.journal.find_run(self.tenant, run_id) is None

    async def _from_snapshot(self) -> Folded | None:
        text = await self.journal.snapshot(self.tenant, self.id)
        if text:
            with suppress(ValueError):
                return restore_snapshot(
                    Snapshot.from_json(text), self.id, partial(self.journal.read_blocking, self.tenant)
                )
        return None

    async def _catch_up(self, session_id: str, state: SessionState) -> bool:
        """Apply what others have written. False if the state is not the store's, as when the session was deleted."""
        entries = await self.journal.read(self.tenant, session_id, max(state.length - 1, 0))
        if not entries or entries[0] != state.last:
            return False
        for entry in entries[1:]:
            state.apply(entry)
        return True

    async def read(self, session_id: str, keep: bool = False) -> SessionState:
        """The state of a session under this lease. `keep` is for a child's that goes on, so that it is read once."""
        kept = self._folded.children
        if not (keep or session_id in kept):
            return fold(await self.journal.read(self.tenant, session_id))
        async with self._reading:
            if session_id not in self._current:
                if not (session_id in kept and await self._catch_up(session_id, kept[session_id].state)):
                    kept[session_id] = Folded(fold(await self.journal.read(self.tenant, session_id)))
                self._current.add(session_id)
        return kept[session_id].state

    def doubt(self, session_id: str) -> None:
        """Compare a child's state with the store's again, since a commit has failed."""
        self._current.discard(session_id)

    async def family(self, run: RunState) -> list[tuple[SessionState, RunState]]:
        def read(entry: e.Spawned) -> Awaitable[SessionState]:
            return self.read(entry.child_session_id, keep=bool(entry.session))

        return await family(run, read)

    async def read_inbox(self) -> None:
        self.inbox.receive(await self.journal.inbox(self.tenant, self.id, self.inbox.position), self.state)

    async def post(self, letter: Letter) -> None:
        await self.journal.post(self.tenant, self.id, letter)

    async def tidy_inbox(self, may_erase: bool = True) -> None:
        """Store the messages that came too late for this attempt, and erase the texts that no run needs any more."""
        inbox = self.inbox
        run = self.state.run
        inbox.closed = True
        unread, inbox.unread = inbox.unread, []
        needed = letters_in_use(self.state)
        if run.status != "cancelled":
            for letter in unread:
                needed.add(letter.key)
                await self.post(letter)
        if not may_erase:  # the last commit failed, so the stored run may need a text that this state does not
            return
        if run.status not in FINAL and inbox.texts:
            for child, _ in await self.family(run):
                needed |= letters_in_use(child)
        unneeded = inbox.texts.keys() - needed
        try:
            if unneeded:
                await self.lease.erase_letters(unneeded)
        except JournalError as error:  # the run's end is stored, and its caller must get that result
            message = "Text that a run no longer needs stays in the inbox of session %s until its next run: %s"
            logging.getLogger("seamline").warning(message, self.id, error)
            return
        if run.status in FINAL and not needed:
            self._folded.letters_done = inbox.position

    async def release(self) -> None:
        """Keep the state for the next run, and give up the lease."""
        folded = self._folded
        state = folded.state
        everyone = [folded, *folded.children.values()]
        try:
            if any(each.state.compacted_at > each.snapshot_at for each in everyone) and state.run.status in FINAL:
                with suppress(JournalError):  # the next run does without it
                    await self.lease.keep_snapshot(take_snapshot(folded).to_json())
                    for each in everyone:
                        each.snapshot_at = each.state.length
            if state.length:
                self.journal.cache.put(self.tenant, self.id, folded)
        finally:
            await self.lease.release()
