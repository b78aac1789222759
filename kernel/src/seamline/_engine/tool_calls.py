"""A batch of calls: each is cleared in order, then they run side by side, and each result is committed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from functools import partial

from seamline import entries as e
from seamline._engine import steps
from seamline._engine.clearing import clear
from seamline._engine.corrections import notice
from seamline._engine.execution import Execution, Offer
from seamline._engine.guardrails import release_progress
from seamline._engine.invocation import Invocation
from seamline._engine.preparation import collect_tools
from seamline._seams.tasks import gather
from seamline._values.errors import Paused
from seamline._values.messages import Call, Message, Text, ToolResult
from seamline._values.models import ToolCall
from seamline._values.secrets import Mask
from seamline.events import ToolFinished

Offered = tuple[Call, Offer | None]


async def run_turns_calls(ex: Execution) -> None:
    """Give each call of the open turn its result."""
    offers = await collect_tools(ex)
    await _run_calls(ex, [(call, offers.get(call.name)) for call in ex.state.unanswered()])


async def run_nested_calls(ex: Execution, calls: Sequence[Offered], mask: Mask) -> list[ToolResult]:
    """The results of a plugin's calls. Each call's id is a step's key, and its result is that step's value.

    The gates and the tool get the true arguments. The journal and the events get them through the caller's `mask`.
    """
    run = ex.state.run
    async with AsyncExitStack() as locks:
        for key in sorted(call.id for call, _ in calls):
            await locks.enter_async_context(steps.lock(ex, key))
        for call, _ in calls:
            steps.check_reuse(ex, call.id, call, is_taken=run.phase_of(call.id) == "finished")
        await _run_calls(ex, [(call, offer) for call, offer in calls if run.phase_of(call.id) != "finished"], mask)
    return [ToolResult.from_json(run.steps[call.id].value) for call, _ in calls]


async def _run_calls(ex: Execution, calls: Sequence[Offered], mask: Mask = str) -> None:
    """Those that may run do so, even if others must wait for an answer."""
    for batch in _batches(calls):
        cleared = []
        must_wait = False
        for call, offer in batch:
            try:
                outcome = await clear(ex, call, offer, mask)
            except Paused:
                must_wait = True
                continue
            if isinstance(outcome, ToolResult):
                await _finish(ex, call, outcome)
            else:
                cleared.append(partial(_run_and_finish, ex, outcome))
        if cleared:
            await gather(cleared, ex.blueprint.max_parallel_calls)
        if must_wait:
            raise Paused


def _batches(calls: Sequence[Offered]) -> Iterator[list[Offered]]:
    """A batch is gated only when the one before it is done, so that gates judge the world as the call will find it."""
    batch: list[Offered] = []
    for call, offer in calls:
        if offer and not offer[0].parallel:
            yield batch
            yield [(call, offer)]
            batch = []
        else:
            batch.append((call, offer))
    yield batch


async def _run_and_finish(ex: Execution, invocation: Invocation) -> None:
    with invocation.as_effect():
        result = await invocation.run()
        await _finish(ex, invocation.call, result, invocation.author, invocation.based_on)


async def _finish(
    ex: Execution, call: Call | ToolCall, result: ToolResult, author: str = "kernel", based_on: str = ""
) -> None:
    """Commit a result: as a message for the model's call, and as a step's value for a nested one."""
    result = result.replace(call_id=call.id, name=call.name)
    run = ex.state.run
    if call.id in run.corrected:
        told = Text(notice(run, call.id, call.name))
        if call.id not in ex.state.call_ids:  # a nested call's result is read by code
            ex.writer.note(e.MessageQueued(f"{call.id} corrected", Message("user", (told,), "kernel"), "note"))
        elif told not in result.content:  # as it is in a replay
            result = result.replace(content=(*result.content, told))
    if call.id in ex.state.call_ids:
        ex.writer.note(e.MessageAdded(Message("tool", (result,), author, based_on=based_on)))
    else:
        ex.writer.note(e.StepFinished(call.id, result.to_json()))
    await ex.writer.commit()
    try:
        await release_progress(ex)
    finally:
        ex.broadcast.emit(ToolFinished(result))
