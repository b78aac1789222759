"""A run's events, with a handle on the run."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Generic, Literal, Self, TypeVar

import anyio

from seamline._agent.callers import caller_left
from seamline._agent.partial_output import PartialReader
from seamline._engine.driver import Driver
from seamline._journal.store import Letter
from seamline._seams.tasks import detach, uninterrupted
from seamline._values.errors import explain, most_severe
from seamline._values.messages import Message, Prompt
from seamline._values.result import RunResult
from seamline.events import Event, Finished

T = TypeVar("T")


class Stream(Generic[T]):
    """A run's events, as an async iterator. It never raises: the last event is `Finished`, whatever happens.

    The run starts on first use. Leaving `async with stream`, or abandoning a bare `async for`, stops the run so that it
    can be resumed, after waiting for tools that have started. Call the methods from the event loop's thread.
    """

    def __init__(
        self,
        driver: Driver,
        execute: Callable[[], Awaitable[RunResult[T]]],
        grace: float,
        partial_reader: PartialReader | None = None,
    ) -> None:
        self.run_id = driver.request.run_id
        self.result: RunResult[T] | None = None
        self._driver = driver
        self._execute = execute
        self._grace = grace
        self._partial_reader = partial_reader
        self._events: deque[Event] = deque()
        self._arrival: anyio.Event | None = None
        self._done: anyio.Event | None = None
        self._entered = False
        driver.listener = self._push

    def cancel(self) -> None:
        """End the run permanently. Text streamed so far is kept as a draft."""
        self._driver.control.cancel()

    def shut_down(self, grace: float | None = None) -> None:
        """Stop the run so that it can be resumed. Nothing new starts, and the run ends `stopped`.

        Running tools get `grace` seconds to finish. The default is the agent's `shutdown_grace`.
        """
        if grace is None:
            grace = self._grace
        self._driver.control.shut_down(grace)

    def steer(self, message: Prompt) -> bool:
        """Give the model a message at its next turn. False if the run is over."""
        return self._send("steer", message)

    def follow_up(self, message: Prompt) -> bool:
        """Give the model a message when it would otherwise finish. False if the run is over."""
        return self._send("follow_up", message)

    async def wait(self) -> RunResult[T]:
        """Wait for the run to end, and return its result, whatever its status."""
        await self._start().wait()
        assert self.result
        return self.result

    async def __aenter__(self) -> Self:
        self._entered = True
        self._start()
        return self

    async def __aexit__(
        self, kind: object = None, error: BaseException | None = None, traceback: object = None
    ) -> None:
        if self.result is None:
            caller_left(self._driver.control, self._grace, error)
            await uninterrupted(self.wait)

    async def __aiter__(self) -> AsyncIterator[Event]:
        self._start()
        try:
            while self._events or self.result is None:
                if self._events:
                    yield self._events.popleft()
                else:
                    self._arrival = anyio.Event()
                    await self._arrival.wait()
        except BaseException as error:
            if not self._entered:
                await self.__aexit__(error=error)
            raise

    def _send(self, kind: Literal["steer", "follow_up"], message: Prompt) -> bool:
        inbox = self._driver.inbox
        if self.result or inbox.closed:
            return False
        inbox.unread.append(Letter(kind, self.run_id, Message.user(message)))
        return True

    def _push(self, event: Event) -> None:
        self._events.append(event)
        partial_output = self._partial_reader and self._partial_reader.after(event)
        if partial_output:
            self._events.append(partial_output)
        if self._arrival:
            self._arrival.set()
            self._arrival = None

    def _start(self) -> anyio.Event:
        if self._done is None:
            self._done = anyio.Event()
            detach(self._run)
        return self._done

    async def _run(self) -> None:
        driver = self._driver
        # This stands only if the event loop itself is closed under the run.
        result: RunResult[T] = RunResult("stopped", self.run_id, "", stop_reason="shutdown", stop_kind="shutdown")
        try:
            result = await self._execute()
        except (Exception, BaseExceptionGroup) as raised:
            error = most_severe(raised)
            result = RunResult("failed", self.run_id, driver.request.session_id, error=explain(error), exception=error)
        finally:
            self.result = result
            self._push(Finished(result, run_id=result.run_id, agent=driver.blueprint.name))
            self._start().set()
