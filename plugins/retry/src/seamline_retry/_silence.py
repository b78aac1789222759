"""Ending an attempt whose stream has gone silent."""

from __future__ import annotations

import math
from time import monotonic
from typing import cast

import anyio

from seamline import CallNext, ModelError, Request, Response
from seamline.events import UsageCounted

_SLACK = 0.05  # moving a deadline costs a timer, so it moves only once in this part of the timeout


async def call_watched(call_next: CallNext, request: Request, start: float, silence: float) -> Response:
    """One attempt, with `start` seconds for its first delta and `silence` for each later one. 0 is no limit."""
    if not (start or silence):
        return cast(Response, await call_next())
    begun, renew_at = False, -math.inf

    def watch(event: object) -> None:
        nonlocal begun, renew_at
        if type(event) is UsageCounted:  # the provider is done, and an inner wrapper may take its time
            scope.deadline = math.inf
            renew_at = -math.inf
        elif (now := monotonic()) >= renew_at:
            begun, renew_at = True, now + (silence * _SLACK or math.inf)
            scope.deadline = anyio.current_time() + (silence * (1 + _SLACK) or math.inf)

    with anyio.CancelScope(deadline=anyio.current_time() + start if start else math.inf) as scope:
        return cast(Response, await call_next(on_delta=watch))
    if begun:
        problem = f"was silent for {silence:g} s in mid-reply. Try again, or raise retry.silence_timeout"
    else:
        problem = f"did not begin its reply in {start:g} s. Try again, or raise retry.start_timeout"
    raise ModelError(f"{request.model} {problem}.", "transport")
