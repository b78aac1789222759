"""The thread that waits for the disk.

Each call of an ordinary tool needs a flush, and a trip through anyio's pool costs more CPU than the flush itself.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import anyio


class Flusher:
    """Runs jobs in turn. A job goes on if whoever waits for it is cancelled."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], None], list[BaseException], Callable[[], None]] | None] = (
            SimpleQueue()
        )
        self._thread: threading.Thread | None = None

    async def run(self, job: Callable[[], None]) -> None:
        if not self._thread:
            thread = threading.Thread(target=self._serve, name="seamline-sqlite flush", daemon=True)
            thread.start()
            self._thread = thread
        raised: list[BaseException] = []
        done = anyio.Event()
        loop: Any = anyio.lowlevel.current_token().native_token
        call_soon = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon  # asyncio's, or trio's
        self._jobs.put((job, raised, lambda: call_soon(done.set)))
        await done.wait()
        if raised:
            raise raised.pop()

    def _serve(self) -> None:
        for job, raised, report in iter(self._jobs.get, None):
            try:
                job()
            except BaseException as error:
                raised.append(error)
            with suppress(RuntimeError):  # the loop has ended
                report()

    def close(self) -> None:
        """Blocks until the jobs that were given are done. Give no more."""
        if self._thread:
            self._jobs.put(None)
            self._thread.join()
