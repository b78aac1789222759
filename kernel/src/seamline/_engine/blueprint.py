"""All that the engine knows of an agent and its tools."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

from seamline._journal.store import Journal
from seamline._seams.policy import Policy
from seamline._seams.wiring import Wiring
from seamline._values.messages import ToolResult
from seamline._values.models import Provider, Settings, ToolCall, ToolSpec
from seamline._values.records import Record

DEFAULT_MAX_TURNS = 50


class Blueprint(Record):
    """What the engine needs in order to run an agent. It only hands `agent` itself on, to hooks."""

    agent: Any
    name: str
    folder: str
    model: str | None
    settings: Settings
    max_turns: int
    max_parallel_calls: int
    wiring: Wiring
    policy: Policy
    origin: dict[str, Any] | None  # set only if it builds this very agent
    journal: Callable[[], Awaitable[Journal]]
    providers: Callable[[], Awaitable[Mapping[str, Provider]]]
    as_tool: Callable[[Any], BaseTool]  # for the plain functions that a `tools` hook may give
    parse_output: Callable[[Any], Any]  # from JSON to the output type
    variants: BaseVariants


class BaseVariants(Protocol):
    """An agent as one run has it."""

    def under(self, parent: Blueprint) -> Blueprint:
        """For a child that takes its parent's model."""

    def with_plugin(self, plugin: Any) -> Blueprint:
        """For a child that takes one of its parent's plugins."""

    def for_run(self, model: str | None, changes: dict[str, Any] | None) -> Blueprint:
        """With a run's own model and settings."""


class BaseTool(ABC):
    """A tool, as the engine uses it. `values` are a call's arguments in the types that its function takes."""

    name: str
    parallel: bool
    pure: bool
    batch: str
    timeout: float | None

    @property
    @abstractmethod
    def spec(self) -> ToolSpec: ...

    @abstractmethod
    def validate(self, arguments: Mapping[str, Any], shown: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        """The values, and the arguments as read-only JSON for the gates. Raises ToolError if they do not fit.

        A default that differs each time, such as a fresh id, keeps the value that it was `shown` with earlier.
        """

    @abstractmethod
    async def wants_approval(self, values: Mapping[str, Any], run: Any, call: ToolCall) -> bool: ...

    @abstractmethod
    async def invoke(self, values: Callable[[], Mapping[str, Any]], run: Any) -> ToolResult:
        """Run the function, with fresh values for each attempt. What goes wrong becomes a result."""

    @abstractmethod
    def check_result(self, value: Any) -> ToolResult:
        """An external tool's result, from the JSON that was given for it. Raises ToolError if that does not fit."""

    @abstractmethod
    def shorten(self, result: ToolResult) -> ToolResult:
        """The result, cut to the tool's limit."""
