"""Stored conversations."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic_core import to_jsonable_python

from seamline.entries import RunStarted
from seamline.journal import RunInfo, SessionInfo
from seamline_sessions import NotFound
from seamline_web import _bodies as bodies
from seamline_web import _shapes as shapes
from seamline_web._context import Context, Id, RequestContext
from seamline_web._messages import message_json
from seamline_web._refusals import Refusal, log
from seamline_web._routes.visits import OpenVisits

router = APIRouter(tags=["sessions"])
Json = dict[str, Any]
Limit = Annotated[int, Query(ge=1, le=1_000)]
Position = Query(ge=0, le=10**9)
_FILES = {"markdown": ("text/markdown", "md"), "json": ("application/json", "json"), "text": ("text/plain", "txt")}


@router.get("/sessions", response_model=shapes.Sessions)
async def list_sessions(context: Context, limit: Limit = 100, offset: Annotated[int, Position] = 0) -> Json:
    """The last written first. Agents that share a journal share their sessions."""
    found = (await context.sessions.list(limit=offset + limit + 1))[offset:]
    return {"sessions": [await _row(context, info) for info in found[:limit]], "more": len(found) > limit}


@router.get("/search", response_model=shapes.Hits)
async def search_sessions(
    context: Context, q: Annotated[str, Query(min_length=1, max_length=1_000)], limit: Limit = 50
) -> Json:
    """Messages and titles that hold the phrase `q`, in any case, session by session. Each gets its share of `limit`."""
    hits = await context.sessions.search(q, limit=limit)
    titles = {id: (await context.sessions.session(id)).metadata["title"] for id in {hit.session_id for hit in hits}}
    return {
        "hits": [
            {**vars(hit), "title": titles[hit.session_id], "index": hit.message - 1 if hit.message else None}
            for hit in hits
        ]
    }


@router.get("/sessions/{session_id}", response_model=shapes.SessionDetail)
async def get_session(context: Context, session_id: Id) -> Json:
    """The session with its last run and pending questions, and the fields that plugins add."""
    info = await context.session(session_id)
    entries = await context.journal.read(context.tenant, session_id)
    last = await _last_run(context, session_id)
    started = next((entry for entry in reversed(entries) if isinstance(entry, RunStarted)), None)
    return {
        **await _plugins_fields(context, session_id),
        **await _row(context, info),
        "messages": len(await context.sessions.messages(session_id)),
        "run": await context.result(last.run_id) if last else None,
        "act": started.title if started and "function" in started.needs else None,
        "usage": shapes.usage_json(await context.sessions.usage(session_id)),
    }


@router.get("/sessions/{session_id}/messages", response_model=shapes.Messages)
async def list_messages(
    context: Context,
    session_id: Id,
    limit: Limit = 100,
    before: Annotated[int | None, Position] = None,
    start: Annotated[int | None, Position] = None,
) -> Json:
    """A page of messages, oldest first: the last ones, those just `before` an index, or those from `start` on."""
    if before is not None and start is not None:
        raise Refusal(400, "Give before or start, not both.")
    await context.session(session_id)
    lines = [line for line in await context.sessions.transcript(session_id) if not line.aside]
    page = lines[:before][-limit:] if start is None else lines[start:][:limit]
    extensions = context.served_in(session_id).extensions
    return {"messages": [message_json(line, extensions) for line in page], "total": len(lines)}


@router.patch("/sessions/{session_id}", response_model=shapes.Session)
async def rename_session(context: Context, session_id: Id, body: bodies.Rename) -> Json:
    """Give the session a title. Its id stays."""
    await context.session(session_id)
    return await _row(context, await context.sessions.rename(session_id, body.title))


@router.delete(
    "/sessions/{session_id}",
    status_code=204,
    responses={200: {"model": shapes.Deleted, "description": "With `report`."}},
)
async def delete_session(context: Context, visits: OpenVisits, session_id: Id, report: bool = False) -> Response:
    """Erase the session with its runs and children, here and in each plugin. 409 while it runs.

    Its forks stay, and with `report` the answer names them. After a 503 the session is still there, so repeat it.
    """
    await context.session(session_id)
    deleted = await context.sessions_in(session_id).delete(session_id)
    context.forget(session_id)
    visits.note_deletion(context.tenant, session_id)
    if not report:
        return Response(status_code=204)
    forks = [await _row(context, await context.sessions.session(fork)) for fork in deleted.forks]
    return JSONResponse({"forks": forks})


@router.post("/sessions/{session_id}/fork", status_code=201, response_model=shapes.Session)
async def fork_session(context: Context, session_id: Id, body: bodies.Fork | None = None) -> Json:
    """A new session that begins as this one, or as its first `keep` messages."""
    await context.session(session_id)
    body = body or bodies.Fork()
    return await _row(context, await context.sessions_in(session_id).fork(session_id, keep=body.keep, title=body.title))


@router.get(
    "/sessions/{session_id}/export",
    response_class=Response,
    responses={200: {"description": "The file.", "content": {kind: {} for kind, _ in _FILES.values()}}},
)
async def export_session(
    context: Context, session_id: Id, format: Literal["markdown", "json", "text"] = "markdown"
) -> Response:
    """The whole conversation as a file."""
    await context.session(session_id)
    (kind, suffix), text = _FILES[format], await context.sessions.export(session_id, format)
    return Response(text, headers={"content-disposition": f'attachment; filename="session.{suffix}"'}, media_type=kind)


async def _plugins_fields(context: RequestContext, session_id: str) -> Json:
    fields: Json = {}
    served = context.served_in(session_id)
    values = {"agent": served.agent, "sessions": context.sessions, "session_id": session_id}
    for hook in served.hooks("web_session"):
        try:
            given = await hook.call(values, Mapping)
            fields = to_jsonable_python(given or {}) | fields
        except Exception as error:
            log.warning("'%s' failed in web_session: %s", hook.plugin, error)
    return fields


async def _last_run(context: RequestContext, session_id: str) -> RunInfo | None:
    latest = await context.journal.runs(context.tenant, session_id=session_id, limit=1)
    if latest and latest[0].status == "running":
        with suppress(NotFound):
            return await context.sessions.run(latest[0].run_id)  # which may find it interrupted
    return latest[0] if latest else None


async def _row(context: RequestContext, info: SessionInfo) -> Json:
    last = await _last_run(context, info.session_id)
    return {
        "session_id": info.session_id,
        "title": info.metadata["title"],
        "created": info.created,
        "updated": info.updated,
        "user": info.user,
        "forked_from": info.metadata.get("forked_from"),
        "left_behind": info.metadata.get("left_behind", []),
        "status": last and last.status,
        "agent": last and last.agent,
    }
