"""Stored conversations."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic_core import to_jsonable_python

from seamline import Usage
from seamline.cli import result_json
from seamline.journal import SessionInfo, SessionState, fold
from seamline_subagents import Job
from seamline_todo import Plan
from seamline_web import _bodies as bodies
from seamline_web import _shapes as shapes
from seamline_web._desk import AtDesk, Desk, Id
from seamline_web._refusals import Refusal

router = APIRouter(tags=["sessions"])
Json = dict[str, Any]
Limit = Annotated[int, Query(ge=1, le=1_000)]
Position = Query(ge=0, le=10**9)
_FILES = {"markdown": ("text/markdown", "md"), "json": ("application/json", "json"), "text": ("text/plain", "txt")}


@router.get("/sessions", response_model=shapes.Sessions)
async def list_sessions(desk: AtDesk, limit: Limit = 100, offset: Annotated[int, Position] = 0) -> Json:
    """The last written first. Agents that share a journal share their sessions."""
    found = (await desk.sessions.list(limit=offset + limit + 1))[offset:]
    return {"sessions": [await _row(desk, info) for info in found[:limit]], "more": len(found) > limit}


@router.get("/search", response_model=shapes.Hits)
async def search_sessions(
    desk: AtDesk, q: Annotated[str, Query(min_length=1, max_length=1_000)], limit: Limit = 50
) -> Json:
    """Messages and titles that hold the phrase `q`, in any case."""
    hits = await desk.sessions.search(q, limit=limit)
    titles = {id: (await desk.sessions.session(id)).metadata["title"] for id in {hit.session_id for hit in hits}}
    return {
        "hits": [
            {**vars(hit), "title": titles[hit.session_id], "index": hit.message - 1 if hit.message else None}
            for hit in hits
        ]
    }


@router.get("/sessions/{session_id}", response_model=shapes.SessionDetail)
async def get_session(desk: AtDesk, session_id: Id) -> Json:
    """The session with its last run and pending questions, its todo list and its jobs."""
    await desk.session(session_id)
    entries = await desk.journal.read(desk.tenant, session_id)
    state, plan = fold(entries), Plan.of(entries)
    return {
        **await _row(desk, await desk.sessions.session(session_id)),
        "messages": len(state.messages),
        "run": result_json(await desk.sessions.inspect(state.run.started.run_id)) if state.runs else None,
        "usage": vars(await _spent(desk, state)),
        "todo": to_jsonable_python(plan.items),
        "goal": to_jsonable_python(plan.goal),
        "jobs": [vars(job) for job in await Job.read(desk.journal, session_id, tenant=desk.tenant)],
    }


@router.get("/sessions/{session_id}/messages", response_model=shapes.Messages)
async def list_messages(
    desk: AtDesk,
    session_id: Id,
    limit: Limit = 100,
    before: Annotated[int | None, Position] = None,
    start: Annotated[int | None, Position] = None,
) -> Json:
    """A page of messages, oldest first: the last ones, those just `before` an index, or those from `start` on."""
    if before is not None and start is not None:
        raise Refusal(400, "Give before or start, not both.")
    await desk.session(session_id)
    messages = fold(await desk.journal.read(desk.tenant, session_id)).messages
    indexes = range(len(messages))
    page = indexes[:before][-limit:] if start is None else indexes[start:][:limit]
    return {"messages": [shapes.message_json(index, messages[index]) for index in page], "total": len(messages)}


@router.patch("/sessions/{session_id}", response_model=shapes.Session)
async def rename_session(desk: AtDesk, session_id: Id, body: bodies.Rename) -> Json:
    """Give the session a title. Its id stays."""
    await desk.session(session_id)
    return await _row(desk, await desk.sessions.rename(session_id, body.title))


@router.delete("/sessions/{session_id}", status_code=204)
async def delete_session(desk: AtDesk, session_id: Id) -> None:
    """Erase the session with its runs and children. Its forks stay. 409 while it runs."""
    await desk.session(session_id)
    await desk.sessions.delete(session_id)
    desk.service.runner.forget(desk.tenant, session_id)


@router.post("/sessions/{session_id}/fork", status_code=201, response_model=shapes.Session)
async def fork_session(desk: AtDesk, session_id: Id, body: bodies.Fork | None = None) -> Json:
    """A new session that begins as this one, or as its first `keep` messages."""
    await desk.session(session_id)
    body = body or bodies.Fork()
    return await _row(desk, await desk.sessions.fork(session_id, keep=body.keep, title=body.title))


@router.get(
    "/sessions/{session_id}/export",
    response_class=Response,
    responses={200: {"description": "The file.", "content": {kind: {} for kind, _ in _FILES.values()}}},
)
async def export_session(
    desk: AtDesk, session_id: Id, format: Literal["markdown", "json", "text"] = "markdown"
) -> Response:
    """The whole conversation as a file."""
    await desk.session(session_id)
    (kind, suffix), text = _FILES[format], await desk.sessions.export(session_id, format)
    return Response(text, headers={"content-disposition": f'attachment; filename="session.{suffix}"'}, media_type=kind)


async def _spent(desk: Desk, state: SessionState) -> Usage:
    runs = list(state.runs.values())
    for run in runs:
        runs += [fold(await desk.journal.read(desk.tenant, child)).run for child in run.children.values()]
    return sum((run.usage for run in runs), Usage())


async def _row(desk: Desk, info: SessionInfo) -> Json:
    last = next(iter(await desk.journal.runs(desk.tenant, session_id=info.session_id, limit=1)), None)
    return {
        "session_id": info.session_id,
        "title": info.metadata["title"],
        "created": info.created,
        "updated": info.updated,
        "forked_from": info.metadata.get("forked_from"),
        "status": last and last.status,
        "agent": last and last.agent,
    }
