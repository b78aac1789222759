"""Where a run's replies, results, step values and answers come from. A replay puts a recording in this place."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Container, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from seamline import entries as e
from seamline._engine.blueprint import BaseTool, Blueprint
from seamline._journal.store import Journal
from seamline._seams.discovery import unknown_prefix
from seamline._seams.lifespans import opened
from seamline._values.messages import Call, ToolResult
from seamline._values.models import Provider, ToolCall


class Source:
    """The live source. Each method is a place where a run touches the world, and where a replay must not."""

    replaying = False
    """What `run.replaying` tells hooks: that nothing is real. The engine itself never asks."""
    silent_seams: Container[str] = ()
    """The seams whose hooks are not called."""

    def __init__(self) -> None:
        self._checked_models: set[tuple[int, str]] = set()

    def open(self, blueprint: Blueprint) -> AbstractAsyncContextManager[None]:
        return opened(blueprint.wiring, blueprint.agent)

    async def journal(self, blueprint: Blueprint) -> Journal:
        return await blueprint.journal()

    async def provider(self, agents: Sequence[Blueprint], model: str, run: Any, key: str | None) -> Provider:
        """The run's own provider for a model, else an ancestor's, whose inherited hook may have chosen the model."""
        prefix, _, name = model.partition(":")
        for blueprint in reversed(agents):
            provider = (await blueprint.providers()).get(prefix)
            if provider:
                if (id(provider), name) not in self._checked_models:
                    provider.check(name)
                    self._checked_models.add((id(provider), name))
                return provider
        raise unknown_prefix(model, list(await agents[-1].providers()))

    def call_id(self, taken: Container[str], call: Call) -> str:
        """Servers reuse call ids, so each call gets one of ours: nine letters and digits, which all services accept."""
        while True:
            call_id = os.urandom(5).hex()[:9]
            if call_id not in taken:
                return call_id

    def tools(self, run_id: str, plugin: str) -> Iterable[BaseTool]:
        """The tools of a plugin whose `tools` hook gave None."""
        return ()

    def steering(self, run_id: str, turns: int) -> Iterable[e.MessageQueued]:
        """Messages that come from elsewhere than the inbox."""
        return ()

    def is_worth_storing(self, judged: e.Judged) -> bool:
        return bool(judged.passed or judged.objections or judged.call)

    def gate_failed(self, run_id: str, subject: str, plugin: str, error: Exception) -> None:
        return None

    async def refusal(self, run_id: str, subject: str, given: str | None) -> str | None:
        """What follows the gates' verdicts."""
        return given

    def result(self, tool: BaseTool, run: Any, call: ToolCall, values: Callable[[], Any]) -> Awaitable[ToolResult]:
        return tool.invoke(values, run)

    def external_result(self, tool: BaseTool, given: Any) -> ToolResult | None:
        return tool.check_result(given)

    def result_to_store(self, tool: BaseTool, run_id: str, call_id: str, wrapped: ToolResult) -> ToolResult:
        return tool.shorten(wrapped)

    def step(self, run: Any, key: str, function: Callable[[], Any]) -> Callable[[], Any]:
        """What gives the value of a step that is not pure."""
        return function
