"""Background jobs, as seen from outside a run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from seamline.entries import Entry, Forked, Recorded, RunEnded, RunStarted, Spawned, Status
from seamline.journal import Journal, cancel_run, inspect_run


@dataclass(frozen=True)
class Job:
    """`id` is short, and unique in the session. `run_id` is the job's own run, for `inspect_run`."""

    id: str
    agent: str
    task: str
    status: Status
    run_id: str
    parent_run_id: str

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> list[Self]:
        """The jobs in a session's entries, oldest first. One is `running` here until its parent has the result."""
        jobs: dict[str, Self] = {}
        for entry in entries:
            match entry:
                case Recorded(name="job", data={"id": _, "task": _, "parent_run_id": _}):  # also a subclass's
                    jobs[entry.data["id"]] = cls(**entry.data)
                case Forked():  # they are the other session's to cancel
                    jobs = {key: job for key, job in jobs.items() if job.status != "running"}
                case RunStarted() | RunEnded(status="completed" | "cancelled"):
                    jobs |= {key: replace(j, status="cancelled") for key, j in jobs.items() if j.status == "running"}
        return list(jobs.values())

    @classmethod
    async def read(cls, journal: Journal, session_id: str, *, tenant: str = "") -> list[Self]:
        """A session's jobs as they stand now. Those of agents that it was handed to follow, and number their own."""
        sessions, jobs = [session_id], []
        for session in sessions:
            entries = await journal.read(tenant, session)
            for job in cls.of(entries):
                if job.status in ("running", "cancelled") and await journal.find_run(tenant, job.run_id):
                    job = replace(job, status=(await inspect_run(journal, job.run_id, tenant=tenant)).status)
                jobs.append(job)
            sessions += _holders_sessions(entries)
        return jobs

    async def cancel(self, journal: Journal, *, tenant: str = "") -> None:
        """Cancel it from any process. Its parent goes on, and is told. A job that has ended stays as it is."""
        if self.status in ("running", "paused", "stopped"):
            await cancel_run(journal, self.run_id, tenant=tenant)


def _holders_sessions(entries: Sequence[Entry]) -> list[str]:
    spawned = {entry.run_id: entry for entry in entries if isinstance(entry, Spawned)}
    legs = [entry for entry in spawned.values() if entry.foreground and entry.session]
    for entry in entries:
        match entry:  # the first release gave each leg a session
            case Recorded(name="handoff", data={"from": _, "to": _, "run_id": str(run_id)}) if run_id in spawned:
                legs.append(spawned[run_id])
    return list(dict.fromkeys(leg.child_session_id for leg in sorted(legs, key=lambda leg: leg.at)))
