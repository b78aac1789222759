"""Starting a run or going on with one, for a request in any protocol."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import anyio

from seamline import Answer, ConfigError, Message, PolicyChanged, Question, SessionBusy, WrongUser, events
from seamline.journal import RunInfo, answer_run
from seamline_sessions import CannotResume, NotFound, RunRow, StoredRun
from seamline_web import _claims as claims
from seamline_web._attempt import Attempt
from seamline_web._context import RequestContext
from seamline_web._recovery import RESUMER
from seamline_web._refusals import Refusal, log

EXECUTOR_SECONDS = 2  # how long a request that does not wait listens for an executor's refusal
Listener = Callable[[events.Event], None]


@dataclass(frozen=True)
class Waiting:
    """A run whose answers are stored, and which cannot go on until its owner's deps can be had."""

    run_id: str


async def start(
    context: RequestContext,
    prompt: Message,
    session_id: str | None,
    given_run_id: str | None,
    options: Mapping[str, Any],
    listener: Listener | None = None,
) -> Attempt | RunInfo:
    """The attempt or, for a repeated request, the run that is going on already."""
    run_id = given_run_id or os.urandom(8).hex()
    options = {**options, "run_id": run_id}
    stored = await _stored(context, given_run_id)
    if stored is None:
        options["metadata"] = claims.Claim(run_id).as_metadata()
    elif stored.state.run.status not in ("completed", "cancelled"):  # so repeating the request resumes it
        if stored.started.executor:
            raise Refusal(409, f"Run {run_id} was queued for a worker. Follow its events, or choose another run id.")
        if (await context.run(run_id)).status != "running":
            _require_this_folder(stored)
            await claims.renew(context.sessions, stored)
    attempt = context.attempt(run_id, session_id or "", stored)
    attempt.listener = listener
    context.service.runner.start(attempt, lambda conversation: conversation.send(prompt, **options))
    await attempt.decided.wait()
    if attempt.refusal is None:
        return attempt
    known = await _stored(context, given_run_id)  # never another user's, whose run this request must not join
    if known is None:
        raise attempt.refusal
    if isinstance(attempt.refusal, SessionBusy):
        return await context.run(run_id)
    raise as_conflict(attempt.refusal)


async def _stored(context: RequestContext, run_id: str | None) -> StoredRun | None:
    if run_id and run_id.isprintable():
        with suppress(NotFound):
            return await context.sessions.read(run_id)
    return None


def _require_this_folder(run: StoredRun) -> None:
    if not claims.began_in_this_folder(run):
        remedy = "Start the server there."
        raise Refusal(409, f"Run {run.run_id} began in the folder {run.started.cwd}, and this is another. {remedy}")


def kind_for(answer: Answer) -> Literal["approval", "input", "result"]:
    """The kind of question that an answer fits. A refusal fits any."""
    if answer.has_result:
        return "result"
    return "input" if isinstance(answer.value, str) else "approval"


async def go_on(
    context: RequestContext,
    info: RunRow,
    given: Sequence[tuple[Question, Answer]],
    *,
    wait: bool,
    allow_changed: bool = False,
    max_turns: int | None = None,
    listener: Listener | None = None,
) -> Attempt | RunInfo | Waiting:
    """The attempt or, if something else executes the run, its row. Every answer to a stored question comes by here."""
    for question, answer in given:
        context.service.access.check_answer(context.caller, question, answer)
    if allow_changed:  # the change may be that a gate has gone
        context.service.access.require_approver(context.caller, "accept a changed agent")
    answers = {question.id: answer for question, answer in given}
    context.service.runner.check_room()
    with suppress(ConfigError):  # the answers are still to be stored, and the run says what has changed
        await context.restore_choice(info.session_id)
    stored = await context.sessions.read(info.run_id)
    is_held = info.status == "running"  # by a live process, or else by an executor
    if not is_held:
        await claims.renew(context.sessions, stored)
    attempt = context.attempt(info.run_id, info.session_id, stored)
    attempt.listener = listener
    options: dict[str, Any] = {"allow_changed": allow_changed, "max_turns": max_turns}
    context.service.runner.start(attempt, lambda conversation: conversation.resume(info.run_id, answers, **options))
    # A run that is handed to its executor never starts here, so its attempt is decided only by its end.
    with anyio.move_on_after(EXECUTOR_SECONDS if stored.started.executor and not wait else None):
        await attempt.decided.wait()
    if not attempt.decided.is_set():
        return info
    if attempt.refusal is None:
        return attempt
    if answers and isinstance(attempt.refusal, CannotResume) and not stored.started.executor:
        if is_held:  # such as by a chat in another folder, with the question on its screen
            await answer_run(context.journal, info.run_id, answers, tenant=context.tenant, by=context.caller.by)
            return info
        if "deps" in stored.started.needs and await _are_stored(context, info, answers):
            log.warning("Run %s has its answer, and waits to be resumed: %s", info.run_id, attempt.refusal.why)
            return Waiting(info.run_id)
    if isinstance(attempt.refusal, SessionBusy):
        if answers:  # they are stored for whoever holds the session
            return info
        for other in context.service.runner.attempts():
            if other.key == attempt.key and other.caller.by == RESUMER:  # the server has just resumed it unasked
                await other.decided.wait()
                return info
    raise as_conflict(attempt.refusal)


async def _are_stored(context: RequestContext, info: RunRow, answers: Mapping[str, Answer]) -> bool:
    still_open = (await context.sessions.inspect(info.run_id)).questions
    return not any(question.id in answers for question in still_open)


def as_conflict(error: BaseException) -> BaseException:
    plain = isinstance(error, ConfigError) and not isinstance(error, PolicyChanged | WrongUser)
    return Refusal(409, str(error)) if plain else error
