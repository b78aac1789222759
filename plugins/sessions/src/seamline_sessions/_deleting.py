"""Deleting a session. The journal goes last, so a deletion that was cut short can be repeated."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import anyio

from seamline import Agent, JournalError, SeamlineError, SessionChange
from seamline.journal import Journal, Lease, SessionInfo
from seamline_sessions._changes import tell

# In the metadata of a session that a plugin made to work on another: that one's id, or the id of one of its runs.
OWNER_KEYS = ("belongs_to", "curates")


class Deleted(SessionInfo):
    """A session that is gone. Its `forks` stay, and `skipped` says which plugins a forced deletion went without."""

    forks: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()


class NotErased(SeamlineError):
    """A session was not deleted, since some plugins have not erased their part. `problems` has a sentence for each."""

    def __init__(self, session_id: str, problems: Sequence[str]) -> None:
        listed = "".join(f"\n- {problem}" for problem in problems)
        super().__init__(
            f"Session {session_id} is not deleted, since not every plugin that it used has erased its part:{listed}\n"
            "Mend that and delete it again. To supply a plugin or an option, name it to `kernel sessions delete` with "
            "-f, -p or --set, or use Sessions.of(agent). With --force (force=True), those plugins keep what they have."
        )
        self.problems = tuple(problems)


@asynccontextmanager
async def holding(journal: Journal, tenant: str, session_id: str) -> AsyncIterator[Lease]:
    lease = await journal.acquire(tenant, session_id)
    try:
        yield lease
    finally:
        with anyio.CancelScope(shield=True):
            await lease.release()


@dataclass(frozen=True)
class Deletion:
    journal: Journal
    tenant: str
    running: Agent[Any] | None
    others: Sequence[Agent[Any]]
    force: bool

    async def of(self, info: SessionInfo) -> Deleted:
        session_id = info.session_id
        async with holding(self.journal, self.tenant, session_id) as lease:
            problems = await self._erase_in_plugins(session_id)
            if problems and not self.force:
                raise NotErased(session_id, problems)
            # Listed only now, since a plugin's hook waits for the work that it has under way.
            everything = await self.journal.sessions(self.tenant)
            for dependent in await self._dependents(session_id, everything):
                problems += (await self.of(dependent)).skipped
            # Its forks become its source's, so that deleting that one still names them.
            source = info.metadata.get("forked_from")
            for other in everything:
                if source and other.metadata.get("forked_from") == session_id:
                    await self.journal.annotate(self.tenant, other.session_id, {"forked_from": source})
            await lease.delete()
        return Deleted(**vars(info), forks=_forks(session_id, everything), skipped=tuple(dict.fromkeys(problems)))

    async def _erase_in_plugins(self, session_id: str) -> list[str]:
        children = [info.session_id for info in await self.journal.sessions(self.tenant) if info.root == session_id]
        problems = []
        family = []
        for member in [session_id, *children]:
            try:
                family.append(await self.journal.read(self.tenant, member))
            except JournalError as error:
                family.append([])
                problems.append(f"The plugins of session {member} are unknown, since it cannot be read. {error}")
        change = SessionChange("deleted", self.tenant, session_id, children=tuple(children))
        report = await tell(change, family, self.journal, self.running, self.others)
        return [*problems, *report.unreached, *report.failed]

    async def _dependents(self, session_id: str, everything: Sequence[SessionInfo]) -> list[SessionInfo]:
        run_ids = [run.run_id for run in await self.journal.runs(self.tenant, session_id=session_id)]
        return [
            info
            for info in everything
            if info.metadata.get("belongs_to") == session_id or info.metadata.get("curates") in run_ids
            if info.session_id != session_id and not info.root
        ]


def _forks(session_id: str, everything: Sequence[SessionInfo]) -> tuple[str, ...]:
    """Forks of forks too, since they hold the same text."""
    found = [session_id]
    for source in found:
        forks = [info.session_id for info in everything if info.metadata.get("forked_from") == source]
        found += [fork for fork in forks if fork not in found]
    return tuple(found[1:])
