"""One reader's stream of a run: from its feed where that has all the events, and else from the journal."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager

import anyio
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from seamline import events
from seamline.journal import RunInfo
from seamline_sessions import NotFound, Tail
from seamline_web._attempt import Attempt
from seamline_web._context import RequestContext, Service
from seamline_web._feed import frame
from seamline_web._messages import MessageCursor
from seamline_web._refusals import Refusal
from seamline_web._shapes import question_json

BATCH_SECONDS, POLL_SECONDS, QUIET_SECONDS = 0.05, 0.25, 15
POLLS_PER_KEEP_ALIVE = 20
KEEP_ALIVE = b":\n\n"
Chunks = AsyncGenerator[bytes, None]


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(self, content: Chunks, service: Service, status_code: int = 200) -> None:
        super().__init__(content, status_code, {"x-accel-buffering": "no"})
        self._chunks, self._service = content, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with _seat(self._service):
            async with aclosing(self._chunks):
                await super().__call__(scope, receive, send)


@contextmanager
def _seat(service: Service) -> Iterator[None]:
    service.streams += 1
    try:
        yield
    finally:
        service.streams -= 1


def check_room(service: Service) -> None:
    if service.streams >= (most := service.limits.max_streams):
        message = f"{most} stream(s) are open, which is the limit. Close one, or raise max_streams."
        raise Refusal(429, message, {"Retry-After": "1"})


def follow(context: RequestContext, row: RunInfo, last_id: str = "") -> Chunks:
    attempt = context.service.runner.with_feed(context.key(row.run_id))
    if attempt:
        position = attempt.feed.position(last_id)
        if position is not None:
            return from_feed(context, attempt, position)
        if row.updated <= attempt.ended_at:  # or else another process has gone on with it since
            return from_feed(context, attempt, reset=bool(last_id))
    return _from_journal(context, row.session_id, row.run_id, last_id)


async def from_feed(context: RequestContext, attempt: Attempt, position: int = 0, *, reset: bool = False) -> Chunks:
    feed = attempt.feed
    if reset:
        yield frame(f"{feed.epoch}.0", "reset")
    while (frames := feed.since(position)) is not None:
        if attempt.quotes_held_text and not context.may_approve:  # the feed is everybody's, and has that text
            break
        closed, position = feed.closed, position + len(frames)
        if frames:
            yield b"".join(frames)
        if closed:
            return
        with anyio.move_on_after(BATCH_SECONDS if frames else QUIET_SECONDS) as waiting:
            await (attempt.done.wait() if frames else feed.changed())
        if waiting.cancelled_caught and not frames:
            yield KEEP_ALIVE
    async for chunk in _from_journal(context, attempt.session_id, attempt.run_id, ""):
        yield chunk


async def _from_journal(context: RequestContext, session_id: str, run_id: str, last_id: str) -> Chunks:
    """Here an event's id counts the session's messages so far, which holds in any process."""
    tail = Tail(context.journal, context.tenant, session_id, run_id)
    known = re.fullmatch(r"journal\.([0-9]{1,12})", last_id)
    extensions = context.served_in(session_id).extensions
    stored = await context.stored(session_id)
    cursor = MessageCursor(context.journal, context.tenant, stored, run_id, extensions, int(known[1]) if known else 0)
    asked: set[str] = set()
    polls = 0
    yield frame(f"journal.{cursor.next}", "reset")
    async for is_over in watch(context, run_id):
        news = await tail.read()
        await cursor.read()
        for message in cursor.take():
            yield frame(f"journal.{cursor.next}", "message", message=message)
        if is_over:
            try:
                result = await context.result(run_id)
            except NotFound:
                return
            if result["status"] != "running":  # or else it was resumed just now
                interrupted = result["status"] == "interrupted"
                yield frame(f"journal.{cursor.next}", "finished", result=result, interrupted=interrupted)
                return
        elif any(isinstance(event, events.QuestionAsked) for event in news):
            # Those that are still open, and with the text of a guardrail's, which no entry has.
            for question in (await context.sessions.inspect(run_id)).questions:
                if question.id not in asked:
                    asked.add(question.id)
                    shown = context.visible_question(question_json(question))
                    yield frame(f"journal.{cursor.next}", "question", question=shown)
        polls += 1
        if polls % POLLS_PER_KEEP_ALIVE == 0:
            yield KEEP_ALIVE


async def watch(context: RequestContext, run_id: str) -> AsyncIterator[bool]:
    """At each poll, whether the run has ceased to be executed. It stops when the server shuts down."""
    runner = context.service.runner
    while True:
        try:
            is_over = (await context.sessions.run(run_id)).status != "running"
        except NotFound:
            is_over = True
        if runner.closing and not is_over and not runner.live(context.key(run_id)):
            return
        yield is_over
        await anyio.sleep(POLL_SECONDS)
