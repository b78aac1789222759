"""Stored conversations."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic_core import to_jsonable_python

from seamline import Agent, RunResult, Usage
from seamline.journal import SessionInfo
from seamline_web import _bodies as bodies
from seamline_web import _shapes as shapes
from seamline_web._context import Context, Id, RequestContext
from seamline_web._messages import message_json, messages_json, part_json
from seamline_web._refusals import Refusal, log
from seamline_web._routes.visits import OpenVisits
from seamline_web._saying import say, waiting_messages
from seamline_web._seams import Web
from seamline_web._visit import Visit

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
    """Messages and titles with all the words of `q`, in any order, session by session. They share `limit`."""
    hits = await context.sessions.search(q, limit=limit)
    titles = {id: (await context.sessions.session(id)).metadata["title"] for id in {hit.session_id for hit in hits}}
    return {
        "hits": [
            {**vars(hit), "title": titles[hit.session_id], "index": hit.message - 1 if hit.message else None}
            for hit in hits
        ],
        "more": len(titles) == limit,
    }


@router.get("/sessions/{session_id}", response_model=shapes.SessionDetail)
async def get_session(context: Context, session_id: Id, brief: bool = False) -> Json:
    """The session with its last run and pending questions, and the fields that plugins add.

    `brief` leaves out those fields, and all but the status and usage of a run that is running, completed or
    cancelled. That spares reading a long session again.
    """
    info = await context.session(session_id)
    last = await context.last_run(session_id)  # first, so that no message of a run that is over is missing
    stored = await context.stored(session_id)
    started, lines = stored.runs[-1].started, stored.lines()
    run = None
    if last and brief and last.status in ("running", "completed", "cancelled"):
        run = shapes.result_json(RunResult(last.status, last.run_id, session_id, usage=stored.runs[-1].usage))
    elif last:
        run = await context.result(last.run_id)
    waiting = await waiting_messages(context, session_id)
    return {
        **({} if brief else await _plugins_fields(context, session_id)),
        **await _row(context, info),
        "messages": lines[-1].number if lines else 0,
        "run": run,
        "waiting": [{"id": id, "parts": list(map(part_json, message.parts))} for id, message in waiting.items()],
        "served_by": (await context.with_agent_of(session_id)).agent.name,
        "act": started.title if "function" in started.needs else None,
        "usage": shapes.usage_json(sum((each.usage for each in stored.own_runs), Usage())),
    }


@router.post("/sessions/{session_id}/messages", status_code=202)
async def send_message(context: Context, session_id: Id, body: bodies.SessionMessage) -> shapes.Steered:
    """Send a message as the page does. It steers a run that is going on, declines open questions, or starts a run."""
    is_known = session_id.isprintable() and await context.journal.find_session(context.tenant, session_id)
    if is_known or not body.is_first:
        await context.session(session_id)
    context = await context.with_agent_of(session_id)
    options = await context.run_options(session_id, None, {})
    run_id = await say(context, session_id, body.id, body.prompt(), options)
    return shapes.Steered(run_id=run_id, session_id=session_id)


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
    lines = (await context.stored(session_id)).lines()
    total = lines[-1].number if lines else 0
    page = range(total)[:before][-limit:] if start is None else range(total)[start:][:limit]
    first, end = (bisect_left(lines, index + 1, key=lambda line: line.number) for index in (page.start, page.stop))
    return {"messages": messages_json(lines[first:end], context.served_in(session_id).extensions), "total": total}


@router.get("/sessions/{session_id}/asides", response_model=shapes.Messages)
async def list_asides(
    context: Context,
    session_id: Id,
    run_id: Annotated[str, Query(max_length=200)],
    call_id: Annotated[str | None, Query(max_length=1_000)] = None,
    limit: Limit = 200,
) -> Json:
    """The last messages of a sub-agent, a member or a node or, with `call_id`, the calls that one call made."""
    await context.session(session_id)
    lines = (await context.stored(session_id)).lines()
    found = [line for line in lines if line.aside and line.run_id == run_id and call_id in (None, line.call_id)]
    extensions = context.served_in(session_id).extensions
    return {"messages": [message_json(line, extensions) for line in found[-limit:]], "total": len(found)}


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
    body = body or bodies.Fork()
    return await _row(context, await context.fork(session_id, body.keep, body.title))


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
    """After a handoff, the holder's fields replace the first agent's of the same name."""
    served = context.served_in(session_id)
    fields = await _fields_of(context, served.agent, served.host, session_id)
    if served.hooks("chat_holder"):
        visit = Visit(context, session_id)
        await visit.collect()
        for holder, its_session_id in await visit.extensions.holders(visit):
            host = holder if "web_session" in holder.wiring.seams else holder.with_plugins(Web())
            fields |= await _fields_of(context, holder, host, its_session_id)
    return fields


async def _fields_of(context: RequestContext, agent: Agent[Any], host: Agent[Any], session_id: str) -> Json:
    fields: Json = {}
    values = {"agent": agent, "sessions": context.sessions, "session_id": session_id}
    for hook in host.wiring.hooks("web_session"):
        try:
            given = await hook.call(values, Mapping)
            fields = to_jsonable_python(given or {}) | fields
        except Exception as error:
            log.warning("'%s' failed in web_session: %s", hook.plugin, error)
    return fields


async def _row(context: RequestContext, info: SessionInfo) -> Json:
    last = await context.last_run(info.session_id)
    return {
        "session_id": info.session_id,
        "title": info.metadata["title"],
        "created": info.created,
        "updated": info.updated,
        "user": info.user,
        "forked_from": info.metadata.get("forked_from"),
        "root": info.root,
        "left_behind": info.metadata.get("left_behind", []),
        "status": last and last.status,
        "agent": last.agent if last else await context.agent_of(info),
    }
