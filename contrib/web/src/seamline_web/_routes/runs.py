"""Starting, following and controlling runs."""

import math
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Response

from seamline import Answer, ConfigError, RunResult
from seamline.journal import RunInfo
from seamline_sessions import Conversation
from seamline_web import _bodies as bodies
from seamline_web import _shapes as shapes
from seamline_web._attempt import Attempt
from seamline_web._context import Context, Id, RequestContext
from seamline_web._following import EventStream, check_room, follow, from_feed, watch
from seamline_web._refusals import Refusal
from seamline_web._starting import Waiting, as_conflict, go_on, kind_for, start

router = APIRouter(tags=["runs"])
Json = dict[str, Any]
_ROUTES = {"approval": "approve", "input": "answer", "result": "result"}  # by the kind of question
_GOES_ON: Json = {
    "response_model": shapes.Result,
    "responses": {
        202: {
            "model": shapes.Result,
            "description": "The run continues. If it is `paused`, the answer is stored, and its owner must resume it.",
        }
    },
}
_STREAMS: Json = {
    "response_class": Response,
    "responses": {200: {"description": "Server-sent events.", "content": {"text/event-stream": {}}}},
}


@router.post("/chat", **_GOES_ON)
async def chat(context: Context, body: bodies.Chat, response: Response) -> Json:
    """Send a message, and get what `kernel run --json` prints. A run that failed is a 200 with that `status`."""
    context = await context.with_agent_of(body.session_id)
    return await _outcome(context, await _start(context, body), body.wait, response)


@router.post("/chat/stream", **_STREAMS)
async def chat_stream(context: Context, body: bodies.Chat) -> Response:
    """Send a message, and get the run's events. The first, `started`, has the id with which to rejoin."""
    check_room(context.service)
    context = await context.with_agent_of(body.session_id)
    run = await _start(context, body)
    return EventStream(from_feed(context, run) if isinstance(run, Attempt) else follow(context, run), context.service)


@router.get("/runs", response_model=shapes.Runs)
async def list_runs(
    context: Context,
    status: shapes.Status | None = None,
    session_id: Annotated[str | None, Query(min_length=1, max_length=200)] = None,
    of_agent: Annotated[str | None, Query(max_length=200, description="The name of the agent that ran.")] = None,
    since: Annotated[float, Query(description="Started then or later, in seconds since the epoch.")] = 0,
    until: Annotated[float | None, Query(description="Started before then.")] = None,
    usage: Annotated[
        bool, Query(description="Add each run's, with its children's. This reads their sessions.")
    ] = False,
    limit: Annotated[int, Query(ge=1, le=1_000)] = 100,
) -> Json:
    """The last started first. With `status=paused`, all that wait for an answer."""
    if session_id:
        await context.session(session_id)
    is_filtered = of_agent or since or until
    rows = await context.sessions.runs(status=status, session=session_id, limit=None if is_filtered else limit)
    chosen = [row for row in rows if of_agent in (None, row.agent) and since <= row.started < (until or math.inf)]
    return {"runs": [vars(row) | (await _usage(context, row) if usage else {}) for row in chosen[:limit]]}


@router.get("/runs/{run_id}", response_model=shapes.Result)
async def get_run(context: Context, run_id: Id) -> Json:
    """The run as it stands, with the questions that still need an answer."""
    await context.run(run_id)
    return await context.result(run_id)


@router.get("/runs/{run_id}/events", **_STREAMS)
async def follow_run(context: Context, run_id: Id, last_event_id: Annotated[str, Header()] = "") -> Response:
    """The run's events from its beginning, or after `Last-Event-ID`, up to `finished`.

    Each has an id, a type and JSON data: started, text, reasoning, arguments, partial_output, discard, message,
    tool_started, tool_progress, tool_finished, question, answered, usage, notice, refused, child_finished, reset and
    finished. After `reset`, drop any unfinished text: the run's messages are sent again. A child's id gives its root's
    events.
    """
    context, info = await context.root(run_id)
    check_room(context.service)
    return EventStream(follow(context, info, last_event_id), context.service)


@router.post("/runs/{run_id}/approve", **_GOES_ON)
async def approve(context: Context, run_id: Id, response: Response, body: bodies.Approve | None = None) -> Json:
    """Approve, and resume the run. Repeating an answer is harmless, and contradicting one is a 409."""
    body = body or bodies.Approve()
    return await _give(context, run_id, Answer(True, always=body.always, arguments=body.arguments), body, response)


@router.post("/runs/{run_id}/deny", **_GOES_ON)
async def deny(context: Context, run_id: Id, response: Response, body: bodies.Deny | None = None) -> Json:
    """Refuse a question of any kind, and resume the run."""
    body = body or bodies.Deny()
    return await _give(context, run_id, Answer(False, body.reason), body, response)


@router.post("/runs/{run_id}/answer", **_GOES_ON)
async def answer(context: Context, run_id: Id, response: Response, body: bodies.Reply) -> Json:
    """Give the text that a question asks for, and resume the run."""
    return await _give(context, run_id, Answer(body.text), body, response)


@router.post("/runs/{run_id}/result", **_GOES_ON)
async def give_result(context: Context, run_id: Id, response: Response, body: bodies.ExternalResult) -> Json:
    """Give the result of an external tool's call, as a webhook would, and resume the run."""
    return await _give(context, run_id, Answer(result=body.result), body, response)


@router.post("/runs/{run_id}/resume", **_GOES_ON)
async def resume(context: Context, run_id: Id, response: Response, body: bodies.Resume | None = None) -> Json:
    """Resume a run that stopped, failed or was interrupted."""
    body = body or bodies.Resume()
    context, info = await context.root(run_id)
    run = await go_on(context, info, [], allow_changed=body.allow_changed, wait=body.wait, max_turns=body.max_turns)
    return await _outcome(context, run, body.wait, response)


@router.post("/runs/{run_id}/steer", status_code=202)
async def steer(context: Context, run_id: Id, body: bodies.Steer) -> shapes.Steered:
    """Give the model a message at its next turn. 409 if the run is over."""
    context, info = await context.root(run_id)
    message = body.prompt()
    try:  # through the journal even for a run of this process, so that a kill cannot lose it
        await context.sessions.steer(info.run_id, message, follow_up=body.follow_up)
    except ConfigError as error:
        raise Refusal(409, str(error)) from None
    return shapes.Steered(run_id=info.run_id, session_id=info.session_id)


@router.post("/runs/{run_id}/cancel", response_model=shapes.Result)
async def cancel(context: Context, run_id: Id) -> Json:
    """Cancel a run, or a single job. In another process, it stays `running` until that one has noticed."""
    context, root = await context.root(run_id)
    attempt = context.service.runner.live(context.key(run_id))
    if attempt and attempt.conversation.interrupt():
        await attempt.done.wait()
    served = context.served_in(root.session_id)
    conversation = Conversation(served.agent, root.session_id, tenant=context.tenant, options=served.options)
    try:
        await conversation.cancel(run_id, alone=True)
    except ConfigError as error:
        raise as_conflict(error) from None
    return await context.result(run_id)


async def _usage(context: RequestContext, row: RunInfo) -> Json:
    for run in (await context.stored(row.session_id)).own_runs:
        if run.run_id == row.run_id:
            return {"usage": shapes.usage_json(run.usage)}
    return {}


async def _start(context: RequestContext, body: bodies.Chat) -> Attempt | RunInfo:
    options = await context.run_options(body.session_id or "", body.model, body.settings)
    options |= {"on_paused": body.on_paused, "max_turns": body.max_turns}
    return await start(context, body.prompt(), body.session_id, body.run_id, options)


async def _give(context: RequestContext, run_id: str, answer: Answer, body: bodies.Verdict, response: Response) -> Json:
    context, info = await context.root(run_id)
    kind = kind_for(answer)
    question = await context.sessions.question(run_id, body.question_id, kind=kind)
    if answer and kind != question.kind:
        wanted = _ROUTES[question.kind]
        raise Refusal(400, f"Question {question.id} is of the kind '{question.kind}'. Use /{wanted} or /deny.")
    run = await go_on(context, info, [(question, answer)], allow_changed=body.allow_changed, wait=body.wait)
    return await _outcome(context, run, body.wait, response)


async def _outcome(context: RequestContext, run: Attempt | RunInfo | Waiting, wait: bool, response: Response) -> Json:
    if isinstance(run, Waiting):
        response.status_code = 202
        return await context.result(run.run_id)
    if isinstance(run, Attempt) and (wait or not run.started):
        await run.done.wait()
        return context.visible_result(run.result) if run.result else await context.result(run.run_id)
    if not wait:
        response.status_code = 202
        return shapes.result_json(RunResult("running", run.run_id, run.session_id))
    attempt = context.service.runner.live(context.key(run.run_id))
    if attempt:
        await attempt.done.wait()
    async for is_over in watch(context, run.run_id):
        if is_over:
            break
    return await context.result(run.run_id)
