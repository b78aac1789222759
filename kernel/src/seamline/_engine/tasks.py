"""Concurrency that anyio leaves to its users."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar, cast

import anyio

from seamline._values.errors import Paused, Stopped

T = TypeVar("T")
_detached: set[object] = set()


def detach(function: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Start a task that belongs to no task group. It must not raise, and whoever starts it must see to its end."""
    if type(anyio.lowlevel.current_token().native_token).__module__.startswith("trio"):
        import contextvars

        import trio

        trio.lowlevel.spawn_system_task(function, context=contextvars.copy_context())
    else:
        _detached.add(task := asyncio.ensure_future(function()))
        task.add_done_callback(_detached.discard)


async def uninterrupted(function: Callable[[], Awaitable[T]]) -> T:
    """Clean up to the end, whatever cancels the caller: asyncio's own `Task.cancel` goes through anyio's shields."""
    done, outcome, interruption = anyio.Event(), list[Any](), None

    async def host() -> None:
        try:
            outcome.append(await function())
        except BaseException as error:
            outcome.append(error)
        done.set()

    detach(host)
    with anyio.CancelScope(shield=True):
        while not done.is_set():
            try:
                await done.wait()
            except asyncio.CancelledError as error:
                interruption = error
    if interruption or isinstance(outcome[0], BaseException):
        raise interruption or outcome[0]
    return cast(T, outcome[0])


def block_on(function: Callable[[], Awaitable[T]]) -> T:
    """Run from sync code: on a loop in another thread if this thread has one running, as a notebook's has."""
    try:
        anyio.lowlevel.current_token()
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
        (result,) = await anyio.to_thread.run_sync(lambda: [function(*args, **kwargs)], abandon_on_cancel=True)
        return await result if inspect.isawaitable(result) else result
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and not task.cancelling():
            raise RuntimeError("something that it awaited was cancelled") from error
        raise


async def gather(jobs: Sequence[Callable[[], Awaitable[T]]], limit: int | None = None) -> list[T]:
    """Run jobs side by side, at most `limit` at once, and give their results in order.

    If one fails, stops or pauses, that is raised once the others have run to their end, so no effect is cut short.
    """
    if len(jobs) == 1:
        return [await jobs[0]()]
    results: list[Any] = [None] * len(jobs)
    raised: list[BaseException] = []
    remaining = enumerate(jobs)

    async def work() -> None:
        for index, job in remaining:
            try:
                results[index] = await job()
            except (Exception, Paused, Stopped) as error:
                raised.append(error)

    async with anyio.create_task_group() as tasks:
        for _ in range(min(len(jobs), limit or len(jobs))):
            tasks.start_soon(work)
    if raised:
        raise gravest(BaseExceptionGroup("", raised))
    return results


def gravest(error: BaseException) -> BaseException:
    """Of a group: a failure, else a stop, else a pause."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    return min(map(gravest, error.exceptions), key=lambda leaf: (isinstance(leaf, Paused), isinstance(leaf, Stopped)))
