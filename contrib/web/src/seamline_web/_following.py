"""One reader's stream of a run: from its feed where that has all the events, and else from the journal."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from itertools import count

import anyio
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from seamline import SessionBusy
from seamline.cli import result_json
from seamline.journal import RunInfo, inspect_run
from seamline_web._attempt import Attempt
from seamline_web._desk import Desk, Service
from seamline_web._feed import frame
from seamline_web._refusals import Refusal
from seamline_web._shapes import question_json
from seamline_web._tail import Tail

BATCH_SECONDS, POLL_SECONDS, QUIET_SECONDS = 0.05, 0.25, 15
POLLS_PER_PROBE = 20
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


def follow(desk: Desk, info: RunInfo, last_id: str = "") -> Chunks:
    attempt = desk.service.runner.latest(desk.key(info.run_id))
    if attempt and (position := attempt.feed.position(last_id)) is not None:
        return from_feed(desk, attempt, position)
    if attempt and info.updated <= attempt.ended_at:  # or another process has gone on with it since
        return from_feed(desk, attempt, reset=bool(last_id))
    return _from_journal(desk, info.session_id, info.run_id, last_id)


async def from_feed(desk: Desk, attempt: Attempt, position: int = 0, *, reset: bool = False) -> Chunks:
    feed = attempt.feed
    if reset:
        yield frame(f"{feed.epoch}.0", "reset")
    while (frames := feed.since(position)) is not None:
        closed, position = feed.closed, position + len(frames)
        if frames:
            yield b"".join(frames)
        if closed:
            return
        with anyio.move_on_after(BATCH_SECONDS if frames else QUIET_SECONDS) as waiting:
            await (attempt.done.wait() if frames else feed.changed())
        if waiting.cancelled_caught and not frames:
            yield KEEP_ALIVE
    async for chunk in _from_journal(desk, attempt.session_id, attempt.run_id, ""):
        yield chunk


async def _from_journal(desk: Desk, session_id: str, run_id: str, last_id: str) -> Chunks:
    """Here an event's id counts the session's messages so far, which holds in any process."""
    tail, asked = Tail(desk.journal, desk.tenant, session_id, run_id), set[str]()
    tail.next = int(known[1]) if (known := re.fullmatch(r"journal\.([0-9]{1,12})", last_id)) else 0
    yield frame(f"journal.{tail.next}", "reset")
    async for beat, over in watch(desk, session_id, run_id):
        await tail.read()
        for message in tail.messages():
            yield frame(f"journal.{tail.next}", "message", message=message)
        if over:
            if await desk.journal.find_run(desk.tenant, run_id):
                result = await inspect_run(desk.journal, run_id, tenant=desk.tenant)
                if over == "ended" and result.status == "running":
                    continue  # it was resumed just now
                interrupted = result.status == "running"
                yield frame(f"journal.{tail.next}", "finished", result=result_json(result), interrupted=interrupted)
            return
        for question in [question for question in tail.state.run.open.values() if question.id not in asked]:
            asked.add(question.id)
            yield frame(f"journal.{tail.next}", "question", question=question_json(question))
        if beat:
            yield KEEP_ALIVE


async def watch(desk: Desk, session_id: str, run_id: str) -> AsyncIterator[tuple[bool, str]]:
    """At each poll: whether some seconds have passed, and "ended", "interrupted" or "". It stops at a shutdown."""
    runner = desk.service.runner
    for poll in count():
        beat = poll % POLLS_PER_PROBE == 0
        info = await desk.journal.find_run(desk.tenant, run_id)
        if info is None or info.status != "running":
            yield beat, "ended"
        elif runner.live(desk.key(run_id)):
            yield beat, ""
        elif runner.closing:
            return
        else:
            yield beat, "interrupted" if beat and await _is_unheld(desk, session_id) else ""
        await anyio.sleep(POLL_SECONDS)


async def _is_unheld(desk: Desk, session_id: str) -> bool:
    """A run whose process died stays `running`. Only its free lease tells it from one that goes on."""
    with anyio.CancelScope(shield=True):
        try:
            await (await desk.journal.acquire(desk.tenant, session_id)).release()
        except SessionBusy:
            return False
    return True
