"""Concurrency that anyio leaves to its users."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

import anyio

from seamline._errors import Paused, Stopped

T = TypeVar("T")
_detached: set[object] = set()


def detach(function: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Start a task that belongs to no task group. It must not raise, and whoever starts it must see to its end."""
    if type(anyio.lowlevel.current_token().native_token).__module__.startswith("trio"):
        import contextvars

        import trio

        trio.lowlevel.spawn_system_task(function, context=contextvars.copy_context())
    else:
        import asyncio

        _detached.add(task := asyncio.ensure_future(function()))
        task.add_done_callback(_detached.discard)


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
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    (result,) = await anyio.to_thread.run_sync(lambda: [function(*args, **kwargs)], abandon_on_cancel=True)
    return await result if inspect.isawaitable(result) else result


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
