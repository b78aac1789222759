"""Plugins' open resources, shared by all the runs and agents that use the same plugin instance on one event loop."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio

from seamline._engine.tasks import detach, gravest, uninterrupted
from seamline._plugins.dispatch import Hook, log
from seamline._values.errors import PluginError, explain

if TYPE_CHECKING:
    from seamline._agent import Agent

_open: dict[object, _Lifespan] = {}


class _Lifespan:
    """Has a task of its own, because the run that opens a resource is seldom the one that closes it."""

    def __init__(self, hook: Hook, agent: Agent[Any]) -> None:
        self.hook, self.agent, self.users = hook, agent, 0
        self.resource: Any = None
        self.error: BaseException | None = None
        self.ready, self.unused, self.closed = anyio.Event(), anyio.Event(), anyio.Event()
        self.scope = anyio.CancelScope()
        detach(self.host)

    async def hold(self, resource: Any = None) -> None:
        self.resource = resource
        self.ready.set()
        await self.unused.wait()

    async def host(self) -> None:
        try:
            with self.scope:
                await self.hook.call({"agent": self.agent, "call_next": self.hold})
        except Exception as error:
            self.error = gravest(error)
            if self.ready.is_set():
                log.warning("Plugin '%s' failed: %s", self.hook.plugin, explain(self.error), exc_info=True)
        finally:
            if not self.ready.is_set():
                self.error = self.error or PluginError(
                    f"Plugin '{self.hook.plugin}' never awaited call_next in lifespan."
                )
            self.ready.set()
            self.closed.set()


def _key(hook: Hook) -> object:
    plugin, function = getattr(hook.function, "__self__", None), getattr(hook.function, "__func__", hook.function)
    return threading.get_ident(), id(plugin), function


def resource(agent: Agent[Any], plugin: str) -> Any:
    for hook in agent._seams["lifespan"].hooks:
        if hook.plugin == plugin and (lifespan := _open.get(_key(hook))):
            return lifespan.resource
    return None


@asynccontextmanager
async def opened(agent: Agent[Any], unless: bool = False) -> AsyncIterator[None]:
    keys: list[object] = []
    try:
        for hook in () if unless else agent._seams["lifespan"].hooks:
            key = _key(hook)
            lifespan = _open[key] = _open.get(key) or _Lifespan(hook, agent)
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


async def _let_go(keys: list[object]) -> None:
    for key in reversed(keys):
        lifespan = _open[key]
        lifespan.users -= 1
        if not lifespan.users:
            del _open[key]
            lifespan.unused.set()
            if not lifespan.ready.is_set():
                lifespan.scope.cancel()
            await lifespan.closed.wait()
