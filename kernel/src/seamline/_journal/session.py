"""A session while one writer holds its lease."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from seamline._journal.cache import Folded
from seamline._journal.inbox import Inbox, letters_in_use
from seamline._journal.snapshots import restore_snapshot, take_snapshot
from seamline._journal.state import FINAL, SessionState, fold
from seamline._journal.store import Journal, Lease, Letter
from seamline._journal.stored_runs import descendants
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

    @property
    def state(self) -> SessionState:
        return self._folded.state

    async def load(self, run_id: str) -> None:
        """Bring the state up to date, reading as little as possible. The state has the run, if it exists."""
        folded = self.journal.cache.take(self.tenant, self.id) or await self._from_snapshot()
        if not (folded and await self._catch_up(folded.state) and await self._covers(folded.state, run_id)):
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
                return restore_snapshot(text, partial(self.journal.read_blocking, self.tenant, self.id))
        return None

    async def _catch_up(self, state: SessionState) -> bool:
        """Apply what others have written. False if the state is not the store's, as when the session was deleted."""
        entries = await self.journal.read(self.tenant, self.id, state.length - 1)
        if not entries or entries[0] != state.last:
            return False
        for entry in entries[1:]:
            state.apply(entry)
        return True

    async def read(self, session_id: str) -> SessionState:
        """The state of another session of the tenant, such as a child's."""
        return fold(await self.journal.read(self.tenant, session_id))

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
            for child in await descendants(self.journal, self.tenant, run):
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
        try:
            if state.compacted_at > folded.snapshot_at and state.run.status in FINAL:
                with suppress(JournalError):  # the next run does without it
                    await self.lease.keep_snapshot(take_snapshot(folded))
                    folded.snapshot_at = state.length
            if state.length:
                self.journal.cache.put(self.tenant, self.id, folded)
        finally:
            await self.lease.release()
