"""The run on whose behalf a provider is being called. A provider's methods are not given the run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from seamline import Run

# A list that is emptied afterwards, since a task that was started meanwhile keeps its context and may serve others.
_calling: ContextVar[list[Run] | None] = ContextVar("seamline_http_calling_run", default=None)


def calling_run() -> Run | None:
    """The run whose model call, hook or tool is in progress."""
    held = _calling.get()
    return held[0] if held else None


async def on_behalf_of(run: Run, work: Callable[[], Awaitable[Any]]) -> Any:
    held = [run]
    token = _calling.set(held)
    try:
        return await work()
    finally:
        held.clear()
        _calling.reset(token)
