"""From a client's request to what its session does next, and to the events of that."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import anyio

from seamline import Answer, Message, Question, RunResult, Text, events
from seamline.journal import RunInfo
from seamline_sessions import NotFound, RunRow, Tail
from seamline_web._attempt import Attempt
from seamline_web._context import RequestContext
from seamline_web._following import BATCH_SECONDS, KEEP_ALIVE, POLLS_PER_KEEP_ALIVE, QUIET_SECONDS, Chunks, watch
from seamline_web._protocols.encoder import Encoder
from seamline_web._protocols.request import ClientRequest
from seamline_web._refusals import Refusal
from seamline_web._starting import go_on, start


@dataclass(frozen=True)
class Input:
    """What the user has written. The run's id comes from the message's, so a repeated request starts no second run."""

    prompt: Message
    run_id: str
    is_repeated: bool


class Buffer:
    """The events that a response has yet to send. The run never waits for its reader."""

    def __init__(self) -> None:
        self.events: list[events.Event] = []
        self.arrival = anyio.Event()

    def add(self, event: events.Event) -> None:
        self.events.append(event)
        self.arrival.set()

    def take(self) -> list[events.Event]:
        taken, self.events, self.arrival = self.events, [], anyio.Event()
        return taken


async def serve(context: RequestContext, request: ClientRequest, encoder: Encoder) -> Chunks:
    """Act on the request, or refuse it, and give the response's body."""
    session_id = request.session_id
    last = await last_run(context, session_id)
    choices = request.choices()
    options = await context.run_options(session_id, choices.model, choices.settings)
    questions = (await context.sessions.inspect(last.run_id)).questions if last else ()
    answers = request.answers(questions)
    written = await _input_of(context, request)
    if written and not written.is_repeated and not answers:
        answers = _as_answer(written.prompt, questions)
        if answers:
            written = None

    buffer = Buffer()
    is_answered_already = last is not None and last.status == "paused" and not questions
    if last and (answers or is_answered_already):
        owners_context, _ = await context.root(last.run_id)
        given = [(question, answers[question.id]) for question in questions if question.id in answers]
        run = await go_on(owners_context, last, given, wait=False, listener=buffer.add)
        if written is None or written.is_repeated:
            if isinstance(run, Attempt) and run.started and answers:
                return _live(run, buffer, encoder)
            return from_journal(context, last, encoder, run if isinstance(run, Attempt) else None)
        if isinstance(run, Attempt):  # the new message follows it, in the same response
            await run.done.wait()
        buffer.events = [event for event in buffer.events if not isinstance(event, events.Finished)]
        questions = (await context.sessions.inspect(last.run_id)).questions

    if written is None:
        if last is None:
            raise Refusal(400, "The chat is new, and does not end with a message from the user. Send one.")
        return from_journal(context, last, encoder)
    if not written.is_repeated:
        _require_no_wait_for_staff(context, questions)
    options["on_paused"] = "deny"  # to write something else is to decline what was asked
    started = await start(context, written.prompt, session_id, written.run_id, options, buffer.add)
    attempt = started if isinstance(started, Attempt) else None
    if attempt and attempt.started and not written.is_repeated:
        return _live(attempt, buffer, encoder)
    return from_journal(context, await context.run(written.run_id), encoder, attempt)


async def last_run(context: RequestContext, session_id: str) -> RunRow | None:
    """None for a session that is not stored yet."""
    if not (0 < len(session_id) <= 200 and session_id.isprintable()):
        raise Refusal(400, "A chat's id must be 1 to 200 printable characters.")
    if await context.journal.find_session(context.tenant, session_id) is None:
        return None
    if (await context.session(session_id)).root:
        raise Refusal(400, f"Session {session_id!r} is a sub-agent's. Use the id of the chat that it belongs to.")
    latest = await context.sessions.runs(session=session_id, limit=1)
    return latest[0] if latest else None


async def _input_of(context: RequestContext, request: ClientRequest) -> Input | None:
    """Several messages at the end are one input, back to one that a run has taken."""
    said = request.said()
    if not said:
        return None
    run_ids = [_run_id(request.session_id, message.id) for message in said]
    parts = list(said[0].parts)
    for message, run_id in zip(said[1:], run_ids[1:], strict=True):
        if await context.journal.find_run(context.tenant, run_id):
            break
        parts = [*message.parts, "\n\n", *parts]
    is_repeated = await context.journal.find_run(context.tenant, run_ids[0]) is not None
    return Input(Message.user(parts), run_ids[0], is_repeated)


def _run_id(session_id: str, message_id: str) -> str:
    return hashlib.sha256(json.dumps([session_id, message_id]).encode()).hexdigest()[:24]


def _as_answer(prompt: Message, questions: Sequence[Question]) -> dict[str, Answer]:
    """A chat has one box to write in, so what is written there answers a lone request for input."""
    if len(questions) != 1 or questions[0].kind != "input":
        return {}
    question = questions[0]
    is_text = all(isinstance(part, Text) for part in prompt.parts)
    if is_text and (not question.choices or prompt.text in question.choices):
        return {question.id: Answer(prompt.text)}
    return {}


def _require_no_wait_for_staff(context: RequestContext, questions: Sequence[Question]) -> None:
    """A customer who only asks how long it will take must not lose their refund by that."""
    for question in questions:
        if question.kind == "approval" and not context.may_approve:
            message = "This chat waits for staff to approve something. Wait for that, withdraw it, or begin another."
            raise Refusal(409, message, code="paused", run_id=question.run_id)


async def _live(attempt: Attempt, buffer: Buffer, encoder: Encoder) -> Chunks:
    try:
        while True:
            is_over = attempt.done.is_set()
            text = "".join(map(encoder.encode, buffer.take()))
            if text:
                yield text.encode()
            if is_over:
                break
            with anyio.move_on_after(BATCH_SECONDS):
                await attempt.done.wait()
            if not attempt.done.is_set():
                with anyio.move_on_after(QUIET_SECONDS) as waiting:
                    await buffer.arrival.wait()
                if waiting.cancelled_caught:
                    yield KEEP_ALIVE
        if not attempt.result:  # it failed before it could say so
            yield _failure(encoder, attempt.run_id, attempt.session_id, "The server failed. Its log says more.")
    finally:
        attempt.listener = None  # the run goes on without its reader


async def from_journal(
    context: RequestContext, run: RunInfo, encoder: Encoder, attempt: Attempt | None = None
) -> Chunks:
    """The run up to its end or its next pause, whoever executes it. Text comes in whole replies."""
    if attempt:
        attempt.listener = None
    tail = Tail(context.journal, context.tenant, run.session_id, run.run_id)
    yield encoder.catch_up(await tail.read()).encode()
    problem, polls = "The server is shutting down. Try again once it is back.", 0
    async for is_over in watch(context, run.run_id):
        if attempt and not attempt.done.is_set():  # it may have yet to write anything
            is_over = False
        polls += 1
        text = "".join(map(encoder.encode, await tail.read()))
        if text or polls % POLLS_PER_KEEP_ALIVE == 0:
            yield text.encode() or KEEP_ALIVE
        if is_over:
            problem = "The run was interrupted, or deleted. Send the message again."
            with suppress(NotFound):
                result = await context.sessions.inspect(run.run_id)
                if result.status != "running":
                    yield encoder.encode(events.Finished(result, run_id=run.run_id)).encode()
                    return
                if (await context.sessions.run(run.run_id)).status == "running":  # it was resumed just now
                    continue
            break
    yield _failure(encoder, run.run_id, run.session_id, problem)


def _failure(encoder: Encoder, run_id: str, session_id: str, problem: str) -> bytes:
    result: RunResult[object] = RunResult("failed", run_id, session_id, error=problem)
    return encoder.encode(events.Finished(result, run_id=run_id)).encode()
