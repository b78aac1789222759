"""The one durable primitive: work under a key, recorded before it starts and after it ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import anyio

from seamline import entries as e
from seamline._engine.execution import Execution
from seamline._engine.questions import ask
from seamline._engine.tasks import call_anything, gravest
from seamline._values.errors import Paused, PolicyChanged, UnknownOutcome
from seamline._values.models import Replay
from seamline._values.records import plain
from seamline._values.verdicts import Question


def lock(ex: Execution, key: str) -> anyio.Lock:
    """Whoever repeats a key that is being worked on waits here, and then finds the result."""
    return ex.locks.setdefault(key, anyio.Lock(fast_acquire=True))


async def may_start(ex: Execution, key: str, replay: Replay, tool: str | None = None, arguments: Any = None) -> bool:
    """False if an attempt started and never finished, and the replay policy or an operator forbids another."""
    step = ex.state.run.steps.get(key)
    if step is None or step.phase != "started" or replay == "idempotent":
        return True
    reason = f"'{tool or key}' was interrupted, and may or may not have taken effect. Run it again?"
    question = Question(
        "",
        "approval",
        reason,
        tool,
        arguments,
        asked_by=("kernel",),
        subject=f"{key} again",
        binding=str(step.attempts),
    )
    return replay == "ask" and bool(await ask(ex, question, depth=len(ex.path)))


async def start(ex: Execution, key: str, replay: Replay) -> None:
    await ex.checkpoint()
    earlier = ex.state.run.steps.get(key)
    ex.note(e.StepStarted(key))
    try:
        await ex.commit(sync=replay != "idempotent")
    except BaseException:
        if earlier is None or earlier.phase == "suspended":
            ex.note(e.StepSuspended(key))  # nothing has run, whether or not the commit went through
        raise


def suspends(error: BaseException) -> bool:
    """Whether this left the work at an `ask` or a child, where entering from the top again is part of the contract."""
    return isinstance(error := gravest(error), Paused | PolicyChanged) or getattr(error, "_at_child", False)


async def step(ex: Execution, key: str, function: Callable[[], Any], replay: Replay) -> Any:
    async with lock(ex, key):
        if (known := ex.state.run.steps.get(key)) is None or known.phase != "finished":
            if not await may_start(ex, key, replay):
                raise UnknownOutcome(f"Step '{key}' started and never finished, so it may have had effects.")
            await start(ex, key, replay)
            try:
                value = await call_anything(function)
            except BaseException as error:
                if suspends(error):
                    ex.note(e.StepSuspended(key))
                raise
            ex.note(e.StepFinished(key, plain(value)))
            await ex.commit()
        return plain(ex.state.run.steps[key].value)
