"""The one durable primitive: work under a key, recorded before it starts and after it ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import anyio

from seamline import entries as e
from seamline._engine.execution import Execution
from seamline._engine.questions import ask
from seamline._seams.tasks import call_anything
from seamline._values.errors import Paused, PluginError, PolicyChanged, StoppedAtChild, UnknownOutcome, most_severe
from seamline._values.json_values import map_text, plain
from seamline._values.models import Replay, ToolCall
from seamline._values.verdicts import Question


async def step(ex: Execution, key: str, function: Callable[[], Any], replay: Replay, pure: bool) -> Any:
    """The recorded value of a step, which is run first if there is none."""
    async with lock(ex, key):
        if ex.state.run.phase_of(key) == "finished":
            return plain(ex.state.run.steps[key].value)
        if not await may_start(ex, key, replay):
            raise UnknownOutcome(f"Step '{key}' started and never finished, so it may have had effects.")
        with ex.control.effect(not is_repeatable(replay, pure)):
            await start(ex, key, replay)
            try:
                value = plain(await call_anything(function))
            except BaseException as error:
                if suspends(error):
                    ex.writer.note(e.StepSuspended(key))
                raise
            ex.writer.note(e.StepFinished(key, map_text(value, ex.shared.secrets.hide)))
            await ex.writer.commit()
            return value


def is_repeatable(replay: Replay, pure: bool) -> bool:
    """Whether cutting the work short costs nothing but starting it again."""
    return pure and replay == "idempotent"


def lock(ex: Execution, key: str) -> anyio.Lock:
    """Whoever repeats a key that is being worked on waits here, and then finds the result."""
    return ex.key_locks.setdefault(key, anyio.Lock(fast_acquire=True))


def check_reuse(ex: Execution, key: str, given: object, is_taken: bool) -> None:
    """Refuse a key that stands for other work already, whose result would pass for this one's."""
    if is_taken and ex.key_inputs.setdefault(key, given) != given:
        raise reuse_error(key)
    ex.key_inputs[key] = given


def reuse_error(key: str) -> PluginError:
    name = key.rpartition("/")[2]
    return PluginError(f"The key '{name}' was used before with other arguments. Give each act a key of its own.")


async def may_start(ex: Execution, key: str, replay: Replay, call: ToolCall | None = None) -> bool:
    """False if an attempt started and never finished, and the replay policy or an operator forbids another."""
    if ex.state.run.phase_of(key) != "started" or replay == "idempotent":
        return True
    if replay == "never":
        return False
    question = Question(
        id="",
        kind="approval",
        reason=f"'{call.name if call else key}' was interrupted, and may or may not have taken effect. Run it again?",
        asked_by=("kernel",),
        subject=f"{key} again",
        binding=str(ex.state.run.steps[key].attempts),
        about="repeat",
    )
    if call:
        question = question.replace(tool=call.name, arguments=call.arguments, call_id=call.id)
    return bool(await ask(ex, question, ex.depth))


async def start(ex: Execution, key: str, replay: Replay) -> None:
    """Commit that the work begins. For work that must not repeat, that commit also survives a power cut."""
    await ex.checkpoint()
    was_in_doubt = ex.state.run.phase_of(key) == "started"
    ex.writer.note(e.StepStarted(key))
    try:
        await ex.writer.commit(sync=replay != "idempotent")
    except BaseException:
        if not was_in_doubt:
            ex.writer.note(e.StepSuspended(key))  # nothing has run, whether or not the commit went through
        raise


def suspends(error: BaseException) -> bool:
    """Whether this left the work at an `ask` or a child, where entering from the top again is part of the contract."""
    return isinstance(most_severe(error), Paused | PolicyChanged | StoppedAtChild)
