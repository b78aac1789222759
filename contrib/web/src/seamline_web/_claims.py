"""Which runs are a server's own. It says so in the session's metadata, where a later process or a peer can read it."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from seamline import SeamlineError
from seamline.entries import RunResumed
from seamline_sessions import Sessions, StoredRun

KEY = "web"


@dataclass(frozen=True)
class Claim:
    """A server started this run, and executes it up to its `attempt`th resumption. A later one is somebody else's.

    `restarts` counts how often a server has resumed it unasked, since a person last did.
    """

    run_id: str
    attempt: int = 0
    restarts: int = 0

    @classmethod
    async def read(cls, sessions: Sessions, session_id: str, run_id: str) -> Claim | None:
        match (await sessions.session(session_id)).metadata.get(KEY):
            case {"run_id": claimed, "attempt": int(attempt), "restarts": int(restarts)} if claimed == run_id:
                return cls(run_id, attempt, restarts)
        return None

    @classmethod
    def on_next_attempt(cls, run: StoredRun, restarts: int = 0) -> Claim:
        return cls(run.run_id, _resumptions(run) + 1, restarts)

    def covers(self, run: StoredRun) -> bool:
        return _resumptions(run) <= self.attempt

    def as_metadata(self) -> dict[str, Any]:
        return {KEY: vars(self)}

    async def write(self, sessions: Sessions, session_id: str) -> None:
        await sessions.journal.annotate(sessions.tenant, session_id, self.as_metadata())


async def renew(sessions: Sessions, run: StoredRun) -> None:
    """Before a person resumes a run here. It is written first, since the attempt may die at once."""
    if await Claim.read(sessions, run.session_id, run.run_id):
        await Claim.on_next_attempt(run).write(sessions, run.session_id)


async def give_up(sessions: Sessions, session_id: str) -> None:
    with suppress(SeamlineError):  # the session may have yet to be stored
        await sessions.journal.annotate(sessions.tenant, session_id, {KEY: None})


def began_in_this_folder(run: StoredRun) -> bool:
    """Whether relative paths mean here what they meant to the run. Format 1 did not record its folder."""
    try:
        return os.path.samefile(run.started.cwd or ".", ".")
    except OSError:
        return False


def _resumptions(run: StoredRun) -> int:
    return sum(isinstance(entry, RunResumed) for entry in run.entries)
