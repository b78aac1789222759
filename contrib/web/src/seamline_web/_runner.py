"""The runs that this process executes. They belong to the server, so they outlive the requests that began them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import anyio
from anyio.abc import TaskGroup

from seamline import Agent, Stream
from seamline.journal import Journal
from seamline_web._attempt import Attempt
from seamline_web._refusals import Refusal

KEPT_FEEDS, KEPT_BYTES = 1_000, 32_000_000
Key = tuple[str, str, str]  # agent, tenant and run


class Runner:
    def __init__(self, tasks: TaskGroup, max_runs: int) -> None:
        self.closing = False
        self._tasks, self._max_runs = tasks, max_runs
        self._live: dict[Key, list[Attempt]] = {}  # all but one of a key are about to be refused, or to end
        self._kept: dict[Key, Attempt] = {}
        self._count = self._kept_bytes = 0

    async def begin(
        self, agent: Agent[Any], journal: Journal, tenant: str, start: Callable[[], Stream[Any]]
    ) -> Attempt:
        """Returns once the run has begun or was refused."""
        if self.closing:
            raise Refusal(503, "The server is shutting down. Try again once it is back.", {"Retry-After": "5"})
        if self._count >= self._max_runs:
            message = f"{self._max_runs} run(s) are going on, which is the limit. Try again later, or raise max_runs."
            raise Refusal(429, message, {"Retry-After": "1"})
        attempt = Attempt(start(), journal, tenant, agent.shutdown_grace)
        self._live.setdefault(key := (agent.name, tenant, attempt.run_id), []).append(attempt)
        self._count += 1
        self._tasks.start_soon(self._attend, key, attempt)
        await attempt.decided.wait()
        return attempt

    def live(self, key: Key) -> Attempt | None:
        return next((attempt for attempt in reversed(self._live.get(key, ())) if attempt.session_id), None)

    def latest(self, key: Key) -> Attempt | None:
        return self.live(key) or self._kept.get(key)

    def forget(self, tenant: str, session_id: str) -> None:
        for key in [key for key, kept in self._kept.items() if (key[1], kept.session_id) == (tenant, session_id)]:
            self._drop(key)

    async def drain(self, seconds: float) -> None:
        """Begin no more. Runs get some seconds to end, and the rest are stopped so that they can be resumed."""
        self.closing = True
        attempts = [attempt for same in self._live.values() for attempt in same]
        with anyio.move_on_after(seconds):
            for attempt in attempts:
                await attempt.done.wait()
        for attempt in attempts:
            if attempt.stream:
                attempt.stream.shut_down(attempt.grace)
        for attempt in attempts:
            await attempt.done.wait()

    async def _attend(self, key: Key, attempt: Attempt) -> None:
        try:
            with anyio.CancelScope(shield=True):  # a cancel would end the run for good; `drain` only stops it
                await attempt.attend()
        finally:
            self._count -= 1
            self._live[key].remove(attempt)
            if not self._live[key]:
                del self._live[key]
        if attempt.session_id:
            self._drop(key)
            self._kept[key] = attempt
            self._kept_bytes += attempt.feed.size
            while len(self._kept) > KEPT_FEEDS or self._kept_bytes > KEPT_BYTES:
                self._drop(next(iter(self._kept)))

    def _drop(self, key: Key) -> None:
        if attempt := self._kept.pop(key, None):
            self._kept_bytes -= attempt.feed.size
