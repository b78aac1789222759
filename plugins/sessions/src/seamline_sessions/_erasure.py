"""Deleting many sessions, and what plugins keep about their users."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from seamline import PluginError, SeamlineError, SessionBusy, gather
from seamline.journal import Lease, SessionInfo
from seamline_sessions._changes import Reach
from seamline_sessions._deleting import Deletion, NotErased, Relations, holding
from seamline_sessions._used import UsedAgent

Progress = Callable[[int, int], object]
BATCH = 500  # sessions whose leases are held together
MAX_LISTED = 10


@dataclass
class Erased:
    """What became of the sessions, by id. In a dry run, what would.

    Attributes:
        sessions: Those that are gone, with their children.
        busy: Those that stay, since a run is executing in them.
        failed: Those that stay, since a plugin has not erased its part.
        problems: A sentence for each such plugin. With `force` they keep what they have, and no session fails.
        shared: Those of `sessions` that have a copy in another journal, for which the plugins keep their data.
    """

    sessions: list[str] = field(default_factory=list)
    busy: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    shared: list[str] = field(default_factory=list)

    def note(self, problems: Sequence[str]) -> None:
        self.problems += [problem for problem in dict.fromkeys(problems) if problem not in self.problems]


class PartlyErased(SeamlineError):
    """Something is left, and all the rest is gone. `erased` says which. Repeating the call finishes it."""

    def __init__(self, erased: Erased) -> None:
        lines = [f"Not everything is erased. Sessions deleted: {len(erased.sessions):,}."]
        if erased.busy:
            lines.append(f"A run is executing in: {listed(erased.busy)}. Wait for it or cancel it, and repeat this.")
        if erased.failed:
            lines.append(f"These stay until their plugins have erased their part: {listed(erased.failed)}.")
        if erased.problems:
            lines += [f"- {problem}" for problem in erased.problems[:MAX_LISTED]]
            lines.append(
                "Fix that and repeat this. To supply a plugin or an option, name it with -f, -p or --set, or use "
                "Sessions.of(agent). With --force (force=True), those plugins keep what they have."
            )
        super().__init__("\n".join(lines))
        self.erased = erased


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else ""
    return ", ".join(names[:MAX_LISTED]) + more


class Sweep:
    """The deletion of many sessions, at a cost in proportion to their number."""

    def __init__(self, deletion: Deletion, is_due: Callable[[SessionInfo], bool], progress: Progress | None) -> None:
        self.erased = Erased()
        self._deletion = deletion
        self._journal = deletion.journal
        self._tenant = deletion.tenant
        self._is_due = is_due
        self._progress = progress
        self._run_ids: dict[str, list[str]] = {}  # of the sessions that are gone

    async def look(self, chosen: Sequence[SessionInfo]) -> Erased:
        """A dry run."""
        for info in chosen:
            is_busy = await self._journal.is_leased(self._tenant, info.session_id)
            (self.erased.busy if is_busy else self.erased.sessions).append(info.session_id)
        return self.erased

    async def delete(self, chosen: Sequence[SessionInfo]) -> None:
        if not chosen:
            return
        relations = Relations(await self._journal.sessions(self._tenant))
        for first in range(0, len(chosen), BATCH):
            await self._delete_batch(chosen[first : first + BATCH], relations)
            if self._progress:
                self._progress(min(first + BATCH, len(chosen)), len(chosen))

        # The work that plugins had under way may have left more dependents since.
        relations = Relations(await self._journal.sessions(self._tenant))
        for session_id, run_ids in list(self._run_ids.items()):
            for name in relations.dependents(session_id, run_ids):
                await self._delete_batch([SessionInfo(name, 0, 0, 0, {})], relations, always=True)

    async def _delete_batch(self, batch: Sequence[SessionInfo], relations: Relations, *, always: bool = False) -> None:
        async with AsyncExitStack() as leases:
            held: list[tuple[SessionInfo, Lease]] = []
            for listed_info in batch:
                session_id = listed_info.session_id
                try:
                    lease = await leases.enter_async_context(holding(self._journal, self._tenant, session_id))
                except SessionBusy:
                    self.erased.busy.append(session_id)
                    continue
                info = await self._journal.find_session(self._tenant, session_id)
                if info and (always or self._is_due(info)):  # it may have gone on since it was listed
                    held.append((info, lease))
                else:
                    await lease.release()
            problems = await self._deletion.erase_in_plugins([info for info, _ in held])
            names = {info.session_id for info, _ in held}
            ready = []
            for info, lease in held:
                if await self._detach(info, problems[info.session_id], relations, names):
                    ready.append(partial(self._remove, info.session_id, lease))
            await gather(ready)  # together, so that a store can share the work of wiping its files

    async def _detach(self, info: SessionInfo, problems: Sequence[str], relations: Relations, held: set[str]) -> bool:
        """Whether the session may now leave the journal."""
        try:
            self.erased.note((await self._deletion.detach(info, problems, relations, held)).skipped)
            return True
        except NotErased as error:
            self.erased.failed.append(info.session_id)
            self.erased.note(error.problems)
        except SessionBusy:
            self.erased.busy.append(info.session_id)
        return False

    async def _remove(self, session_id: str, lease: Lease) -> None:
        run_ids = await self._deletion.run_ids(session_id)
        try:
            await lease.delete()
        except SessionBusy:  # the lease ran out, and a run has taken it
            self.erased.busy.append(session_id)
        else:
            self._run_ids[session_id] = run_ids
            self.erased.sessions.append(session_id)
            if session_id in self._deletion.shared:
                self.erased.shared.append(session_id)


async def keepers(deletion: Deletion, roots: Sequence[SessionInfo], seam: str) -> Reach:
    """The plugins that may keep something about the users of these sessions.

    A user may have notes and no session left. So each agent that last ran in the tenant is among those asked.
    """
    journal, tenant = deletion.journal, deletion.tenant
    latest = {run.agent: run.session_id for run in reversed(await journal.runs(tenant)) if not run.parent_run_id}
    recorded: list[UsedAgent] = []
    for root in dict.fromkeys([*(info.session_id for info in roots), *latest.values()]):
        family, _ = await deletion.read_family(root, await journal.child_sessions(tenant, root))
        for agents in deletion.listeners.recorded_in(family):
            recorded += [used for used in agents if used not in recorded]
    return deletion.listeners.of_users(recorded, seam)


async def erase_user(reach: Reach, tenant: str, user: str | None) -> list[str]:
    """A sentence for each plugin that has not erased its part."""
    problems = list(reach.unreached)
    for listener in reach.listeners:
        try:
            async with listener.agent as agent:
                await agent.seams.erase_user(agent=agent, tenant=tenant, user=user)
        except Exception as error:
            problems.append(f"Plugin '{listener.name}' failed: {error}")
    return problems


async def export_user(reach: Reach, tenant: str, user: str) -> list[dict[str, Any]]:
    if reach.unreached:
        raise PluginError(
            f"The export would be incomplete. {' '.join(reach.unreached)} To supply a plugin or an option, name it "
            "with -f, -p or --set, or use Sessions.of(agent)."
        )
    found: list[dict[str, Any]] = []
    for listener in reach.listeners:
        async with listener.agent as agent:
            for data in await agent.seams.export_user(agent=agent, tenant=tenant, user=user):
                part = {"plugin": listener.name, "data": data}
                if data and part not in found:  # agents may share a store
                    found.append(part)
    return found
