"""The interface through which a plugin adds its own check to `kernel doctor`."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

if TYPE_CHECKING:
    from seamline import Agent


@runtime_checkable
class Diagnosable(Protocol):
    """A plugin that can check whether it would work here. It needs only the method, and no import of this."""

    def diagnose(self, agent: Agent[Any]) -> Awaitable[None] | None:
        """Raise `ConfigError`, with cause and remedy, for a problem. It may be sync or async.

        `kernel doctor` calls it once, with no lifespan open. It must use no network and change nothing.
        An exception is reported as this plugin's problem, and the other checks still run.
        """
