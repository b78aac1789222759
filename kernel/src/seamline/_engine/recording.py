"""What stands in for the outside world in a replay."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from seamline._engine.blueprint import BaseTool
from seamline._journal.store import Journal
from seamline._values.messages import ToolResult
from seamline._values.models import ModelInfo, Request, Response, ToolCall
from seamline.entries import MessageQueued

if TYPE_CHECKING:
    from seamline._engine.run import Run


class Recording(ABC):
    """The record of a run, which `agent.run(..., recording=)` asks in place of all that is real.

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

    def messages(self, run_id: str, turns: int) -> Iterable[MessageQueued]:
        """The steering and follow-ups that came after this many replies. Each is queued once."""
        return ()

    async def refusal(self, run_id: str, subject: str, given: str | None) -> str | None:
        """What follows the gates' verdicts, which are recorded as they were `given`: a refusal, or None to go on."""
        return given

    def outcome(self, run_id: str, call_id: str, given: ToolResult) -> ToolResult:
        """The result that is stored, once the wrappers have `given` theirs."""
        return given
