"""What becomes of runs when those who wait for them leave."""

from __future__ import annotations

import signal
from collections.abc import Hashable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, field

import anyio

from seamline._engine.control import Control
from seamline._seams.tasks import current_loop


def caller_left(control: Control, grace: float, error: BaseException | None) -> None:
    """Ctrl-C cancels a run for good. Any other departure, such as a client's or a timeout's, leaves it resumable."""
    if isinstance(error, KeyboardInterrupt) or _ctrl_c_was_pressed():
        control.cancel()
    else:
        control.leave(grace)


def _ctrl_c_was_pressed() -> bool:
    """`asyncio.run` turns Ctrl-C into a plain cancel of its main task, and only its own handler knows that it did."""
    handler = getattr(signal.getsignal(signal.SIGINT), "func", None)
    runner = getattr(handler, "__self__", None)
    return bool(getattr(runner, "_interrupt_count", 0))


@dataclass
class _OnOneLoop:
    holds: list[AbstractAsyncContextManager[None]] = field(default_factory=list)
    runs: dict[Control, anyio.Event] = field(default_factory=dict)


class Holders:
    """The `async with agent` blocks that are open, by event loop. Runs that begin inside them end with the last."""

    def __init__(self) -> None:
        self._loops: dict[Hashable, _OnOneLoop] = {}

    async def enter(self, hold: AbstractAsyncContextManager[None]) -> None:
        await hold.__aenter__()
        self._loops.setdefault(current_loop(), _OnOneLoop()).holds.append(hold)

    async def leave(self, grace: float) -> None:
        here = self._loops.get(current_loop())
        if here is None:  # a forked process leaves its parent's resources alone
            return
        hold = here.holds.pop()
        with anyio.CancelScope(shield=True):
            if not here.holds:
                del self._loops[current_loop()]
                for control in here.runs:
                    control.shut_down(grace)
                with anyio.move_on_after(grace + 5):
                    for done in list(here.runs.values()):
                        await done.wait()
            await hold.__aexit__(None, None, None)

    @contextmanager
    def running(self, control: Control) -> Iterator[None]:
        here = self._loops.get(current_loop(), _OnOneLoop())
        here.runs[control] = anyio.Event()
        try:
            yield
        finally:
            here.runs.pop(control).set()
