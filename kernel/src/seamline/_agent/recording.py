"""What stands in for the outside world in a replay."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Container, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import Any

from seamline import entries as e
from seamline._engine.blueprint import BaseTool, Blueprint
from seamline._engine.run import Run
from seamline._engine.source import Source
from seamline._journal.store import Journal
from seamline._values.messages import Call, ToolResult
from seamline._values.models import Deltas, ModelInfo, Provider, Request, Response, ToolCall


class Recording(ABC):
    """The record of a run. With `agent.run(..., recording=)`, it supplies the replies, tool results and step values.

    `run.replaying` is then true. Gates, wrappers and pure tools run. Lifespans, observers and `answer` hooks do not:
    only the approver answers.
    """

    journal: Journal
    """Scratch, in place of the agent's."""

    @abstractmethod
    async def reply(self, run: Run, request: Request, key: str | None) -> Response:
        """A turn's reply, whose calls keep their ids, or that of the side call whose step has this key."""

    @abstractmethod
    async def model_info(self, model: str) -> ModelInfo:
        """In place of what the provider knows about a model."""

    @abstractmethod
    async def result(self, run: Run, call: ToolCall) -> ToolResult:
        """In place of the tool, with its `run`. It goes out through the wrappers."""

    @abstractmethod
    async def value(self, run: Run, key: str) -> Any:
        """In place of a step's function, with its caller's `run`. Raise UnknownOutcome if there is no value."""

    @abstractmethod
    def tools(self, run_id: str, plugin: str) -> Iterable[BaseTool]:
        """For a plugin whose `tools` hook gave None, as one does that would have to ask a server."""

    def messages(self, run_id: str, turns: int) -> Iterable[e.MessageQueued]:
        """The steering and follow-ups that came after this many replies. Each is queued once."""
        return ()

    def gate_failed(self, run_id: str, subject: str, plugin: str, error: Exception) -> None:
        """Hear that a gate raised. That is recorded as a denial, though the gate gave no verdict."""
        return

    async def refusal(self, run_id: str, subject: str, given: str | None) -> str | None:
        """What follows the gates' verdicts, which are recorded as they were `given`: a refusal, or None to go on."""
        return given

    def outcome(self, run_id: str, call_id: str, given: ToolResult) -> ToolResult:
        """The result that is stored, once the wrappers have `given` theirs."""
        return given


class RecordedSource(Source):
    """The source of a replay."""

    replaying = True
    silent_seams = ("on_commit", "on_event", "on_session", "answer", "transform_input")  # the record has its result

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    def open(self, blueprint: Blueprint) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def journal(self, blueprint: Blueprint) -> Journal:
        return self._recording.journal

    async def provider(self, agents: Sequence[Blueprint], model: str, run: Any, key: str | None) -> Provider:
        return _RecordedProvider(self._recording, model, run, key)

    def call_id(self, taken: Container[str], call: Call) -> str:
        if call.id and call.id not in taken:
            return call.id
        return super().call_id(taken, call)

    def tools(self, run_id: str, plugin: str) -> Iterable[BaseTool]:
        return self._recording.tools(run_id, plugin)

    def steering(self, run_id: str, turns: int) -> Iterable[e.MessageQueued]:
        return self._recording.messages(run_id, turns)

    def is_worth_storing(self, judged: e.Judged) -> bool:
        return True  # that no gate judged it may be the difference from the record

    def gate_failed(self, run_id: str, subject: str, plugin: str, error: Exception) -> None:
        self._recording.gate_failed(run_id, subject, plugin, error)

    async def refusal(self, run_id: str, subject: str, given: str | None) -> str | None:
        return await self._recording.refusal(run_id, subject, given)

    def result(self, tool: BaseTool, run: Any, call: ToolCall, values: Callable[[], Any]) -> Awaitable[ToolResult]:
        if tool.pure:
            return tool.invoke(values, run)
        return self._recording.result(run, call)

    def external_result(self, tool: BaseTool, given: Any) -> None:
        """A recorded answer lacks its result, so `result` gives that."""

    def result_to_store(self, tool: BaseTool, run_id: str, call_id: str, wrapped: ToolResult) -> ToolResult:
        if tool.pure:  # any other's result was shortened when it was recorded
            wrapped = tool.shorten(wrapped)
        return self._recording.outcome(run_id, call_id, wrapped)

    def step(self, run: Any, key: str, function: Callable[[], Any]) -> Callable[[], Any]:
        return partial(self._recording.value, run, key)


class _RecordedProvider(Provider):
    def __init__(self, recording: Recording, model: str, run: Any, key: str | None) -> None:
        self._info = partial(recording.model_info, model)
        self._reply = partial(recording.reply, run)
        self._key = key

    async def info(self, name: str) -> ModelInfo:
        return await self._info()

    async def complete(self, request: Request, deltas: Deltas) -> Response:
        return await self._reply(request, self._key)
