"""Why a worker would not take a run. It is text, so it travels in the session's metadata and not through Temporal."""

from __future__ import annotations

from seamline.entries import RunEnded, RunResumed
from seamline.journal import Journal, RunInfo
from seamline_sessions import StoredRun

KEY = "temporal.refused"
MOST_CRASHES = 10  # in a row; a run may be what kills its workers, and all their other runs go down with it


def why_unfit(run: StoredRun, *, is_asked: bool) -> str | None:
    """Why no worker should execute the run, with the remedy. `is_asked` says that a person has just resumed it."""
    crashes = 0
    for entry in run.entries:
        if isinstance(entry, RunResumed):
            crashes += 1
        elif isinstance(entry, RunEnded):
            crashes = 0
    if crashes >= MOST_CRASHES and not is_asked:
        return f"It was interrupted {crashes} times in a row. To try once more: kernel resume {run.run_id}"
    return None


async def note_refusal(journal: Journal, tenant: str, run: RunInfo, text: str | None) -> None:
    await journal.annotate(tenant, run.session_id, {KEY: text and {"run_id": run.run_id, "text": text}})


async def refusal(journal: Journal, tenant: str, run: RunInfo) -> str | None:
    session = await journal.find_session(tenant, run.session_id)
    noted = session.metadata.get(KEY) if session else None
    if isinstance(noted, dict) and noted.get("run_id") == run.run_id:
        return str(noted.get("text"))
    return None
