"""A person's message to a session, whatever its last run is doing. It is read once, however often it is sent."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from seamline import Answer, Message, SeamlineError
from seamline import entries as e
from seamline.journal import Letter
from seamline_sessions import RunRow
from seamline_web._context import RequestContext
from seamline_web._refusals import Refusal
from seamline_web._starting import go_on, start

DECLINED = Answer(False, "The user wrote a message instead.")


async def say(
    context: RequestContext, session_id: str, message_id: str, message: Message, options: Mapping[str, Any]
) -> str:
    """Steer the run that is going on, or else start one whose id is the message's. Give the id of the run."""
    known = await context.journal.find_run(context.tenant, message_id)
    if known and known.session_id == session_id:
        return known.run_id
    last = await context.last_run(session_id)
    if last:
        for letter in await context.journal.inbox(context.tenant, session_id):
            if letter.key == message_id:
                return letter.run_id
        # A new run would cancel this one, and with it the messages that it has yet to read.
        must_go_on = last.status in ("paused", "interrupted") and await waiting_messages(context, session_id)
        if last.status == "running" or must_go_on:
            letter = Letter("steer", last.run_id, message, key=message_id)
            await context.journal.post(context.tenant, session_id, letter)
            if must_go_on:
                await _decline_and_go_on(context, last)
            return last.run_id
    await start(context, message, session_id, message_id, {**options, "on_paused": "deny"})
    return message_id


async def _decline_and_go_on(context: RequestContext, run: RunRow) -> None:
    """The message has been accepted. If the run cannot resume, both wait, and resuming it by hand tells why."""
    with suppress(Refusal, SeamlineError):
        questions = (await context.sessions.inspect(run.run_id)).questions
        await go_on(context, run, [(question, DECLINED) for question in questions], wait=False)


async def waiting_messages(context: RequestContext, session_id: str) -> dict[str, Message]:
    """The messages that were accepted for a run and that a run will still read, by id and oldest first."""
    state = (await context.stored(session_id)).state
    letters = await context.journal.inbox(context.tenant, session_id)
    texts = {letter.key: letter.message for letter in letters if letter.message}
    waiting = {}
    # A run keeps what it has queued for its own next turn, and a completed one for the next run.
    for key, queued in state.queue.items() if state.run.status != "cancelled" else ():
        message = queued.message if isinstance(queued, e.MessageQueued) else texts.get(queued.letter)
        if message and queued.kind in ("steer", "follow_up") and queued.author == "user":
            waiting[key] = message
    for letter in letters:
        addressee = state.runs.get(letter.run_id)
        is_void = addressee is not None and addressee.status == "cancelled"
        is_users = letter.kind in ("steer", "follow_up")
        if letter.message and is_users and letter.key not in state.delivered and not is_void:
            waiting[letter.key] = letter.message
    return waiting
