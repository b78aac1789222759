"""Blocking work in a thread that can be told to stop."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import TypeVar

import anyio
import anyio.from_thread
import anyio.lowlevel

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

    outcome: Future[T] = Future()
    done, token = anyio.Event(), anyio.lowlevel.current_token()

    def run() -> None:
        try:
            outcome.set_result(work(checkpoint))
        except BaseException as error:
            outcome.set_exception(error)
        if not gone.is_set():
            with suppress(RuntimeError):  # the event loop has just ended
                anyio.from_thread.run_sync(done.set, token=token)

    # Not one of anyio's threads: the interpreter waits for those, so a stalled download would hold up Ctrl-C.
    try:
        threading.Thread(target=run, name="seamline-local", daemon=True).start()
        await done.wait()
        return outcome.result()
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
