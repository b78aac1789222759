"""An attempt whose model says nothing: telling the user of the wait, and ending it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic
from typing import cast

import anyio

from seamline import CallNext, ModelError, Response, Run
from seamline.events import ArgumentsDelta, ReasoningDelta, TextDelta, UsageCounted

FIRST_NOTICE_SECONDS = 20.0  # later ones come each time the silence has doubled
_SLACK = 0.05  # moving a deadline costs a timer, so it moves only once in this part of the timeout


@dataclass(eq=False)
class Wait:
    """An attempt that is under way. `since` is when it began, or last heard from the model.

    `silent_for` is set when it ends: how long the model had then said nothing.
    """

    run: Run
    model: str
    since: float
    announced_at: float = -math.inf
    silent_for: float = 0


class Waits:
    """The attempts of one agent. A single task looks at them all, so that an attempt needs no timer of its own."""

    def __init__(self) -> None:
        self._waits: set[Wait] = set()

    @contextmanager
    def watching(self, run: Run, model: str) -> Iterator[Wait]:
        wait = Wait(run, model, monotonic())
        self._waits.add(wait)
        try:
            yield wait
        finally:
            self._waits.remove(wait)

    async def announce(self) -> None:
        while True:
            await anyio.sleep(FIRST_NOTICE_SECONDS / 4)
            now = monotonic()
            for wait in list(self._waits):
                seconds = now - wait.since
                if seconds >= max(FIRST_NOTICE_SECONDS, 2 * (wait.announced_at - wait.since)):
                    wait.announced_at = now
                    text = f"Still waiting for {wait.model}, which has sent nothing for {seconds:.0f} s."
                    wait.run.emit("waiting", {"text": text, "model": wait.model, "seconds": round(seconds)})


async def call_watched(call_next: CallNext, wait: Wait, start: float, silence: float) -> Response:
    """One attempt, with `start` seconds for its first delta and `silence` for each later one. 0 is no limit."""
    begun, renew_at = False, -math.inf
    wait.since = monotonic()  # waiting for a turn was not the model's silence

    def watch(event: TextDelta | ReasoningDelta | ArgumentsDelta | UsageCounted) -> None:
        nonlocal begun, renew_at
        if isinstance(event, UsageCounted):  # the provider is done, and an inner wrapper may take its time
            wait.silent_for = max(monotonic() - wait.since, 0)
            scope.deadline = wait.since = math.inf
            renew_at = -math.inf
        elif event.text:  # an empty delta is silence
            wait.since = monotonic()
            if wait.since >= renew_at:
                begun, renew_at = True, wait.since + (silence * _SLACK or math.inf)
                scope.deadline = anyio.current_time() + (silence * (1 + _SLACK) or math.inf)

    with anyio.CancelScope(deadline=anyio.current_time() + (start or math.inf)) as scope:
        return cast(Response, await call_next(on_delta=watch))
    if begun:
        problem = f"was silent for {silence:g} s in mid-reply. Try again, or raise retry.silence_timeout"
    else:
        problem = f"did not begin its reply in {start:g} s. Try again, or raise retry.start_timeout"
    raise ModelError(f"{wait.model} {problem}.", "transport")
