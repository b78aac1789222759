"""What waits for a person, and what runs did."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter

from seamline_sessions import NotFound
from seamline_web import _shapes as shapes
from seamline_web._context import Context, Id

router = APIRouter(tags=["runs"])
Json = dict[str, Any]
MAX_WAITING = 200  # of each status and journal


@router.get("/inbox", response_model=shapes.Inbox)
async def inbox(context: Context) -> Json:
    """The runs of all the agents that wait for an answer or to be resumed, the longest waiting first."""
    found: dict[tuple[str, float], Json] = {}  # agents may share a journal
    more = False
    for each in context.of_all_agents():
        for status in ("paused", "running", "interrupted"):
            rows = await each.sessions.runs(status=status, limit=None)  # the last started first
            more = more or (len(rows) > MAX_WAITING and status != "running")
            for row in rows[-MAX_WAITING:]:
                if (row.run_id, row.started) in found:
                    continue
                with suppress(NotFound):  # it was deleted just now
                    questions = (await each.result(row.run_id))["questions"]
                    if questions or status != "running":
                        served_by = (await each.root(row.run_id))[0].agent.name
                        found[row.run_id, row.started] = {**vars(row), "questions": questions, "served_by": served_by}
    return {"runs": sorted(found.values(), key=lambda run: run["updated"]), "more": more}


@router.get("/runs/{run_id}/timeline", response_model=shapes.Timeline)
async def timeline(context: Context, run_id: Id) -> Json:
    """What happened in the run and its descendants, in order of time."""
    await context.run(run_id)
    return {"moments": [vars(moment) for moment in await context.sessions.timeline(run_id)]}
