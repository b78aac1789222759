"""A timeout that measures the server, and so stands still while a person is being asked."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import anyio


class Clock:
    def __init__(self, seconds: float) -> None:
        self.scope = anyio.CancelScope(deadline=anyio.current_time() + seconds)
        self._left, self._holds = seconds, 0

    @contextmanager
    def held(self) -> Iterator[None]:
        if not self._holds:
            self._left, self.scope.deadline = self.scope.deadline - anyio.current_time(), math.inf
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            if not self._holds:
                self.scope.deadline = anyio.current_time() + self._left
