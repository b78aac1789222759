"""Going on, unasked, with the runs that a server's death or shutdown cut short: an earlier process's, or a peer's."""

from __future__ import annotations

from dataclasses import replace

import anyio

from seamline import SeamlineError, SessionBusy
from seamline.journal import Journal, RunInfo
from seamline_sessions import NotFound, Sessions, StoredRun
from seamline_web._access import DepsFor
from seamline_web._attempt import Attempt
from seamline_web._claims import Claim, began_in_this_folder
from seamline_web._guard import Caller
from seamline_web._refusals import Refusal, log
from seamline_web._runner import Runner
from seamline_web._served import Served

LOOK_SECONDS, MAX_LOOK_SECONDS = 5, 60  # between two looks
MAX_LOOKED_AT = 10_000  # a tenant's latest runs of each status
RESUMER = "server restart"  # who is recorded as resuming


class Recovery:
    """Resumes one agent's runs. Without `any_tenant`, they are those of the default tenant alone."""

    def __init__(
        self,
        served: Served,
        journal: Journal,
        runner: Runner,
        *,
        any_tenant: bool,
        max_resumes: int,
        deps_for: DepsFor | None,
    ) -> None:
        self._deps_for = deps_for
        self._served = served
        self._agent = served.agent
        self._journal = journal
        self._runner = runner
        self._any_tenant = any_tenant
        self._max_resumes = max_resumes
        self._pause: float = LOOK_SECONDS
        self._settled: set[tuple[str, str, float]] = set()  # tenant, run id and last update of runs to leave alone

    async def run(self) -> None:
        """Until it is cancelled. A peer may die at any time, and its leases last a while longer."""
        while True:
            try:
                await self._look()
            except Refusal:  # the server is full, or shutting down
                pass
            except Exception as error:
                log.warning("Could not look for interrupted runs of '%s': %s", self._agent.name, error)
            await anyio.sleep(self._pause)

    async def _look(self) -> None:
        began = anyio.current_time()
        unfinished = {(tenant, info.run_id, info.updated): info for tenant, info in await self._unfinished()}
        # The more tenants there are to list, the less often it is done.
        self._pause = min(max(LOOK_SECONDS, 20 * (anyio.current_time() - began)), MAX_LOOK_SECONDS)
        self._settled &= unfinished.keys()
        for key, info in unfinished.items():
            tenant = key[0]
            if key in self._settled or self._runner.live((self._agent.name, tenant, info.run_id)):
                continue
            try:
                is_settled = await self._consider(Sessions(self._journal, tenant), info)
            except NotFound:  # it was deleted just now
                continue
            except SeamlineError as error:  # one unreadable run must not keep the others waiting
                log.warning("Run %s could not be looked at: %s", info.run_id, error)
                continue
            if is_settled:
                self._settled.add(key)

    async def _unfinished(self) -> list[tuple[str, RunInfo]]:
        found: list[tuple[str, RunInfo]] = []
        for status in ("running", "stopped"):
            tenants = await self._journal.tenants_with_runs(status) if self._any_tenant else None
            for tenant in [""] if tenants is None else tenants:
                rows = await self._journal.runs(tenant, status=status, limit=MAX_LOOKED_AT)
                found += [(tenant, info) for info in rows]
        return [(tenant, info) for tenant, info in found if info.agent == self._agent.name and not info.parent_run_id]

    async def _consider(self, sessions: Sessions, info: RunInfo) -> bool:
        """Resume the run if that is ours to do. False if it must be looked at again, though it has not changed."""
        if await self._journal.is_leased(sessions.tenant, info.session_id):
            return False
        claim = await Claim.read(sessions, info.session_id, info.run_id)
        if claim is None:
            return True
        if (await sessions.run(info.run_id)).status == "running":  # so the store cannot tell whether it is dead
            return False
        run = await sessions.read(info.run_id)
        if not (claim.covers(run) and _was_cut_short(run) and self._is_this_agents(run)):
            return True
        obstacle = self._obstacle(run, claim)
        if obstacle is None:
            obstacle = await self._resume(sessions, run, claim)
        if isinstance(obstacle, SessionBusy):  # a peer was quicker
            return False
        if obstacle:
            log.warning("Run %s was cut short, and waits to be resumed: %s", run.run_id, obstacle)
        return True

    def _is_this_agents(self, run: StoredRun) -> bool:
        """Agents of different files may have one name."""
        theirs, ours = run.started.origin or {}, self._agent.origin or {}
        return all(theirs.get(key) == ours.get(key) for key in ("file", "preset"))

    def _obstacle(self, run: StoredRun, claim: Claim) -> str | BaseException | None:
        if "deps" in run.started.needs and not self._deps_for:
            return "it needs deps, which only its owner's request can give, since the app has no deps_for."
        missing = [name for name in run.started.needs if name != "deps"]
        if missing:
            return f"it needs {' and '.join(missing)}, which only a request can give."
        if not began_in_this_folder(run):
            return f"it began in the folder {run.started.cwd}, and this server is in another."
        if claim.restarts >= self._max_resumes:
            return f"it was resumed {claim.restarts} time(s) already, which is the limit."
        return None

    async def _resume(self, sessions: Sessions, run: StoredRun, claim: Claim) -> BaseException | None:
        """Gives the reason if the run was refused."""
        self._runner.check_room()
        # This is counted beforehand, since the run may be what kills the server.
        await Claim.on_next_attempt(run, claim.restarts + 1).write(sessions, run.session_id)
        # Without options, an agent that has changed is refused, and is not rebuilt as it was.
        served = replace(self._served, variant=None)
        caller = Caller(sessions.tenant, None, staff=True, name=RESUMER)
        attempt = Attempt(
            served, self._runner.readings, caller, run.run_id, run.session_id, run, deps_for=self._deps_for
        )
        self._runner.start(attempt, lambda conversation: conversation.resume(run.run_id))
        await attempt.decided.wait()
        if attempt.refusal and not isinstance(attempt.refusal, SessionBusy):
            await claim.write(sessions, run.session_id)
        return attempt.refusal


def _was_cut_short(run: StoredRun) -> bool:
    """For a run that nobody holds: whether its process died, or was shut down."""
    if run.followed_by or run.started.executor:
        return False
    ended = run.state.run.ended
    if ended is None:
        return True
    return ended.stop_kind == "shutdown" and ended.stopped_by != "caller"
