"""Blocking work in a thread that can be told to stop."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import anyio
import anyio.to_thread

T = TypeVar("T")
Checkpoint = Callable[[], None]


class _Abandoned(BaseException):
    """Unwinds work whose caller has gone."""


async def in_thread(work: Callable[[Checkpoint], T]) -> T:
    """Run `work(checkpoint)`. A cancel returns at once, and makes the work's next `checkpoint()` raise."""
    gone = threading.Event()

    def checkpoint() -> None:
        if gone.is_set():
            raise _Abandoned

    try:
        # A limiter of its own: calls that queue for a model must not use up the threads of sync tools.
        return await anyio.to_thread.run_sync(
            work, checkpoint, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
        )
    finally:
        gone.set()


@contextmanager
def holding(lock: threading.Lock, checkpoint: Checkpoint) -> Iterator[None]:
    while not lock.acquire(timeout=0.1):
        checkpoint()
    try:
        checkpoint()
        yield
    finally:
        lock.release()
