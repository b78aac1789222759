"""Calling sync nodes in threads.

A trip through anyio's pool costs more than all the rest of a visit. So when nodes follow each other closely, one of
the pool's threads stays a moment for the next. It is still anyio's, so `anyio.from_thread` works in it.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context, copy_context
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

import anyio
from anyio.abc import TaskGroup

STAY_SECONDS = 0.02


async def call_in_pool(function: Callable[[], Any]) -> Any:
    """A cancel abandons the thread."""
    (value,) = await anyio.to_thread.run_sync(lambda: [function()], abandon_on_cancel=True)
    return await value if inspect.isawaitable(value) else value


class Threads:
    """For one run, within `during`. Only the run's own cancellation reaches the thread that stays."""

    _tasks: TaskGroup

    def __init__(self) -> None:
        loop: Any = anyio.lowlevel.current_token().native_token
        self._on_loop = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon  # asyncio's, or trio's
        self._pool = anyio.to_thread.current_default_thread_limiter()
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._context: Context | None = None  # what the staying thread began with, if there is one
        self._busy, self._last_ended = False, -math.inf

    async def during(self, work: Callable[[], Awaitable[None]]) -> None:
        failure = None
        async with anyio.create_task_group() as self._tasks:
            try:
                await work()
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:  # raised below, so that it is not put in a group
                failure = error
            finally:
                if self._context is not None:
                    self._jobs.put(None)
                    self._tasks.cancel_scope.cancel()
        if failure is not None:
            raise failure

    async def call(self, function: Callable[[], Any]) -> Any:
        await anyio.lowlevel.checkpoint_if_cancelled()
        try:
            if self._busy or monotonic() > self._last_ended + STAY_SECONDS or not self._pool.available_tokens:
                return await call_in_pool(function)
            if self._context is None:
                self._context = copy_context()
                self._tasks.start_soon(self._host)
            elif not _same(self._context, copy_context()):
                return await call_in_pool(function)
            value = await self._hand_over(function)
            return await value if inspect.isawaitable(value) else value
        finally:
            self._last_ended = monotonic()

    async def _hand_over(self, function: Callable[[], Any]) -> Any:
        done, returned, raised = anyio.Event(), list[Any](), list[BaseException]()

        def job() -> None:
            try:
                returned.append(copy_context().run(function))
            except BaseException as error:
                raised.append(error)
            with suppress(RuntimeError):  # the loop has ended
                self._on_loop(done.set)

        self._busy = True  # for good, if this is cancelled
        self._jobs.put(job)
        await done.wait()
        self._busy = False
        if raised:
            raise raised.pop()
        return returned[0]

    async def _host(self) -> None:
        def serve() -> None:
            with suppress(Empty):
                while job := self._jobs.get(timeout=STAY_SECONDS):
                    job()

        await call_in_pool(serve)
        while not self._jobs.empty():  # given just as the thread left
            await call_in_pool(serve)
        self._context = None


def _same(old: Context, new: Context) -> bool:
    return len(old) == len(new) and all(name in old and old[name] is value for name, value in new.items())
