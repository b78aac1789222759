"""Ends a request whose server keeps the connection alive but sends nothing of use."""

import math
from time import monotonic

import anyio

from seamline import Deltas, Usage

# Moving a deadline costs a timer, so it moves only once in this part of the limit, and is set that much later.
_SLACK = 0.05


class Watchdog:
    """Cancels its `scope` once `seconds` have passed with no progress.

    A socket's timeout cannot do this, since each keep-alive line starts it again. `head_start` is the time that
    connecting and sending may take.
    """

    def __init__(self, seconds: float, head_start: float) -> None:
        self._seconds = seconds
        self._next_move = -math.inf
        self.scope = anyio.CancelScope(deadline=anyio.current_time() + head_start + seconds * (1 + _SLACK))

    def progress(self) -> None:
        now = monotonic()
        if now >= self._next_move:
            self._next_move = now + self._seconds * _SLACK
            self.scope.deadline = anyio.current_time() + self._seconds * (1 + _SLACK)

    def bytes_arrived(self, chunk: bytes) -> None:
        """Where the format is unknown, all but blank lines and the comments of server-sent events is progress."""
        if any(line.strip() and not line.startswith(b":") for line in chunk.splitlines()):
            self.progress()


class WatchedDeltas:
    """Passes on each piece of a reply that is not empty, and counts it as progress."""

    def __init__(self, deltas: Deltas, watchdog: Watchdog) -> None:
        self._deltas, self._progress = deltas, watchdog.progress

    def text(self, piece: str) -> None:
        if piece:
            self._progress()
            self._deltas.text(piece)

    def reasoning(self, piece: str) -> None:
        if piece:
            self._progress()
            self._deltas.reasoning(piece)

    def arguments(self, piece: str, *, index: int = 0, name: str = "") -> None:
        if piece or name:  # a call opens with its name alone
            self._progress()
            self._deltas.arguments(piece, index=index, name=name)

    def usage(self, usage: Usage) -> None:
        self._deltas.usage(usage)
