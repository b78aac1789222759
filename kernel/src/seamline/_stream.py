"""A run's events, with a handle on the run."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Generic, Literal, Self, TypeVar

import anyio

from seamline._engine.execution import Tree
from seamline._engine.tasks import detach, gravest
from seamline._journals.store import Letter
from seamline._values.errors import explain
from seamline._values.messages import Message, Prompt
from seamline._values.result import RunResult
from seamline.events import Event, Finished

T = TypeVar("T")


class Stream(Generic[T]):
    """Iterate over it for the events. It never raises: the last event is `Finished`, whatever happens.

    The run starts on first use. Leaving `async with stream`, or abandoning a bare `async for`, cancels it. Call the
    methods from the event loop's thread.
    """

    def __init__(self, tree: Tree, drive: Callable[[], Awaitable[RunResult[T]]]) -> None:
        self.run_id, self._tree, self._drive = tree.run_id, tree, drive
        self.result: RunResult[T] | None = None
        self._events: deque[Event] = deque()
        self._arrival: anyio.Event | None = None
        self._done: anyio.Event | None = None
        self._scope: anyio.CancelScope | None = None
        self._entered = False
        tree.listener = self._push

    def cancel(self) -> None:
        """End the run for good. Text streamed so far is kept as a draft."""
        self._tree.cancel()
        if self._scope and self._tree.root is None and not hasattr(self._tree, "journal"):
            self._scope.cancel()  # still opening resources

    def shut_down(self, grace: float = 10) -> None:
        """Start nothing more, give running tools `grace` seconds, and end `stopped`, so that the run can be resumed."""
        self._tree.shut_down(grace)

    def steer(self, message: Prompt) -> bool:
        """Give the model a message at its next turn. False if the run is over."""
        return self._send("steer", message)

    def follow_up(self, message: Prompt) -> bool:
        """Give the model a message when it would otherwise finish. False if the run is over."""
        return self._send("follow_up", message)

    async def wait(self) -> RunResult[T]:
        """The result, of any status."""
        await self._start().wait()
        assert self.result
        return self.result

    async def __aenter__(self) -> Self:
        self._entered = True
        self._start()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self.result is None:
            self.cancel()
            with anyio.CancelScope(shield=True):
                await self.wait()

    async def __aiter__(self) -> AsyncIterator[Event]:
        self._start()
        try:
            while self._events or self.result is None:
                if self._events:
                    yield self._events.popleft()
                else:
                    self._arrival = anyio.Event()
                    await self._arrival.wait()
        finally:
            if not self._entered:
                await self.__aexit__()

    def _send(self, kind: Literal["steer", "follow_up"], message: Prompt) -> bool:
        if is_open := self.result is None and not self._tree.over:
            self._tree.letters.append(Letter(kind, self.run_id, Message.user(message)))
        return is_open

    def _push(self, event: Event) -> None:
        self._events.append(event)
        if self._arrival:
            self._arrival.set()
            self._arrival = None

    def _start(self) -> anyio.Event:
        if self._done is None:
            self._done = anyio.Event()
            detach(self._run)
        return self._done

    async def _run(self) -> None:
        result: RunResult[T] = RunResult("cancelled", self.run_id, self._tree.session_id)
        try:
            with anyio.CancelScope() as self._scope:
                result = await self._drive()
        except (Exception, BaseExceptionGroup) as raised:
            error = gravest(raised)
            result = RunResult("failed", self.run_id, self._tree.session_id, error=explain(error), exception=error)
        finally:
            self.result = result
            self._push(Finished(result, run_id=result.run_id))
            self._start().set()
