"""Delivery that no run waits for: each destination has a bounded queue, and a thread for as long as that has work.

A task would end with the run's event loop, so the run would have to wait for it or lose its last notice.
"""

from __future__ import annotations

import atexit
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from seamline_audit._program import Program, ProgramFailed, complaint

MAX_QUEUED = 1000
EXIT_SECONDS = 1.5
logger = logging.getLogger("seamline.audit")


class Undelivered(Exception):
    """Its text holds no secret."""


class Courier:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._queues: dict[Hashable, deque[Callable[[], None]]] = {}
        self._overflowing: set[Hashable] = set()
        self._programs: set[Program] = set()
        self._gone = False
        self.leaving = threading.Event()
        """Set when the process is about to exit, so there is no time for a retry."""

    def send(self, destination: Hashable, name: str, deliver: Callable[[], None]) -> None:
        with self._changed:
            if destination not in self._queues:
                threading.Thread(target=self._work, args=(destination, name), name="audit notices", daemon=True).start()
                self._queues[destination] = deque(maxlen=MAX_QUEUED)
            queue = self._queues[destination]
            if len(queue) == MAX_QUEUED and destination not in self._overflowing:
                self._overflowing.add(destination)
                logger.warning("audit: %d notices wait for %s, so the oldest are being dropped.", MAX_QUEUED, name)
            queue.append(deliver)

    def flush(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._queues, timeout)

    def run(
        self, command: Sequence[str], data: bytes, timeout: float, folder: Path | None, mask: Callable[[str], str]
    ) -> None:
        """Deliver by a program, which is killed if the process exits first."""
        try:
            with self._changed:
                if self._gone:
                    return
                self._programs.add(program := Program(command, data, timeout, folder))
            try:
                done = program.wait_sync()
            finally:
                with self._changed:
                    self._programs.discard(program)
        except ProgramFailed as error:
            raise Undelivered(f"it {error}") from error
        if done.returncode and not self._gone:
            raise Undelivered(mask(f"it {complaint(done)}"))

    def leave(self) -> None:
        self.leaving.set()
        try:
            if not self.flush(EXIT_SECONDS):
                logger.warning("audit: some notices were not confirmed within %g s of the exit.", EXIT_SECONDS)
        finally:
            with self._changed:
                self._gone = True
                for program in self._programs:
                    program.kill()

    def _work(self, destination: Hashable, name: str) -> None:
        while True:
            with self._changed:
                if not self._queues[destination]:
                    del self._queues[destination]
                    self._overflowing.discard(destination)
                    self._changed.notify_all()
                    return
                deliver = self._queues[destination].popleft()
            try:
                deliver()
            except Exception as error:
                cause = error if isinstance(error, Undelivered) else type(error).__name__
                logger.warning("audit: a notice did not reach %s: %s.", name, cause)


courier = Courier()
atexit.register(courier.leave)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=courier.reset)


def flush_notices(timeout: float = 10) -> bool:
    """Block until each queued notice is delivered or given up. False if `timeout` seconds were not enough."""
    return courier.flush(timeout)
