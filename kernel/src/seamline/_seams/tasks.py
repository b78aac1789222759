"""The concurrency that hooks and tools need, and that anyio leaves to its users."""

from __future__ import annotations

import asyncio
import inspect
import math
import os
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Sequence
from typing import Any, TypeVar

import anyio

from seamline._values.errors import Paused, Stopped, most_severe

T = TypeVar("T")
_detached: set[object] = set()  # asyncio keeps only weak references to its tasks


def current_loop() -> Hashable | None:
    """What tells this event loop from every other, a forked process's copy of it included. None if none is running."""
    try:
        return os.getpid(), anyio.lowlevel.current_token().native_token
    except RuntimeError:
        return None


def detach(function: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Start a task that belongs to no task group. It must not raise, and whoever starts it must see to its end."""
    if type(anyio.lowlevel.current_token().native_token).__module__.startswith("trio"):
        import contextvars

        import trio

        trio.lowlevel.spawn_system_task(function, context=contextvars.copy_context())
    else:
        task = asyncio.ensure_future(function())
        _detached.add(task)
        task.add_done_callback(_detached.discard)


async def uninterrupted(
    function: Callable[[], Awaitable[T]], on_interruption: Callable[[BaseException], None] | None = None
) -> T:
    """Run a function to its end, whatever cancels the caller. The caller's cancellation is raised afterwards.

    The function gets a task of its own, because asyncio's `Task.cancel` goes through anyio's shields.
    """
    done = anyio.Event()
    values: list[T] = []
    errors: list[BaseException] = []

    async def host() -> None:
        try:
            values.append(await function())
        except BaseException as error:
            errors.append(error)
        done.set()

    detach(host)
    # Without a listener, a cancel scope need not be noticed here: it is still cancelled at the caller's next await.
    shield = on_interruption is None
    while not done.is_set():
        try:
            with anyio.CancelScope(shield=shield):
                await done.wait()
        except (anyio.get_cancelled_exc_class(), KeyboardInterrupt) as interruption:
            errors.insert(0, interruption)
            shield = True
            if on_interruption:
                on_interruption(interruption)
    if errors:
        raise errors[0]
    return values[0]


def block_on(function: Callable[[], Awaitable[T]]) -> T:
    """Run async code from sync code: in another thread if this one has a loop running, as a notebook's has."""
    try:
        anyio.get_cancelled_exc_class()  # this also works in a forked child, where anyio.run would refuse to start
    except RuntimeError:
        pass
    else:
        with anyio.from_thread.start_blocking_portal() as portal:
            return portal.call(function)
    return anyio.run(function)


async def call_anything(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call an async function here, and any other in a thread, which a cancel abandons."""
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        # Each call has a thread at once. In a shared pool it would be "started", with its timeout running, while it
        # only waited. The list keeps anyio from refusing a function that returns a coroutine.
        (result,) = await anyio.to_thread.run_sync(
            lambda: [function(*args, **kwargs)], abandon_on_cancel=True, limiter=anyio.CapacityLimiter(math.inf)
        )
        return await resolved(result)
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and not task.cancelling():
            raise RuntimeError("something that it awaited was cancelled") from error
        raise


async def resolved(result: Any) -> Any:
    """What a function that may be sync or async has given."""
    if inspect.isawaitable(result):
        return await result
    return result


async def gather(jobs: Sequence[Callable[[], Awaitable[T]]], limit: int | None = None) -> list[T]:
    """Run jobs side by side, at most `limit` at once, and give their results in order.

    If one fails, stops or pauses, that is raised once the others have run to their end, so no effect is cut short.
    """
    if len(jobs) == 1:
        return [await jobs[0]()]
    results: list[Any] = [None] * len(jobs)
    raised: list[BaseException] = []
    remaining = enumerate(jobs)  # shared, so each job is taken by one worker

    async def work() -> None:
        for index, job in remaining:
            try:
                results[index] = await job()
            except (Exception, Paused, Stopped) as error:
                raised.append(error)

    async with anyio.create_task_group() as tasks:
        for _ in jobs[: limit or None]:
            tasks.start_soon(work)
    if raised:
        raise most_severe(BaseExceptionGroup("", raised))
    return results
