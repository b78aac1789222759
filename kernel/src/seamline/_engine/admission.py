"""What a request may do to its session: start a new run after the last, or resume a stored one."""

from __future__ import annotations

from typing import Any

from seamline._engine.abandoning import DISPLACED, make_way
from seamline._engine.attempt import begin, weak_digest
from seamline._engine.blueprint import Blueprint
from seamline._engine.execution import Execution
from seamline._engine.request import RunRequest
from seamline._journal.state import FINAL, RunState, SessionState
from seamline._journal.store import Letter
from seamline._journal.stored_runs import answer_run, inspect_run
from seamline._seams.wiring import mask_through
from seamline._values.errors import ConfigError, SessionBusy, WrongUser
from seamline._values.messages import Message
from seamline._values.records import digest
from seamline._values.result import RunResult
from seamline._values.verdicts import SessionPaused

_NEVER_STORED = ("deps", "output_type", "function")


def check_owner(request: RunRequest, state: SessionState) -> None:
    """A caller who names no user is trusted, and acts for the owner. A session with no owner is no user's."""
    is_taken = bool(state.user or state.configured or state.messages)
    if request.user and is_taken and request.user != state.user:
        raise WrongUser(f"This session does not belong to user '{request.user}'. Choose another session id or run id.")


def check_input(request: RunRequest, state: SessionState) -> None:
    check_owner(request, state)
    started = state.runs[request.run_id].started
    has_other_model = request.model not in (None, started.model) or request.settings not in (None, started.settings)
    if has_other_model or (request.message and not _is_input_of(state.runs[request.run_id], request.message)):
        raise ConfigError(f"Run '{request.run_id}' exists with other input. Repeat that input, or use a new run id.")


def _is_input_of(run: RunState, message: Message) -> bool:
    """Of an input that was denied or changed, only the weak digest is left."""
    if run.started.input != weak_digest(run.started.run_id, message):
        return run.started.input == digest(message)
    return run.input is None or run.input_changed or digest(run.input) == digest(message)


def is_over(request: RunRequest, blueprint: Blueprint, state: SessionState) -> bool:
    """True if the stored run is final, and False if this request may resume it. Otherwise it raises."""
    run_id = request.run_id
    run = state.runs[run_id]
    check_input(request, state)
    if run.status in FINAL:
        return True
    if run is not state.run:
        raise ConfigError(
            f"Run {run_id} cannot be resumed, because a later run, {state.run.started.run_id}, has followed it "
            "in its session. Send a new message instead."
        )
    if bool(request.function) != ("function" in run.started.needs):
        way = "resume" if request.function else "act and the same function"
        raise ConfigError(f"Run {run_id} can be resumed only with Agent.{way}.")
    for name in run.started.needs:
        if getattr(request, name) is None:
            raise ConfigError(f"Run {run_id} was started with {name}=, which is never stored. Pass it again.")
    blueprint.policy.check(state.configured, request.allow_changed, mask_through([blueprint.wiring]))
    return False


def is_unannounced(state: SessionState) -> bool:
    """Whether no hook has heard of the session yet: it is empty, or has nothing but an enqueued run."""
    is_enqueued = bool(state.run.started.executor) and not state.run.resumptions
    return len(state.messages) == state.run.started.history and (state.configured is None or is_enqueued)


async def start(ex: Execution) -> RunResult[Any] | None:
    """Begin a new run, after closing the session's last. If the input is queued for a paused run, give that run."""
    request = ex.shared.request
    session = ex.shared.session
    if request.message is None and request.function is None:
        raise ConfigError(f"Run '{request.run_id}' was deleted.")
    parent_run_id = ex.state.run.started.parent_run_id
    if parent_run_id:
        raise ConfigError(f"Session '{session.id}' belongs to a child of run {parent_run_id}. Fork it.")
    if request.history and (ex.state.messages or ex.state.configured):
        raise ConfigError(f"history= starts a new session, but '{session.id}' exists. Leave it out, or use another id.")
    if request.on_paused == "queue":
        key_in_format_1 = digest("queued", request.run_id, request.message)
        for letter in await session.journal.inbox(session.tenant, session.id):
            if letter.key in (_queued_key(request), key_in_format_1):  # this request is a repeat
                if letter.message not in (None, request.message):
                    raise ConfigError(f"Run '{request.run_id}' was queued with other input. Choose another run id.")
                return await inspect_run(session.journal, letter.run_id, tenant=session.tenant)
    if ex.state.runs and ex.state.run.status not in FINAL:
        paused = await _displace_unfinished_run(ex)
        if paused:
            return paused
    else:
        await make_way(ex, DISPLACED)
    needs = tuple(name for name in _NEVER_STORED if getattr(request, name) is not None)
    begin(
        ex,
        request.history,
        request.message,
        request.max_turns,
        needs=needs,
        executor=request.executor,
        title=request.title,
        model=request.model,
        settings=request.settings,
    )
    return None


def _queued_key(request: RunRequest) -> str:
    return digest("queued", request.run_id)


async def _displace_unfinished_run(ex: Execution) -> RunResult[Any] | None:
    """Make way for a new run, or refuse to. With `on_paused="queue"`, give the run that will read the input."""
    request = ex.shared.request
    session = ex.shared.session
    last = ex.state.run
    standing = await inspect_run(session.journal, last.started.run_id, tenant=session.tenant)
    is_underway = last.status in ("running", "paused")
    was_drained = standing.stop_kind == "shutdown" and standing.stopped_by != "caller"
    if last.started.executor and not standing.questions and (is_underway or was_drained):
        raise SessionBusy(f"Session '{session.id}' has run {standing.run_id} waiting for a worker. Steer or cancel it.")

    why = DISPLACED
    if last.status == "paused" or (is_underway and standing.questions):
        if request.on_paused == "raise":
            raise SessionPaused(standing.run_id, standing.questions)
        if request.on_paused == "queue":
            await session.post(Letter("follow_up", standing.run_id, request.message, key=_queued_key(request)))
            return standing
        why = f"it was denied, since {DISPLACED}"
        refusals = {question.id: False for question in standing.questions}
        await answer_run(session.journal, standing.run_id, refusals, tenant=session.tenant, by=request.by)
    await make_way(ex, why)
    return None
