"""The plugin: its options, and the loop of attempts."""

from __future__ import annotations

import random
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated

import anyio
from pydantic import Field, NonNegativeInt, PositiveInt

from seamline import CallNext, ModelError, Plugin, Request, Response, Run, hookimpl
from seamline_retry._guards import Guards
from seamline_retry._silence import Wait, Waits, call_watched
from seamline_retry._throttle import Throttle

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_RATE_LIMIT_FACTOR = 8  # such limits are counted by the minute


@dataclass
class _Shared:
    """What an agent's runs have in common."""

    guards: dict[str, Guards]  # by model
    waits: Waits


def _retrying_run(run: Run) -> Run:
    """The run whose agent's retry acts for this one. Only one does, or the attempts would multiply.

    That is the nearest, but one that merely came with a provider gives way to one that somebody chose further up.
    """
    unchosen = None
    member: Run | None = run
    while member:
        wiring = member.agent.wiring
        for name, plugin in wiring.with_role("retry").items():
            # Another kind of retry may not reach descendants, so theirs do not give way to it.
            if name in wiring.listed and (unchosen is None or isinstance(plugin, Retry)):
                return member
            unchosen = unchosen or member
        member = member.parent
    return unchosen or run


class Retry(Plugin):
    """Retry failed model calls, time out silent streams, and limit the rate of requests."""

    before = ("budget",)
    after = ("routing",)

    attempts: Annotated[int, Field(ge=1, le=100)] = 4
    """Attempts for each call, the first included."""
    delay: Seconds = 0.5
    """The first wait, which then doubles."""
    max_delay: Seconds = 30
    """Where the doubling ends."""
    max_retry_after: Seconds = 120
    """The longest `Retry-After` to wait for. With a longer one the call fails at once."""
    silence_timeout: Seconds = 300
    """How long a reply that has begun may be silent. 0 is no limit."""
    start_timeout: Seconds = 0
    """How long a reply may take to begin. 0 is no limit."""
    max_silence: Seconds = 600
    """No attempt follows once the failed ones have ended in this much silence, in all. 0 is no limit."""
    breaker_failures: NonNegativeInt = 3
    """After this many calls to a model in a row have been given up, calls to it fail at once. 0 is never."""
    breaker_cooldown: Seconds = 30
    """How often one call is then let through."""
    requests_per_minute: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """For each model, over all of the agent's runs."""
    max_concurrency: PositiveInt | None = None
    """For each model, over all of the agent's runs."""

    @hookimpl
    async def lifespan(self, call_next: CallNext) -> None:
        def guards() -> Guards:
            throttle = Throttle(self.requests_per_minute, self.max_concurrency)
            return Guards(self.breaker_failures, self.breaker_cooldown, throttle)

        waits = Waits()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(waits.announce)
            await call_next(_Shared(defaultdict(guards), waits))
            tasks.cancel_scope.cancel()

    @hookimpl(inherit=True)
    async def wrap_model_call(self, run: Run, request: Request, call_next: CallNext) -> Response:
        if run.replaying or (run.parent and _retrying_run(run).id != run.owner.id):
            return await call_next()  # type: ignore[no-any-return]
        shared: _Shared = run.resource
        guards = shared.guards[request.model]
        guards.admit(run, request.model)
        attempt, silence = 1, 0.0
        while True:
            try:
                with shared.waits.watching(run, request.model) as watched:
                    response = await self._attempt(run, call_next, guards, watched)
            except ModelError as error:
                if not error.retryable or error.kind == "overflow":
                    guards.answered(run)
                    raise
                silence += watched.silent_for
                why = self._reason_to_give_up(error, attempt, silence)
                if why:
                    guards.failed(run, error)
                    error.add_note(why)
                    raise
                wait = self._wait(error, attempt)
                attempt += 1
                self._announce(run, request.model, error, attempt, wait)
            else:
                guards.answered(run)
                return response
            await anyio.sleep(wait)

    async def _attempt(self, run: Run, call_next: CallNext, guards: Guards, wait: Wait) -> Response:
        throttle = guards.throttle
        try:
            while True:
                await guards.wait_out_hold(run)  # not in a turn, where other tenants would wait too
                async with throttle.turn() if throttle.active else nullcontext():
                    if not guards.is_held(run):
                        return await call_watched(call_next, wait, self.start_timeout, self.silence_timeout)
        except ModelError as error:
            if error.kind == "rate_limit" and error.retry_after and error.retry_after <= self.max_retry_after:
                guards.hold(run, error.retry_after)
            raise

    def _reason_to_give_up(self, error: ModelError, attempt: int, silence: float) -> str | None:
        if error.retry_after and error.retry_after > self.max_retry_after:
            return f"the server asks for a wait of {error.retry_after:g} s, which is over retry.max_retry_after"
        if attempt == self.attempts:
            return f"gave up after {attempt} attempt{'s' * (attempt > 1)}"
        if self.max_silence and silence >= self.max_silence:
            return f"gave up after {silence:.0f} s of silence, which is over retry.max_silence"
        return None

    def _wait(self, error: ModelError, attempt: int) -> float:
        backoff = self.delay * 2.0 ** (attempt - 1)
        if error.retry_after and error.retry_after > 0:  # never sooner, and not all runs at the same moment
            return error.retry_after + random.uniform(0, min(backoff, self.max_delay) / 2)
        backoff *= _RATE_LIMIT_FACTOR if error.kind == "rate_limit" else 1
        return min(backoff, self.max_delay) * random.uniform(0.5, 1)

    def _announce(self, run: Run, model: str, error: ModelError, attempt: int, wait: float) -> None:
        facts = {"model": model, "attempt": attempt, "wait": round(wait, 3), "kind": error.kind, "error": str(error)}
        run.record("retry", facts)
        run.emit("retry", {**facts, "text": f"attempt {attempt} of {self.attempts} in {wait:.1f} s: {error}"})
