"""When an attempt at one model may start."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar

import anyio

# An inner wrapper may make a side call during an attempt. It shares that attempt's slot, or it could wait for ever.
_held: ContextVar[tuple[Throttle, ...]] = ContextVar("seamline_retry_held", default=())


class Throttle:
    def __init__(self, requests_per_minute: float | None, max_concurrency: int | None) -> None:
        self._interval = 60 / requests_per_minute if requests_per_minute else 0
        self._slots = anyio.Semaphore(max_concurrency, fast_acquire=True) if max_concurrency else None
        self._queue = anyio.Lock(fast_acquire=True)
        self._not_before: float | None = None

    @property
    def active(self) -> bool:
        """False while `turn` would have nothing to do."""
        return bool(self._interval or self._slots)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if self._slots and self not in _held.get():
                await stack.enter_async_context(self._slots)
                stack.callback(_held.reset, _held.set((*_held.get(), self)))
            async with self._queue:  # a start is booked only when it is due, so a cancelled waiter wastes none
                while self._not_before is not None and self._not_before > anyio.current_time():
                    await anyio.sleep_until(self._not_before)
                self._not_before = anyio.current_time() + self._interval if self._interval else None
            yield
