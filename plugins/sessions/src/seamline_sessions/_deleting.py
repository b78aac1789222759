"""Deleting sessions. The journal goes last, so a deletion that was cut short can be repeated."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Container, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio

from seamline import Agent, JournalError, SeamlineError, SessionChange
from seamline.entries import Entry
from seamline.journal import Journal, Lease, SessionInfo
from seamline_sessions._changes import Listener, Listeners, log
from seamline_sessions._seams import DeclaresErasure
from seamline_sessions._twins import Twin

# In the metadata of a session that a plugin made to work on another: that one's id, or the id of one of its runs.
OWNER_KEYS = ("belongs_to", "curates")


class Deleted(SessionInfo):
    """A session that is gone. Its `forks` stay, and `skipped` says which plugins a forced deletion went without.

    If it `is_shared`, a copy of it is in another journal, and the plugins keep their data until that is deleted.
    """

    forks: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    is_shared: bool = False


class NotErased(SeamlineError):
    """A session was not deleted, since some plugins have not erased their part. `problems` has a sentence for each."""

    def __init__(self, session_id: str, problems: Sequence[str]) -> None:
        listed = "".join(f"\n- {problem}" for problem in problems)
        super().__init__(
            f"Session {session_id} is not deleted, since not every plugin that it used has erased its part:{listed}\n"
            "Fix that and delete it again. To supply a plugin or an option, name it to `kernel sessions delete` with "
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


class Relations:
    """Which of a tenant's sessions are forks of which, and which were made to work on another."""

    def __init__(self, everything: Sequence[SessionInfo]) -> None:
        self._sources: dict[str, str] = {}
        self._forks = defaultdict[str, dict[str, None]](dict)  # ordered sets
        self._dependents = defaultdict[tuple[str, str], list[str]](list)
        for info in everything:
            source = info.metadata.get("forked_from")
            if isinstance(source, str):
                self._sources[info.session_id] = source
                self._forks[source][info.session_id] = None
            for key in OWNER_KEYS:
                if isinstance(info.metadata.get(key), str) and not info.root:
                    self._dependents[key, info.metadata[key]].append(info.session_id)

    def dependents(self, session_id: str, run_ids: Sequence[str]) -> list[str]:
        keys = [("belongs_to", session_id), *(("curates", run_id) for run_id in run_ids)]
        return [name for key in keys for name in self._dependents.get(key, ()) if name != session_id]

    def forks(self, session_id: str) -> tuple[str, ...]:
        """Forks of forks too, since they hold the same text."""
        found = [session_id]
        for source in found:
            found += [fork for fork in self._forks.get(source, ()) if fork not in found]
        return tuple(found[1:])

    def remove(self, session_id: str) -> dict[str, str]:
        """Its forks become its source's, so that deleting that one still names them. Gives their new sources."""
        source = self._sources.pop(session_id, None)
        if source is None:
            return {}
        del self._forks[source][session_id]
        forks = self._forks.pop(session_id, {})
        self._forks[source].update(forks)
        moved = dict.fromkeys(forks, source)
        self._sources.update(moved)
        return moved


class Deletion:
    def __init__(
        self,
        journal: Journal,
        tenant: str,
        running: Agent[Any] | None,
        others: Sequence[Agent[Any]],
        force: bool,
        erase_shared: bool = False,
    ) -> None:
        self.journal = journal
        self.tenant = tenant
        self.force = force
        self.erase_shared = erase_shared
        self.listeners = Listeners(journal, running, others)
        self.shared: set[str] = set()  # the sessions whose plugins were not told, for the sake of a copy

    async def of(self, info: SessionInfo, relations: Relations | None = None) -> Deleted:
        async with holding(self.journal, self.tenant, info.session_id) as lease:
            problems = await self.erase_in_plugins([info])
            deleted = await self.detach(info, problems[info.session_id], relations)
            await lease.delete()
        return deleted

    async def detach(
        self, info: SessionInfo, problems: Sequence[str], relations: Relations | None, held: Container[str] = ()
    ) -> Deleted:
        """Do all that is left before a session leaves the journal, once its plugins have had their turn.

        Its dependents are deleted, except those that the caller has `held` to delete them itself.
        """
        session_id, skipped = info.session_id, list(problems)
        if problems and not self.force:
            raise NotErased(session_id, problems)
        # Listed only now, since a plugin's hook waits for the work that it has under way.
        relations = relations or Relations(await self.journal.sessions(self.tenant))
        for name in relations.dependents(session_id, await self.run_ids(session_id)):
            dependent = await self.journal.find_session(self.tenant, name)
            if dependent and name not in held:
                skipped += (await self.of(dependent, relations)).skipped
        forks = relations.forks(session_id)
        for fork, source in relations.remove(session_id).items():
            with suppress(JournalError):  # someone else has deleted it
                await self.journal.annotate(self.tenant, fork, {"forked_from": source})
        is_shared = session_id in self.shared
        Twin(self.tenant, info).forget(others_too=not is_shared)
        return Deleted(**vars(info), forks=forks, skipped=tuple(dict.fromkeys(skipped)), is_shared=is_shared)

    async def run_ids(self, session_id: str) -> list[str]:
        return [run.run_id for run in await self.journal.runs(self.tenant, session_id=session_id)]

    async def erase_in_plugins(self, held: Sequence[SessionInfo]) -> dict[str, list[str]]:
        """By session, a sentence for each plugin that has not erased its part."""
        problems: dict[str, list[str]] = {}
        changes = defaultdict[Listener, list[SessionChange]](list)
        for info in held:
            if not self.erase_shared and Twin(self.tenant, info).has_others():
                self.shared.add(info.session_id)
                problems[info.session_id] = []
                continue
            children = tuple(await self.journal.child_sessions(self.tenant, info.session_id))
            family, unreadable = await self.read_family(info.session_id, children)
            reach = self.listeners.of_session(family)
            problems[info.session_id] = [*unreadable, *reach.unreached]
            change = SessionChange("deleted", self.tenant, info.session_id, children=children, user=info.user)
            for listener in reach.listeners:
                changes[listener].append(change)
        for listener, told in changes.items():
            for session_id, failure in (await _tell(listener, told)).items():
                if failure not in problems[session_id]:
                    problems[session_id].append(failure)
        return problems

    async def read_family(self, root: str, children: Sequence[str]) -> tuple[list[Sequence[Entry]], list[str]]:
        """Each one's entries, the root's first, and a sentence for each that cannot be read."""
        family: list[Sequence[Entry]] = []
        problems = []
        for member in [root, *children]:
            try:
                family.append(await self.journal.read(self.tenant, member))
            except JournalError as error:
                family.append([])
                problems.append(f"The plugins of session {member} are unknown, since it cannot be read. {error}")
        return family, problems


async def _tell(listener: Listener, changes: Sequence[SessionChange]) -> dict[str, str]:
    """The failures, by session."""
    agent, failures = listener.agent, {}
    try:
        async with agent.clone() if listener.plugin else agent.with_plugins(DeclaresErasure()) as held:
            if len(changes) > 1:
                try:
                    await held.seams.erase_sessions(agent=held, changes=changes)
                except Exception as error:
                    log.debug("Sessions are erased one by one, since erasing them together failed: %s", error)
            for change in changes:
                try:
                    await agent.report_session(change)
                except Exception as error:
                    failures[change.session_id] = str(error)
    except Exception as error:  # it could not be opened
        return {change.session_id: str(error) for change in changes}
    return failures
