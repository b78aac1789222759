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


async def observe(
    agent: Agent[Any], prompt: str, timeout: float, spent: list[Usage] | None = None, **options: Any
) -> Sample:
    """Run to the end, or cancel at the timeout. `spent` gets the usage even if the caller is cancelled."""
    calls: dict[tuple[str, str], CallMade] = {}
    errors, turns = [], 0
    stream = agent.stream(prompt, **options)
    try:
        with anyio.move_on_after(timeout) as clock:
            async with stream:
                try:
                    async for event in stream:
                        match event:
                            case events.Reply(message=message):
                                turns += 1
                                for call in message.calls:
                                    calls[event.run_id, call.id] = CallMade(call.name, call.arguments, event.path)
                            case events.ToolStarted():
                                made = CallMade(event.name, event.arguments, event.path, ran=True)
                                calls[event.run_id, event.call_id] = made
                            case events.ToolFinished() if event.result.is_error:
                                errors.append(event.result)
                except anyio.get_cancelled_exc_class():
                    stream.cancel()  # nobody will resume a sample, so its tools get no grace
                    raise
    finally:
        if spent is not None and stream.result:
            spent.append(stream.result.usage)
    result = await stream.wait()
    if clock.cancelled_caught:
        result = result.replace(status="failed", error=f"The run did not end within the timeout of {timeout:g} s.")
    return Sample(prompt, result, tuple(calls.values()), tuple(errors), turns, result.usage)
