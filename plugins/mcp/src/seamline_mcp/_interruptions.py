"""Requests for input in the revisions up to 2025-11-25, which arrive while a call is open and do not name it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

import anyio
import mcp_types as types

from seamline import Paused, Stopped
from seamline_mcp._clock import Clock

Asker = Callable[[types.ElicitRequestParams], Awaitable[types.ElicitResult]]
sender: ContextVar[OpenCall | None] = ContextVar("sender", default=None)
"""The SDK's streamable HTTP transport handles what arrives on a call's own stream in that call's context."""


class OpenCall:
    """A request in flight. What is raised while asking, a pause above all, cancels it and is kept as `unwinding`."""

    def __init__(self, run: object, ask: Asker, seconds: float) -> None:
        self.run, self.clock, self._ask = run, Clock(seconds), ask
        self.unwinding: BaseException | None = None
        self.asking: dict[anyio.CancelScope, anyio.Event] = {}

    async def ask(self, request: types.ElicitRequestParams) -> types.ElicitResult:
        with anyio.CancelScope() as scope:
            self.asking[scope] = anyio.Event()
            try:
                return await self._ask(request)
            except (Exception, Paused, Stopped) as raised:
                self.unwinding = self.unwinding or raised
                self.clock.scope.cancel()
            finally:
                self.asking.pop(scope).set()
        return types.ElicitResult(action="cancel")

    async def stop_asking(self) -> None:
        """No question outlives its call."""
        with anyio.CancelScope(shield=True):
            for scope, done in list(self.asking.items()):
                scope.cancel()
                await done.wait()


class Switchboard:
    """Finds the call that a server's question belongs to, and never shows one run's question to another."""

    def __init__(self) -> None:
        self.calls: list[OpenCall] = []

    @property
    def busy(self) -> bool:
        return bool(self.calls)

    async def elicit(self, context: Any, params: types.ElicitRequestParams) -> types.ElicitResult | types.ErrorData:
        known = sender.get()
        candidates = [known] if known and known in self.calls else [] if known else list(self.calls)
        if len({call.run for call in candidates}) != 1:
            why = "calls of several runs are open, and it names none" if candidates else "no call is open"
            return types.ErrorData(code=types.INVALID_REQUEST, message=f"The question cannot be asked: {why}.")
        with ExitStack() as stack:
            for call in candidates:
                stack.enter_context(call.clock.held())
            return await min(candidates, key=lambda call: len(call.asking)).ask(params)
