"""Plugins' open resources.

A resource is shared by all the runs and agents that use the same plugin instance on one event loop. Another loop, or a
forked process, opens its own.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio

from seamline._seams.dispatch import Hook, log
from seamline._seams.tasks import current_loop, detach, uninterrupted
from seamline._seams.wiring import Wiring
from seamline._values.errors import PluginError, explain, most_severe

_open: dict[Hashable, _Lifespan] = {}


class _Lifespan:
    """One `lifespan` hook while it runs. It has a task of its own, since the run that opens it seldom closes it."""

    def __init__(self, hook: Hook, agent: object) -> None:
        self.users = 0
        self.resource: Any = None
        self.error: BaseException | None = None
        self.ready = anyio.Event()
        self._unused = anyio.Event()
        self._closed = anyio.Event()
        self._scope = anyio.CancelScope()
        detach(partial(self._host, hook, agent))

    async def _host(self, hook: Hook, agent: object) -> None:
        try:
            with self._scope:
                await hook.call({"agent": agent, "call_next": self._hold})
        except Exception as error:
            self.error = most_severe(error)
            if self.ready.is_set():
                log.warning("Plugin '%s' failed: %s", hook.plugin, explain(self.error), exc_info=True)
        finally:
            if not self.ready.is_set() and not self.error:
                self.error = PluginError(f"Plugin '{hook.plugin}' never awaited call_next in lifespan.")
            self.ready.set()
            self._closed.set()

    async def _hold(self, resource: Any = None) -> None:
        self.resource = resource
        self.ready.set()
        await self._unused.wait()

    async def close(self) -> None:
        self._unused.set()
        if not self.ready.is_set():
            self._scope.cancel()
        await self._closed.wait()


def _key(wiring: Wiring, hook: Hook) -> Hashable:
    return current_loop(), id(wiring.plugins[hook.plugin]), hook.info.method


def resource(wiring: Wiring, name: str) -> Any:
    """What the plugin of that name, or else one with that role, holds open on this event loop."""
    holders = [name] if name in wiring.plugins else wiring.with_role(name)
    for hook in wiring.hooks("lifespan"):
        lifespan = hook.plugin in holders and _open.get(_key(wiring, hook))
        if lifespan:
            return lifespan.resource
    return None


@asynccontextmanager
async def opened(wiring: Wiring, agent: object) -> AsyncIterator[None]:
    """Hold an agent's resources open, opening in order those that nobody holds yet."""
    keys: list[Hashable] = []
    try:
        for hook in wiring.hooks("lifespan"):
            key = _key(wiring, hook)
            if key not in _open:
                _open[key] = _Lifespan(hook, agent)
            lifespan = _open[key]
            lifespan.users += 1
            keys.append(key)
            if not lifespan.ready.is_set():
                await lifespan.ready.wait()
            if lifespan.error:
                raise lifespan.error
        yield
    finally:
        if keys:
            await uninterrupted(partial(_let_go, keys))


async def _let_go(keys: Sequence[Hashable]) -> None:
    for key in reversed(keys):
        _open[key].users -= 1
        if not _open[key].users:
            await _open.pop(key).close()
