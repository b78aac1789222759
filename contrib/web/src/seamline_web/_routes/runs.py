"""Starting, following and controlling runs."""

from functools import partial
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Header, Query, Response

from seamline import Answer, ConfigError, PolicyChanged, RunResult, SessionBusy
from seamline.cli import result_json
from seamline.entries import Status
from seamline.journal import RunInfo, cancel_run, inspect_run
from seamline_web import _bodies as bodies
from seamline_web import _shapes as shapes
from seamline_web._attempt import Attempt
from seamline_web._desk import AtDesk, Desk, Id
from seamline_web._following import EventStream, check_room, follow, from_feed, watch
from seamline_web._refusals import Refusal

router = APIRouter(tags=["runs"])
Json = dict[str, Any]
HANDOVER_TRIES, HANDOVER_SECONDS = 100, 0.05
_GOES_ON: Json = {
    "response_model": shapes.Result,
    "responses": {202: {"model": shapes.Result, "description": "The run goes on. Follow its events."}},
}
_STREAMS: Json = {
    "response_class": Response,
    "responses": {200: {"description": "Server-sent events.", "content": {"text/event-stream": {}}}},
}


@router.post("/chat", **_GOES_ON)
async def chat(desk: AtDesk, body: bodies.Chat, response: Response) -> Json:
    """Send a message, and get what `kernel run --json` prints. A run that failed is a 200 with that `status`."""
    return await _outcome(desk, await _start(desk, body), body.wait, response)


@router.post("/chat/stream", **_STREAMS)
async def chat_stream(desk: AtDesk, body: bodies.Chat) -> Response:
    """Send a message, and get the run's events. The first, `started`, has the id with which to rejoin."""
    check_room(desk.service)
    run = await _start(desk, body)
    return EventStream(from_feed(desk, run) if isinstance(run, Attempt) else follow(desk, run), desk.service)


@router.get("/runs", response_model=shapes.Runs)
async def list_runs(
    desk: AtDesk,
    status: Status | None = None,
    session_id: Annotated[str | None, Query(min_length=1, max_length=200)] = None,
    limit: Annotated[int, Query(ge=1, le=1_000)] = 100,
) -> Json:
    """The last started first. With `status=paused`, all that wait for an answer."""
    if session_id:
        await desk.session(session_id)
    return {"runs": [vars(info) for info in await desk.sessions.runs(status=status, session=session_id, limit=limit)]}


@router.get("/runs/{run_id}", response_model=shapes.Result)
async def get_run(desk: AtDesk, run_id: Id) -> Json:
    """The run as it stands, with the questions that still need an answer."""
    await desk.run(run_id)
    return result_json(await desk.sessions.inspect(run_id))


@router.get("/runs/{run_id}/events", **_STREAMS)
async def follow_run(desk: AtDesk, run_id: Id, last_event_id: Annotated[str, Header()] = "") -> Response:
    """The run's events from its beginning, or after `Last-Event-ID`, up to `finished`.

    Each has an id, a type and JSON data: started, text, reasoning, discard, message, tool_started, tool_progress,
    tool_finished, question, answered, usage, notice, refused, child_finished, reset and finished. After `reset`, drop
    any unfinished text: the run's messages are sent again. A child's id gives its root's events.
    """
    desk, info = await desk.root(run_id)
    check_room(desk.service)
    return EventStream(follow(desk, info, last_event_id), desk.service)


@router.get("/runs/{run_id}/timeline", response_model=shapes.Timeline)
async def timeline(desk: AtDesk, run_id: Id) -> Json:
    """What happened in the run and its descendants, in order of time."""
    await desk.run(run_id)
    return {"moments": [vars(moment) for moment in await desk.sessions.timeline(run_id)]}


@router.post("/runs/{run_id}/approve", **_GOES_ON)
async def approve(desk: AtDesk, run_id: Id, response: Response, body: bodies.Approve | None = None) -> Json:
    """Approve, and go on with the run. Repeating an answer is harmless, and contradicting one is a 409."""
    body = body or bodies.Approve()
    return await _give(desk, run_id, Answer(True, always=body.always), body, response)


@router.post("/runs/{run_id}/deny", **_GOES_ON)
async def deny(desk: AtDesk, run_id: Id, response: Response, body: bodies.Deny | None = None) -> Json:
    """Refuse a question of either kind, and go on with the run."""
    body = body or bodies.Deny()
    return await _give(desk, run_id, Answer(False, body.reason), body, response)


@router.post("/runs/{run_id}/answer", **_GOES_ON)
async def answer(desk: AtDesk, run_id: Id, response: Response, body: bodies.Reply) -> Json:
    """Give the text that a question asks for, and go on with the run."""
    return await _give(desk, run_id, Answer(body.text), body, response)


@router.post("/runs/{run_id}/resume", **_GOES_ON)
async def resume(desk: AtDesk, run_id: Id, response: Response, body: bodies.Resume | None = None) -> Json:
    """Go on with a run that stopped, failed or was interrupted."""
    body = body or bodies.Resume()
    desk, info = await desk.root(run_id)
    return await _outcome(desk, await _go_on(desk, info, {}, body, body.max_turns), body.wait, response)


@router.post("/runs/{run_id}/steer", status_code=202)
async def steer(desk: AtDesk, run_id: Id, body: bodies.Steer) -> shapes.Steered:
    """Give the model a message at its next turn. 409 if the run is over."""
    desk, info = await desk.root(run_id)
    message = body.prompt()
    try:  # through the journal even for a run of this process, so that a kill cannot lose it
        await desk.sessions.steer(info.run_id, message, follow_up=body.follow_up)
    except ConfigError as error:
        raise Refusal(409, str(error)) from None
    return shapes.Steered(run_id=info.run_id, session_id=info.session_id)


@router.post("/runs/{run_id}/cancel", response_model=shapes.Result)
async def cancel(desk: AtDesk, run_id: Id) -> Json:
    """End a run for good, or a job alone. In another process, it stays `running` until that one has noticed."""
    desk, root = await desk.root(run_id)
    if (live := desk.service.runner.live(desk.key(run_id))) and live.stream:
        live.stream.cancel()
        await live.done.wait()
    if root.run_id != run_id:
        await cancel_run(desk.journal, run_id, tenant=desk.tenant)
    else:
        try:
            await desk.sessions.cancel(run_id)
        except ConfigError as error:
            raise Refusal(409, str(error)) from None
    return result_json(await desk.sessions.inspect(run_id))


def _options(desk: Desk) -> Json:
    return {"tenant": desk.tenant, "deps": desk.caller.deps, "by": desk.caller.user}


async def _start(desk: Desk, body: bodies.Chat) -> Attempt | RunInfo:
    """The attempt or, for a repeated request, the run that is going on already."""
    prompt, chosen = body.prompt(), body.model_dump(include={"session_id", "run_id", "on_paused", "max_turns"})
    attempt = await desk.begin(lambda: desk.agent.stream(prompt, **chosen, **_options(desk)))
    if (error := attempt.refusal) is None:
        return attempt
    if body.run_id and body.run_id.isprintable() and (known := await desk.journal.find_run(desk.tenant, body.run_id)):
        if isinstance(error, SessionBusy):
            return known
        raise _as_conflict(error)
    raise error


async def _give(desk: Desk, run_id: str, answer: Answer, body: bodies.Verdict, response: Response) -> Json:
    desk, info = await desk.root(run_id)
    text = isinstance(answer.value, str)
    question = await desk.sessions.question(run_id, body.question_id, kind="input" if text else "approval")
    if answer and text != (question.kind == "input"):
        wanted = "approve" if text else "answer"
        raise Refusal(400, f"Question {question.id} is of the kind '{question.kind}'. Use /{wanted} or /deny.")
    return await _outcome(desk, await _go_on(desk, info, {question.id: answer}, body), body.wait, response)


async def _go_on(
    desk: Desk, info: RunInfo, answers: dict[str, Answer], body: bodies.GoOn, max_turns: int | None = None
) -> Attempt | RunInfo:
    options: Json = _options(desk) | {"allow_changed": body.allow_changed, "max_turns": max_turns}
    agent = desk.agent
    for _ in range(HANDOVER_TRIES):
        attempt = await desk.begin(partial(agent.resume_stream, info.run_id, answers, **options))
        if (error := attempt.refusal) is None:
            return attempt
        if isinstance(error, PolicyChanged) and agent is desk.agent and (own := await desk.as_it_began(info.run_id)):
            agent = own
            continue
        if not (isinstance(error, SessionBusy) and answers):
            raise _as_conflict(error)
        # The answers are stored. Whoever holds the session uses them, or is about to take up the run or to leave.
        if (await desk.run(info.run_id)).status == "running":
            break
        await anyio.sleep(HANDOVER_SECONDS)
    return info


def _as_conflict(error: BaseException) -> BaseException:
    plain = isinstance(error, ConfigError) and not isinstance(error, PolicyChanged)
    return Refusal(409, str(error)) if plain else error


async def _outcome(desk: Desk, run: Attempt | RunInfo, wait: bool, response: Response) -> Json:
    if isinstance(run, Attempt) and (wait or not run.session_id):
        await run.done.wait()
        return run.result
    if wait:
        if live := desk.service.runner.live(desk.key(run.run_id)):
            await live.done.wait()
        async for _, over in watch(desk, run.session_id, run.run_id):
            if over:
                break
        return result_json(await inspect_run(desk.journal, run.run_id, tenant=desk.tenant))
    response.status_code = 202
    return result_json(RunResult("running", run.run_id, run.session_id))
