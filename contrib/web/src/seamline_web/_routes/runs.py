"""Starting, following and controlling runs."""

import os
from contextlib import suppress
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Header, Query, Response

from seamline import Answer, ConfigError, PolicyChanged, RunResult, SessionBusy
from seamline.cli import result_json
from seamline.journal import RunInfo, answer_run
from seamline_sessions import CannotResume, Conversation, NotFound, RunRow, StoredRun
from seamline_web import _bodies as bodies
from seamline_web import _claims as claims
from seamline_web import _shapes as shapes
from seamline_web._attempt import Attempt
from seamline_web._context import Context, Id, RequestContext
from seamline_web._following import EventStream, check_room, follow, from_feed, watch
from seamline_web._recovery import RESUMER
from seamline_web._refusals import Refusal

router = APIRouter(tags=["runs"])
Json = dict[str, Any]
EXECUTOR_SECONDS = 2  # how long a request that does not wait listens for an executor's refusal
_GOES_ON: Json = {
    "response_model": shapes.Result,
    "responses": {202: {"model": shapes.Result, "description": "The run goes on. Follow its events."}},
}
_STREAMS: Json = {
    "response_class": Response,
    "responses": {200: {"description": "Server-sent events.", "content": {"text/event-stream": {}}}},
}


@router.post("/chat", **_GOES_ON)
async def chat(context: Context, body: bodies.Chat, response: Response) -> Json:
    """Send a message, and get what `kernel run --json` prints. A run that failed is a 200 with that `status`."""
    return await _outcome(context, await _start(context, body), body.wait, response)


@router.post("/chat/stream", **_STREAMS)
async def chat_stream(context: Context, body: bodies.Chat) -> Response:
    """Send a message, and get the run's events. The first, `started`, has the id with which to rejoin."""
    check_room(context.service)
    run = await _start(context, body)
    return EventStream(from_feed(context, run) if isinstance(run, Attempt) else follow(context, run), context.service)


@router.get("/runs", response_model=shapes.Runs)
async def list_runs(
    context: Context,
    status: shapes.Status | None = None,
    session_id: Annotated[str | None, Query(min_length=1, max_length=200)] = None,
    limit: Annotated[int, Query(ge=1, le=1_000)] = 100,
) -> Json:
    """The last started first. With `status=paused`, all that wait for an answer."""
    if session_id:
        await context.session(session_id)
    return {
        "runs": [vars(info) for info in await context.sessions.runs(status=status, session=session_id, limit=limit)]
    }


@router.get("/runs/{run_id}", response_model=shapes.Result)
async def get_run(context: Context, run_id: Id) -> Json:
    """The run as it stands, with the questions that still need an answer."""
    await context.run(run_id)
    return await context.result(run_id)


@router.get("/runs/{run_id}/events", **_STREAMS)
async def follow_run(context: Context, run_id: Id, last_event_id: Annotated[str, Header()] = "") -> Response:
    """The run's events from its beginning, or after `Last-Event-ID`, up to `finished`.

    Each has an id, a type and JSON data: started, text, reasoning, discard, message, tool_started, tool_progress,
    tool_finished, question, answered, usage, notice, refused, child_finished, reset and finished. After `reset`, drop
    any unfinished text: the run's messages are sent again. A child's id gives its root's events.
    """
    context, info = await context.root(run_id)
    check_room(context.service)
    return EventStream(follow(context, info, last_event_id), context.service)


@router.get("/runs/{run_id}/timeline", response_model=shapes.Timeline)
async def timeline(context: Context, run_id: Id) -> Json:
    """What happened in the run and its descendants, in order of time."""
    await context.run(run_id)
    return {"moments": [vars(moment) for moment in await context.sessions.timeline(run_id)]}


@router.post("/runs/{run_id}/approve", **_GOES_ON)
async def approve(context: Context, run_id: Id, response: Response, body: bodies.Approve | None = None) -> Json:
    """Approve, and go on with the run. Repeating an answer is harmless, and contradicting one is a 409."""
    body = body or bodies.Approve()
    return await _give(context, run_id, Answer(True, always=body.always), body, response)


@router.post("/runs/{run_id}/deny", **_GOES_ON)
async def deny(context: Context, run_id: Id, response: Response, body: bodies.Deny | None = None) -> Json:
    """Refuse a question of either kind, and go on with the run."""
    body = body or bodies.Deny()
    return await _give(context, run_id, Answer(False, body.reason), body, response)


@router.post("/runs/{run_id}/answer", **_GOES_ON)
async def answer(context: Context, run_id: Id, response: Response, body: bodies.Reply) -> Json:
    """Give the text that a question asks for, and go on with the run."""
    return await _give(context, run_id, Answer(body.text), body, response)


@router.post("/runs/{run_id}/resume", **_GOES_ON)
async def resume(context: Context, run_id: Id, response: Response, body: bodies.Resume | None = None) -> Json:
    """Go on with a run that stopped, failed or was interrupted."""
    body = body or bodies.Resume()
    context, info = await context.root(run_id)
    return await _outcome(context, await _go_on(context, info, {}, body, body.max_turns), body.wait, response)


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
    """End a run for good, or a job alone. In another process, it stays `running` until that one has noticed."""
    context, root = await context.root(run_id)
    attempt = context.service.runner.live(context.key(run_id))
    if attempt and attempt.conversation.interrupt():
        await attempt.done.wait()
    served = context.served_in(root.session_id)
    conversation = Conversation(served.agent, root.session_id, tenant=context.tenant, options=served.options)
    try:
        await conversation.cancel(run_id, alone=True)
    except ConfigError as error:
        raise _as_conflict(error) from None
    return await context.result(run_id)


async def _start(context: RequestContext, body: bodies.Chat) -> Attempt | RunInfo:
    """The attempt or, for a repeated request, the run that is going on already."""
    prompt = body.prompt()
    run_id = body.run_id or os.urandom(8).hex()
    options: Json = {"run_id": run_id, "on_paused": body.on_paused, "max_turns": body.max_turns}
    stored = await _stored(context, body.run_id)
    if stored is None:
        options["metadata"] = claims.Claim(run_id).as_metadata()
    elif stored.state.run.status not in ("completed", "cancelled"):  # so repeating the request resumes it
        if stored.started.executor:
            raise Refusal(409, f"Run {run_id} was queued for a worker. Follow its events, or choose another run id.")
        if (await context.run(run_id)).status != "running":
            _require_this_folder(stored)
            await claims.renew(context.sessions, stored)
    attempt = context.attempt(run_id, body.session_id or "", stored)
    context.service.runner.start(attempt, lambda conversation: conversation.send(prompt, **options))
    await attempt.decided.wait()
    if attempt.refusal is None:
        return attempt
    known = await context.journal.find_run(context.tenant, run_id) if run_id.isprintable() else None
    if known is None or body.run_id is None:
        raise attempt.refusal
    if isinstance(attempt.refusal, SessionBusy):
        return known
    raise _as_conflict(attempt.refusal)


async def _stored(context: RequestContext, run_id: str | None) -> StoredRun | None:
    if run_id and run_id.isprintable():
        with suppress(NotFound):
            return await context.sessions.read(run_id)
    return None


def _require_this_folder(run: StoredRun) -> None:
    if not claims.began_in_this_folder(run):
        remedy = "Start the server there."
        raise Refusal(409, f"Run {run.run_id} began in the folder {run.started.cwd}, and this is another. {remedy}")


async def _give(context: RequestContext, run_id: str, answer: Answer, body: bodies.Verdict, response: Response) -> Json:
    context, info = await context.root(run_id)
    text = isinstance(answer.value, str)
    question = await context.sessions.question(run_id, body.question_id, kind="input" if text else "approval")
    if answer and text != (question.kind == "input"):
        wanted = "approve" if text else "answer"
        raise Refusal(400, f"Question {question.id} is of the kind '{question.kind}'. Use /{wanted} or /deny.")
    return await _outcome(context, await _go_on(context, info, {question.id: answer}, body), body.wait, response)


async def _go_on(
    context: RequestContext, info: RunRow, answers: dict[str, Answer], body: bodies.GoOn, max_turns: int | None = None
) -> Attempt | RunInfo:
    """The attempt or, if something else executes the run, its row."""
    context.service.runner.check_room()
    stored = await context.sessions.read(info.run_id)
    is_held = info.status == "running"  # by a live process, or else by an executor
    if not is_held:
        await claims.renew(context.sessions, stored)
    attempt = context.attempt(info.run_id, info.session_id, stored)
    options: Json = {"allow_changed": body.allow_changed, "max_turns": max_turns}
    context.service.runner.start(attempt, lambda conversation: conversation.resume(info.run_id, answers, **options))
    # A run that is handed to its executor never starts here, so its attempt is decided only by its end.
    patience = EXECUTOR_SECONDS if stored.started.executor and not body.wait else None
    with anyio.move_on_after(patience):
        await attempt.decided.wait()
    if not attempt.decided.is_set():
        return info
    if attempt.refusal is None:
        return attempt
    if answers and isinstance(attempt.refusal, CannotResume) and is_held and not stored.started.executor:
        # Such as a chat in another folder, with the question on its screen. It needs nothing but the answer.
        await answer_run(context.journal, info.run_id, answers, tenant=context.tenant, by=context.caller.user)
        return info
    if isinstance(attempt.refusal, SessionBusy):
        if answers:  # they are stored for whoever holds the session
            return info
        for other in context.service.runner.attempts():
            if other.key == attempt.key and other.caller.user == RESUMER:  # the server has just resumed it unasked
                await other.decided.wait()
                return info
    raise _as_conflict(attempt.refusal)


def _as_conflict(error: BaseException) -> BaseException:
    plain = isinstance(error, ConfigError) and not isinstance(error, PolicyChanged)
    return Refusal(409, str(error)) if plain else error


async def _outcome(context: RequestContext, run: Attempt | RunInfo, wait: bool, response: Response) -> Json:
    if isinstance(run, Attempt) and (wait or not run.started):
        await run.done.wait()
        return run.result or await context.result(run.run_id)
    if not wait:
        response.status_code = 202
        return result_json(RunResult("running", run.run_id, run.session_id))
    attempt = context.service.runner.live(context.key(run.run_id))
    if attempt:
        await attempt.done.wait()
    async for is_over in watch(context, run.run_id):
        if is_over:
            break
    return await context.result(run.run_id)
