"""The runs that this process executes. They belong to the server, so they outlive the requests that began them."""

from __future__ import annotations

import anyio
from anyio.abc import TaskGroup

from seamline_web._attempt import Action, Attempt
from seamline_web._readings import Readings
from seamline_web._refusals import Refusal

KEPT_FEEDS, KEPT_BYTES = 1_000, 32_000_000
Key = tuple[str, str, str]  # agent, tenant and run


class Runner:
    def __init__(self, tasks: TaskGroup, max_runs: int) -> None:
        self.closing = False
        self.readings = Readings()
        self._tasks = tasks
        self._max_runs = max_runs
        self._live: dict[Key, list[Attempt]] = {}  # all but one of a key are about to be refused, or to end
        self._kept: dict[Key, Attempt] = {}
        self._count = 0
        self._kept_bytes = 0

    def check_room(self) -> None:
        if self.closing:
            raise Refusal(503, "The server is shutting down. Try again once it is back.", {"Retry-After": "5"})
        if self._count >= self._max_runs:
            message = (
                f"{self._max_runs} run(s) are in progress, which is the limit. Try again later, or raise max_runs."
            )
            raise Refusal(429, message, {"Retry-After": "1"})

    def start(self, attempt: Attempt, action: Action) -> None:
        self.check_room()
        self._live.setdefault(attempt.key, []).append(attempt)
        self._count += 1
        self._tasks.start_soon(self._execute, attempt, action)

    def attempts(self) -> list[Attempt]:
        return [attempt for same in self._live.values() for attempt in same]

    def live(self, key: Key) -> Attempt | None:
        return next((attempt for attempt in reversed(self._live.get(key, ())) if attempt.started), None)

    def with_feed(self, key: Key) -> Attempt | None:
        """The run's latest attempt, if a new reader may be given its feed."""
        attempt = self.live(key) or self._kept.get(key)
        if attempt and attempt.quotes_held_text:
            return None
        return attempt

    def forget(self, tenant: str, session_id: str) -> None:
        self.readings.forget(tenant, session_id)
        for key in [key for key, kept in self._kept.items() if (key[1], kept.session_id) == (tenant, session_id)]:
            self._drop(key)

    async def drain(self, seconds: float) -> None:
        """Begin no more. Runs get some seconds to end, and the rest are stopped so that they can be resumed."""
        self.closing = True
        attempts = self.attempts()
        with anyio.move_on_after(seconds):
            for attempt in attempts:
                await attempt.done.wait()
        for attempt in attempts:
            attempt.conversation.leave()
        for attempt in attempts:
            await attempt.done.wait()

    async def _execute(self, attempt: Attempt, action: Action) -> None:
        key = attempt.key
        try:
            with anyio.CancelScope(shield=True):  # only `drain` stops a run, once it has had its time
                await attempt.execute(action)
        finally:
            self._count -= 1
            self._live[key].remove(attempt)
            if not self._live[key]:
                del self._live[key]
        if attempt.started:
            self._drop(key)
        if attempt.started and not attempt.quotes_held_text:
            self._kept[key] = attempt
            self._kept_bytes += attempt.feed.size
            while len(self._kept) > KEPT_FEEDS or self._kept_bytes > KEPT_BYTES:
                self._drop(next(iter(self._kept)))

    def _drop(self, key: Key) -> None:
        attempt = self._kept.pop(key, None)
        if attempt:
            self._kept_bytes -= attempt.feed.size
