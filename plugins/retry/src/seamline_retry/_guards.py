"""What stands between an agent's runs and one model."""

from __future__ import annotations

import anyio

from seamline import ModelError, Run
from seamline_retry._breaker import Breaker
from seamline_retry._throttle import Throttle


class Guards:
    """An outage concerns everybody. A rate limit concerns one tenant, who may have a key of its own."""

    def __init__(self, breaker_failures: int, breaker_cooldown: float, throttle: Throttle) -> None:
        self.throttle = throttle
        self._breaker_options = (breaker_failures, breaker_cooldown)
        self._outage = Breaker(*self._breaker_options)
        self._rate_limited: dict[str, Breaker] = {}  # by tenant, while its calls fail
        self._held_until: dict[str, float] = {}  # by tenant

    def admit(self, run: Run, model: str) -> None:
        if run.tenant in self._rate_limited:
            self._rate_limited[run.tenant].admit(run, model)
        self._outage.admit(run, model)

    def answered(self, run: Run) -> None:
        self._outage.answered()
        self._rate_limited.pop(run.tenant, None)

    def failed(self, run: Run, error: ModelError) -> None:
        if error.kind == "rate_limit":
            self._rate_limited.setdefault(run.tenant, Breaker(*self._breaker_options)).failed(run, error)
        else:
            self._outage.failed(run, error)

    def hold(self, run: Run, seconds: float) -> None:
        until = anyio.current_time() + seconds
        self._held_until[run.tenant] = max(until, self._held_until.get(run.tenant, until))

    def is_held(self, run: Run) -> bool:
        if run.tenant in self._held_until and self._held_until[run.tenant] <= anyio.current_time():
            del self._held_until[run.tenant]
        return run.tenant in self._held_until

    async def wait_out_hold(self, run: Run) -> None:
        while self.is_held(run):
            await anyio.sleep_until(self._held_until[run.tenant])
