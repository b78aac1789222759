"""The one durable primitive: work under a key, recorded before it starts and after it ends."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anyio

from seamline import entries as e
from seamline._engine.control import inside_effect
from seamline._engine.execution import Execution
from seamline._engine.questions import ask
from seamline._seams.tasks import call_anything
from seamline._values.errors import Paused, PluginError, PolicyChanged, StoppedAtChild, UnknownOutcome, most_severe
from seamline._values.json_values import map_text, plain
from seamline._values.models import Replay, ToolCall
from seamline._values.secrets import Secrets
from seamline._values.verdicts import Question


async def step(
    ex: Execution, key: str, function: Callable[[], Any], replay: Replay, pure: bool, secrets: Secrets
) -> Any:
    """The recorded value of a step, which is run first if there is none."""
    async with lock(ex, key):
        if ex.state.run.phase_of(key) == "finished":
            return map_text(ex.state.run.steps[key].value, secrets.unseal)
        if not await may_start(ex, key, replay):
            raise UnknownOutcome(f"Step '{key}' started and never finished, so it may have had effects.")
        with ex.control.effect(not is_repeatable(replay, pure)):
            await start(ex, key, replay)
            try:
                with to_its_end(replay, pure):
                    value = plain(await call_anything(function))
            except BaseException as error:
                if suspends(error):
                    ex.writer.note(e.StepSuspended(key))
                raise
            ex.writer.note(e.StepFinished(key, map_text(value, secrets.seal)))
            await ex.writer.commit()
            return value


def is_repeatable(replay: Replay, pure: bool) -> bool:
    """Whether cutting the work short costs nothing but starting it again."""
    return pure and replay == "idempotent"


@contextmanager
def to_its_end(replay: Replay, pure: bool) -> Iterator[None]:
    """Surrounds the function of a tool or a step, whose own steps a shutdown lets go on."""
    token = inside_effect.set(inside_effect.get() or not is_repeatable(replay, pure))
    try:
        yield
    finally:
        inside_effect.reset(token)


def lock(ex: Execution, key: str) -> anyio.Lock:
    """Whoever repeats a key that is being worked on waits here, and then finds the result."""
    return ex.key_locks.setdefault(key, anyio.Lock(fast_acquire=True))


def check_reuse(ex: Execution, key: str, given: object, is_taken: bool) -> None:
    """Refuse a key that stands for other work already, whose result would pass for this one's.

    Only this attempt is compared. Code that is entered again may well compute other arguments, such as the time.
    """
    if is_taken and ex.key_inputs.setdefault(key, given) != given:
        name = key.rpartition("/")[2]
        raise PluginError(f"The key '{name}' was used before with other arguments. Use a new key for new work.")
    ex.key_inputs[key] = given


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
