"""What stands in for the outside world in a replay."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seamline._messages import ToolResult
    from seamline._models import ModelInfo, Request, Response
    from seamline._run import Run
    from seamline._store import Journal
    from seamline._tools import Tool, ToolCall


class Recording(ABC):
    """With `agent.run(..., recording=)`, `run.replaying` is true, and this is asked in place of all that is real.

    Gates, wrappers and pure tools run. Lifespans, `on_event` and `answer` hooks do not: only the approver answers.
    """

    journal: Journal
    """Scratch, in place of the agent's."""

    @abstractmethod
    async def reply(self, run_id: str, request: Request, key: str | None) -> Response:
        """A turn's reply, whose calls keep their ids, or that of the side call whose step has this key."""

    @abstractmethod
    async def model_info(self, model: str) -> ModelInfo: ...

    @abstractmethod
    async def result(self, run: Run, call: ToolCall) -> ToolResult:
        """In place of the tool, with its `run`. It goes out through the wrappers."""

    @abstractmethod
    async def value(self, run: Run, key: str) -> Any:
        """In place of a step's function, with the `run` of the step's caller."""

    @abstractmethod
    def tools(self, run_id: str, plugin: str) -> Iterable[Tool[..., Any]]:
        """For a plugin whose `tools` hook gave None, as one does that would have to ask a server."""
