"""One run of one case, as checks see it."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import anyio
from pydantic_core import to_jsonable_python

from seamline import Agent, Message, RunResult, SeamlineError, ToolResult, Usage, events


@dataclass(frozen=True)
class CallMade:
    """A tool call. `path` names the child that made it. One that was denied, invalid or left waiting never `ran`."""

    name: str
    arguments: Mapping[str, Any]
    path: tuple[str, ...] = ()
    ran: bool = False


@dataclass(frozen=True)
class Sample:
    """Calls, turns and usage include those of children. `usage.cost_usd` is None unless every request was priced.

    `agents` has a name for each run that started, and `nodes` one for each visit that a workflow finished, both in
    order. `answered_by` is the agent that spoke last to the user. For a whole conversation, `exchanges` has the sample
    of each turn, the prompt and the answer are the last one's, and the rest is added up.
    """

    prompt: str
    result: RunResult[Any]
    calls: tuple[CallMade, ...]
    tool_errors: tuple[ToolResult, ...]
    turns: int
    usage: Usage
    agents: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    answered_by: str = ""
    exchanges: tuple[Sample, ...] = ()
    expected: Any = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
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
        return as_text(self.output)


def as_text(value: Any) -> str:
    return str(value) if isinstance(value, str) else json.dumps(to_jsonable_python(value), ensure_ascii=False)


def joined(exchanges: Sequence[Sample]) -> Sample:
    """The sample of a whole conversation."""
    return replace(
        exchanges[-1],
        calls=tuple(call for each in exchanges for call in each.calls),
        tool_errors=tuple(error for each in exchanges for error in each.tool_errors),
        turns=sum(each.turns for each in exchanges),
        usage=sum((each.usage for each in exchanges[1:]), exchanges[0].usage),
        agents=tuple(name for each in exchanges for name in each.agents),
        nodes=tuple(name for each in exchanges for name in each.nodes),
        exchanges=tuple(exchanges),
    )


def explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) if isinstance(error, SeamlineError) else f"{type(error).__name__}: {error}".removesuffix(": ")


class _Watcher:
    """Gathers what checks ask about from a run's events."""

    def __init__(self) -> None:
        self.calls: dict[tuple[str, str], CallMade] = {}
        self.errors: list[ToolResult] = []
        self.turns = 0
        self.agents: dict[str, str] = {}  # by run id
        self.nodes: list[str] = []
        self.answered_by = ""
        self._speakers: set[str] = set()  # the runs whose replies are for the user

    def see(self, event: events.Event) -> None:
        match event:
            case events.Started():
                self.agents[event.run_id] = event.agent
                if event.foreground or not event.path:
                    self._speakers.add(event.run_id)
                    self.answered_by = event.agent
            case events.Reply(message=message):
                self.turns += 1
                if event.run_id in self._speakers:
                    self.answered_by = event.agent
                for call in message.calls:
                    self.calls[event.run_id, call.id] = CallMade(call.name, call.arguments, event.path)
            case events.ToolStarted():
                self.calls.pop((event.run_id, event.call_id), None)  # so that calls are in the order in which they ran
                self.calls[event.run_id, event.call_id] = CallMade(event.name, event.arguments, event.path, ran=True)
            case events.ToolFinished() if event.result.is_error:
                self.errors.append(event.result)
            case events.Notice(name="state", data={"node": str(node)}) if node.rpartition("/")[2] != "START":
                self.nodes.append(node)


async def observe(
    agent: Agent[Any], prompt: Message, timeout: float, spent: list[Usage] | None = None, **options: Any
) -> Sample:
    """Run to the end, or cancel at the timeout. `spent` gets the usage even if the caller is cancelled."""
    watcher = _Watcher()
    stream = agent.stream(prompt, **options)
    try:
        with anyio.move_on_after(timeout) as clock:
            async with stream:
                try:
                    async for event in stream:
                        watcher.see(event)
                except anyio.get_cancelled_exc_class():
                    stream.cancel()  # nobody will resume a sample, so its tools get no grace
                    raise
    finally:
        if spent is not None and stream.result:
            spent.append(stream.result.usage)
    result = await stream.wait()
    if clock.cancelled_caught:
        result = result.replace(status="failed", error=f"The run did not end within the timeout of {timeout:g} s.")
    return Sample(
        prompt=prompt.text,
        result=result,
        calls=tuple(watcher.calls.values()),
        tool_errors=tuple(watcher.errors),
        turns=watcher.turns,
        usage=result.usage,
        agents=tuple(watcher.agents.values()),
        nodes=tuple(watcher.nodes),
        answered_by=watcher.answered_by,
    )
