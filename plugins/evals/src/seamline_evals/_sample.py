"""One run of one case, as checks see it."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import anyio
from pydantic_core import to_jsonable_python

from seamline import Agent, RunResult, SeamlineError, ToolResult, Usage, events


@dataclass(frozen=True)
class CallMade:
    """A tool call. `path` names the child that made it. One that was denied, invalid or left waiting never `ran`."""

    name: str
    arguments: Mapping[str, Any]
    path: tuple[str, ...] = ()
    ran: bool = False


@dataclass(frozen=True)
class Sample:
    """Calls, turns and usage include those of children. `usage.cost_usd` is None unless every request was priced."""

    prompt: str
    result: RunResult[Any]
    calls: tuple[CallMade, ...]
    tool_errors: tuple[ToolResult, ...]
    turns: int
    usage: Usage
    _consult: Callable[..., Awaitable[Any]] | None = field(default=None, repr=False, compare=False)

    @property
    def output(self) -> Any:
        """None unless the run completed."""
        return self.result.output if self.result.status == "completed" else None

    @property
    def text(self) -> str:
        """The answer: a typed one as JSON, and empty unless the run completed."""
        if self.result.status != "completed":
            return ""
        output = self.output
        return output if isinstance(output, str) else json.dumps(to_jsonable_python(output), ensure_ascii=False)


def explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) if isinstance(error, SeamlineError) else f"{type(error).__name__}: {error}".removesuffix(": ")


def total(usages: list[Usage]) -> Usage:
    """The sum, whose cost is unknown if that of any part is."""
    whole = sum(usages, Usage(cost_usd=0.0))
    return whole.replace(cost_usd=None) if any(u.cost_usd is None and u.requests for u in usages) else whole


async def observe(
    agent: Agent[Any], prompt: str, timeout: float, spent: list[Usage] | None = None, **options: Any
) -> Sample:
    """Run to the end, or cancel at the timeout. `spent` gets the usage even if the caller is cancelled."""
    calls: dict[tuple[str, str], CallMade] = {}
    errors, turns = [], 0
    unpriced: set[tuple[tuple[str, ...], str]] = set()
    stream = agent.stream(prompt, **options)
    try:
        with anyio.move_on_after(timeout) as clock:
            async with stream:
                async for event in stream:
                    match event:
                        case events.Reply(message=message):
                            turns += 1
                            for call in message.calls:
                                calls[event.run_id, call.id] = CallMade(call.name, call.arguments, event.path)
                        case events.ToolStarted():
                            calls[event.run_id, event.call_id] = CallMade(event.name, event.arguments, event.path, True)
                        case events.ToolFinished() if event.result.is_error:
                            errors.append(event.result)
                        case events.UsageCounted():
                            _track_prices(unpriced, event)
    finally:
        usage = stream.result.usage if stream.result else Usage()
        usage = usage.replace(cost_usd=None) if unpriced else usage
        if spent is not None:
            spent.append(usage)
    result = await stream.wait()
    if clock.cancelled_caught:
        result = result.replace(status="failed", error=f"The run did not end within the timeout of {timeout:g} s.")
    return Sample(prompt, result, tuple(calls.values()), tuple(errors), turns, usage)


def _track_prices(unpriced: set[tuple[tuple[str, ...], str]], event: events.UsageCounted) -> None:
    """A bare cost prices earlier tokens of that run and its descendants: those of its model, if it names one."""
    if event.usage.cost_usd is None:
        if event.usage.total_tokens:
            unpriced.add((event.path, event.model))
    elif not (event.usage.total_tokens or event.usage.requests):
        below = {item for item in unpriced if item[0][: len(event.path)] == event.path}
        unpriced -= {item for item in below if event.model in ("", item[1])}
