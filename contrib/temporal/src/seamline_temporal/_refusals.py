"""Why a worker would not take a run. It is text, so it travels in the session's metadata and not through Temporal."""

from __future__ import annotations

from seamline.journal import Journal, RunInfo

KEY = "temporal.refused"


async def note_refusal(journal: Journal, tenant: str, run: RunInfo, text: str | None) -> None:
    await journal.annotate(tenant, run.session_id, {KEY: text and {"run_id": run.run_id, "text": text}})


async def refusal(journal: Journal, tenant: str, run: RunInfo) -> str | None:
    for session in await journal.sessions(tenant, prefix=run.session_id):
        noted = session.metadata.get(KEY)
        if session.session_id == run.session_id and isinstance(noted, dict) and noted.get("run_id") == run.run_id:
            return str(noted.get("text"))
    return None
