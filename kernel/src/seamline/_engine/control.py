"""Stopping, shutting down and cancelling a run."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import anyio

from seamline._values.result import StopKind

inside_effect = ContextVar("seamline_inside_effect", default=False)
"""Whether this task is running the function of a tool or step that must not be left half done."""


class StopCause(NamedTuple):
    reason: str
    kind: StopKind
    by: str = "kernel"


class Control:
    """The three ways to end a run early. Each also reaches its descendants.

    - `stop`: nothing more starts, and what is running finishes. The run can be resumed.
    - `shut_down`: the same, but what is still running at a deadline is cut short.
    - `cancel`: all is cut short at once, and the run is over for good.

    A root's control exists before its run does, so that a `Stream` can hold it.
    """

    def __init__(self, parent: Control | None = None) -> None:
        self.lineage: tuple[Control, ...] = (*parent.lineage, self) if parent else (self,)
        self.deadline = math.inf
        self.prompts: dict[str, anyio.CancelScope] = {}  # waits for the approver, here or below, by question id
        self._cause: StopCause | None = None
        self._cancelled = False
        self._caller_left = False
        self._effects = 0  # tools and steps that are under way, here or below
        self._opening: anyio.CancelScope | None = None
        self._attempt: anyio.CancelScope | None = None

    @property
    def cause(self) -> StopCause | None:
        """Why this run, or else an ancestor, must stop."""
        for control in reversed(self.lineage):
            if control._cause:
                return control._cause
        return None

    @property
    def cancelled(self) -> bool:
        return any(control._cancelled for control in self.lineage)

    def stop(self, cause: StopCause) -> None:
        self._cause = self._cause or cause
        for prompt in self.prompts.values():
            prompt.cancel()

    def shut_down(self, grace: float, by: str = "kernel") -> None:
        self.deadline = min(self.deadline, anyio.current_time() + grace)
        self.stop(StopCause("shutdown", "shutdown", by))
        self._enforce()

    def leave(self, grace: float) -> None:
        """Shut down because the caller has gone. Nobody would read a reply, so only effects get the grace."""
        self._caller_left = True
        self.shut_down(grace, "caller")

    def cancel(self) -> None:
        self._cancelled = True
        self._enforce()

    def _enforce(self) -> None:
        if self._cancelled or (self._caller_left and not self._effects):
            for scope in filter(None, [self._opening, self._attempt]):
                scope.cancel()
        elif self._attempt:
            self._attempt.deadline = self.deadline

    def opening_scope(self) -> anyio.CancelScope:
        """The scope to open resources in. An earlier stop leaves it alone, so that the run still gets recorded."""
        self._opening = anyio.CancelScope()
        return self._opening

    def attempt_scope(self) -> anyio.CancelScope:
        self._attempt = anyio.CancelScope()
        self._enforce()
        return self._attempt

    @contextmanager
    def effect(self, counts: bool = True) -> Iterator[None]:
        """Surrounds work that must not be cut short just because the caller has left."""
        root = self.lineage[0]
        root._effects += counts
        try:
            yield
        finally:
            root._effects -= counts
            if root._caller_left:
                root._enforce()
