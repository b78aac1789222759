"""A circuit breaker."""

from __future__ import annotations

import math

import anyio

from seamline import ModelError, Run


class Breaker:
    """Counts calls that were given up, not attempts, so that a brief fault under many runs does not open it."""

    def __init__(self, threshold: int, cooldown: float) -> None:
        self._threshold, self._cooldown = threshold or math.inf, cooldown
        self._failures = 0
        self._last: ModelError | None = None
        self._last_caller = ("", "")
        self._next_probe = 0.0

    def admit(self, run: Run, model: str) -> None:
        """Raise while it is open, but for one call in each cooldown."""
        if self._last is None or self._failures < self._threshold:
            return
        now = anyio.current_time()
        if (left := self._next_probe - now) > 0:
            # An error may quote a request or name an account, so only its own tenant and user see it.
            is_own = self._last_caller == (run.tenant, run.user)
            last = f" The last error: {self._last}" if is_own else ""
            raise ModelError(
                f"The last {self._failures} calls to {model} failed, so it is not called for another "
                f"{math.ceil(left)} s (retry.breaker_cooldown).{last}",
                self._last.kind,
                retryable=True,
                retry_after=left,
                status=self._last.status,
            )
        self._next_probe = now + self._cooldown

    def answered(self) -> None:
        self._failures, self._last = 0, None

    def failed(self, run: Run, error: ModelError) -> None:
        self._last_caller = (run.tenant, run.user)
        self._failures, self._last = self._failures + 1, error
        self._next_probe = anyio.current_time() + self._cooldown
