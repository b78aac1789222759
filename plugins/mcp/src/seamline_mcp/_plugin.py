"""The plugin. The SDK is imported only once a server is to be reached."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import anyio.to_thread
from pydantic import PositiveInt

from seamline import Agent, CallNext, Plugin, Run, Tool, hookimpl
from seamline_mcp import _sign_ins
from seamline_mcp._options import Server, ServerName

if TYPE_CHECKING:
    from seamline_mcp._offering import Offering

REMOTE_CONNECTIONS = 256  # they cost a socket each, and no process


class Mcp(Plugin):
    """Use the tools of Model Context Protocol servers."""

    servers: dict[ServerName, Server] = {}
    refresh: bool = False
    """Whether each run takes up the servers' current tools. Otherwise a session keeps those that it began with."""
    max_tenants: PositiveInt = 32
    """How many connections to each server stay open between runs. Unless it is set, a remote server gets 256."""

    @classmethod
    def storage_options(cls) -> tuple[str, ...]:
        """Erasing sign-ins needs no option."""
        return ()

    @hookimpl(optional=True)
    async def erase_user(self, tenant: str, user: str | None) -> None:
        await anyio.to_thread.run_sync(_sign_ins.erase, tenant, user)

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

        remote = self.max_tenants if "max_tenants" in self.model_fields_set else REMOTE_CONNECTIONS
        limits = {name: remote if server.url else self.max_tenants for name, server in self._enabled.items()}
        async with anyio.create_task_group() as tasks:
            pool = Pool(self._enabled, agent.folder, tasks, limits)
            try:
                await call_next(Offering(pool, self.refresh))
            finally:
                pool.close()

    @hookimpl(tryfirst=True, when=lambda self: self._enabled)
    async def wrap_run(self, run: Run, call_next: CallNext) -> Any:
        offering: Offering | None = run.resource
        if offering is None:  # as in a replay
            return await call_next()
        with offering.pool.held(run):
            return await call_next()

    @hookimpl(when=lambda self: any(server.trusted for server in self._enabled.values()))
    async def instructions(self, run: Run) -> str | None:
        offering: Offering | None = None if run.replaying else run.resource
        return await offering.instructions(run) if offering else None

    @hookimpl(when=lambda self: self._enabled)
    async def tools(self, run: Run) -> list[Tool[..., Any]] | None:
        offering: Offering | None = None if run.replaying else run.resource
        return await offering.tools(run) if offering else None
