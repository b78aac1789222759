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

_POLL_SECONDS = 0.02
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
                self.unwind(raised)
            finally:
                self.asking.pop(scope).set()
        return types.ElicitResult(action="cancel")

    def unwind(self, raised: BaseException) -> None:
        self.unwinding = self.unwinding or raised
        self.clock.scope.cancel()

    async def stop_asking(self) -> None:
        """No question outlives its call."""
        with anyio.CancelScope(shield=True):
            for scope, done in list(self.asking.items()):
                scope.cancel()
                await done.wait()


class Switchboard:
    """Finds the call that a server's question belongs to, and never shows one run's question to another.

    Among a run's parallel calls, questions wait until each call that is still open must have asked one. Which asked
    which is still unknown, so they are answered together, and a pause at one is a pause for all.
    """

    def __init__(self) -> None:
        self.calls: list[OpenCall] = []
        self._unplaced: list[object] = []  # the run of each question that is waiting
        self._claimed: list[OpenCall] = []

    async def elicit(self, context: Any, params: types.ElicitRequestParams) -> types.ElicitResult | types.ErrorData:
        known = sender.get()
        suspects = [known] if known else list(self.calls)
        if len({call.run for call in suspects}) > 1:
            return _refusal("calls of several runs are open, and it names none")
        if not (suspects := await self._narrow(suspects)):
            return _refusal("no call is open")
        call = min(suspects, key=self._claimed.count)
        self._claimed.append(call)
        try:
            with ExitStack() as stack:
                for each in suspects:
                    stack.enter_context(each.clock.held())
                answer = await call.ask(params)
                while suspects[1:] and (call.run in self._unplaced or any(each.asking for each in suspects)):
                    await anyio.sleep(_POLL_SECONDS)
            if raised := next((each.unwinding for each in suspects if each.unwinding), None):
                for each in filter(self._claimed.count, suspects):
                    each.unwind(raised)
                return types.ElicitResult(action="cancel")
            return answer
        finally:
            self._claimed.remove(call)

    async def _narrow(self, suspects: list[OpenCall]) -> list[OpenCall]:
        self._unplaced.append(run := suspects[0].run if suspects else None)
        try:
            while True:
                suspects = [call for call in suspects if call in self.calls]
                if sum(call not in self._claimed for call in suspects) <= self._unplaced.count(run):
                    return suspects
                await anyio.sleep(_POLL_SECONDS)
        finally:
            self._unplaced.remove(run)


def _refusal(why: str) -> types.ErrorData:
    return types.ErrorData(code=types.INVALID_REQUEST, message=f"The question cannot be asked: {why}.")
