"""Waiting for something that another thread's event loop does."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio

CallSoon = Callable[[Callable[[], object]], None]


def this_loop() -> CallSoon:
    """A function with which any thread can have the running event loop call something."""
    loop: Any = anyio.lowlevel.current_token().native_token
    schedule = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon  # asyncio's, or trio's

    def call_soon(callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the loop has ended
            schedule(callback)

    return call_soon


class Slots:
    """A semaphore that serves all the event loops of a process, in order of arrival. Its size may change."""

    def __init__(self) -> None:
        self._size = self.taken = 0
        self._queue: deque[tuple[CallSoon, anyio.Event]] = deque()
        self._lock = threading.Lock()

    def resize(self, size: int) -> None:
        with self._lock:
            self._size = size
            self._admit()

    async def acquire(self, seconds: float = math.inf) -> bool:
        """Whether a slot came free within so many seconds."""
        with self._lock:
            if self.taken < self._size:
                self.taken += 1
                return True
            admitted = anyio.Event()
            waiter = (this_loop(), admitted)
            self._queue.append(waiter)
        with anyio.move_on_after(seconds):
            try:
                await admitted.wait()
            except BaseException:
                self._withdraw(waiter)
                raise
            return True
        return False

    def release(self) -> None:
        with self._lock:
            self.taken -= 1
            self._admit()

    def _withdraw(self, waiter: tuple[CallSoon, anyio.Event]) -> None:
        with self._lock:
            if waiter in self._queue:
                self._queue.remove(waiter)
                return
        self.release()  # its turn had just come

    def _admit(self) -> None:
        while self._queue and self.taken < self._size:
            call_soon, admitted = self._queue.popleft()
            self.taken += 1
            call_soon(admitted.set)
