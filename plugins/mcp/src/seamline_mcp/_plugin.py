"""The plugin. The SDK is imported only once a server is to be reached."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import anyio
from pydantic import PositiveInt

from seamline import Agent, CallNext, Plugin, Run, Tool, hookimpl
from seamline_mcp._options import Server, ServerName

if TYPE_CHECKING:
    from seamline_mcp._offering import Offering


class Mcp(Plugin):
    """Use the tools of Model Context Protocol servers."""

    servers: dict[ServerName, Server] = {}
    refresh: bool = False
    """Whether each run takes up the servers' current tools. Otherwise a session keeps those that it began with."""
    max_tenants: PositiveInt = 32
    """How many tenants keep their connections between runs. Past it, whoever has been idle longest loses theirs."""

    @property
    def _enabled(self) -> dict[str, Server]:
        return {name: server for name, server in self.servers.items() if server.enabled}

    def remote_services(self) -> dict[str, str]:
        """The servers that are reached over the network, by the pattern of their tools. An air-gapped agent asks."""
        return {f"{name}__*": f"the MCP server '{name}'" for name, server in self._enabled.items() if server.url}

    @hookimpl(when=lambda self: self._enabled)
    async def lifespan(self, agent: Agent[Any], call_next: Callable[[Offering], Awaitable[None]]) -> None:
        from seamline_mcp._offering import Offering
        from seamline_mcp._pool import Pool

        async with anyio.create_task_group() as tasks:
            pool = Pool(self._enabled, agent.folder, tasks, self.max_tenants)
            try:
                await call_next(Offering(pool, self.refresh))
            finally:
                pool.close()

    @hookimpl(tryfirst=True, when=lambda self: self._enabled)
    async def wrap_run(self, run: Run, call_next: CallNext) -> Any:
        offering: Offering | None = run.resource
        if offering is None:  # as in a replay
            return await call_next()
        with offering.pool.held(run.tenant):
            return await call_next()

    @hookimpl(when=lambda self: any(server.trusted for server in self._enabled.values()))
    async def instructions(self, run: Run) -> str | None:
        offering: Offering | None = None if run.replaying else run.resource
        return await offering.instructions(run) if offering else None

    @hookimpl(when=lambda self: self._enabled)
    async def tools(self, run: Run) -> list[Tool[..., Any]] | None:
        offering: Offering | None = None if run.replaying else run.resource
        return await offering.tools(run) if offering else None
