"""Which of the servers' tools a run is given.

A session keeps the declarations that it began with, through outages and changes, so its prompt prefix stays the same.
The journal already holds them, as `run.tools`. Each call is checked against the server's current definition.
"""

from __future__ import annotations

import logging
from functools import partial
from typing import Any

from seamline import Run, Tool, ToolSpec, gather, tool
from seamline_mcp._calls import Caller
from seamline_mcp._catalogue import VERSION_PREFIX, digest
from seamline_mcp._connection import Link
from seamline_mcp._failures import Unreachable
from seamline_mcp._pool import Pool

MAX_INSTRUCTION_CHARS = 10_000
_SELECTING = {"command", "args", "cwd", "url", "include", "exclude", "resources", "prompts", "trusted"}
log = logging.getLogger("seamline.mcp")


class Offering:
    """The plugin's resource."""

    def __init__(self, pool: Pool, refresh: bool) -> None:
        self.pool = pool
        self._refresh = refresh
        self._choices = {name: digest(server.model_dump(include=_SELECTING)) for name, server in pool.servers.items()}
        self._made: dict[str, tuple[ToolSpec, Tool[..., Any]]] = {}

    async def instructions(self, run: Run) -> str:
        parts = []
        for name, link in await self._reach(run, recheck=False):
            if self.pool.servers[name].trusted:
                kept = run.session_state.setdefault("instructions", {})
                if isinstance(link, Link) and (self._refresh or name not in kept or not self._pinned(run, name)):
                    kept[name] = (link.session.instructions or "").strip()[:MAX_INSTRUCTION_CHARS]
                if kept.get(name):
                    parts.append(f"The MCP server '{name}', whose tools are named {name}__*, says:\n{kept[name]}")
        return "\n\n".join(parts)

    async def tools(self, run: Run) -> list[Tool[..., Any]]:
        reached = await self._reach(run, recheck=True)
        for name, link in reached:
            if isinstance(link, Unreachable):
                if self.pool.servers[name].required:
                    raise link
                log.warning("%s", link)
                run.record("unavailable", {"server": name, "error": str(link)})
                run.emit("unavailable", {"server": name, "error": str(link)})
        return [
            self._tool(name, spec)
            for name, link in reached
            for spec in self._select(run, name, link if isinstance(link, Link) else None)
        ]

    async def _reach(self, run: Run, recheck: bool) -> list[tuple[str, Link | Unreachable]]:
        async def reach(name: str) -> tuple[str, Link | Unreachable]:
            try:
                connection = await self.pool.connection(run, name)
                # A server that does one thing at a time would keep this run waiting for another's call.
                return name, await connection.link(recheck=recheck and not connection.busy)
            except Unreachable as error:
                return name, error

        return await gather([partial(reach, name) for name in self.pool.servers])

    def _pinned(self, run: Run, name: str) -> bool:
        """Whether the session has seen this server, with the options that it has now."""
        return bool(run.session_state.get("servers", {}).get(name) == self._choices[name])

    def _select(self, run: Run, name: str, link: Link | None) -> list[ToolSpec]:
        pinned = self._pinned(run, name)
        kept = [s for s in run.tools if s.name.startswith(f"{name}__") and s.version.startswith(VERSION_PREFIX)]
        live = {shown: entry.spec for shown, entry in link.entries.items()} if link else {}
        changed = [s.name for s in kept if s.name not in live or live[s.name].version != s.version] if link else []
        began = run.state.setdefault("began", {})
        if name in began and began[name]["given"] == digest(self._choices[name], [s.name for s in kept]):
            # A resumed run shows the kernel what has changed since it began, to be refused as a changed policy.
            fresh = set(changed) - set(began[name]["stale"])
            return [live[s.name] if s.name in fresh else s for s in kept if s.name in live or s.name not in fresh]
        if link and (self._refresh or not pinned or not kept):
            run.session_state.setdefault("servers", {})[name] = self._choices[name]
            if pinned and changed:
                log.warning("MCP server '%s' has changed or withdrawn %s.", name, ", ".join(changed[:10]))
                run.record("tools_changed", {"server": name, "tools": changed})
            kept, changed = list(live.values()), []
        elif not pinned:
            kept = []
        elif news := sorted({*changed, *(live.keys() - {spec.name for spec in kept})}):
            log.warning(
                "MCP server '%s' has changed its tools since this session began: %s. "
                "To use them as they are now, start a new session or set mcp.refresh = true.",
                name,
                ", ".join(news[:10]) + (", ..." if news[10:] else ""),
            )
            run.record("tools_changed", {"server": name, "tools": news})
        began[name] = {"given": digest(self._choices[name], [s.name for s in kept]), "stale": changed}
        return kept

    def _tool(self, name: str, spec: ToolSpec) -> Tool[..., Any]:
        spec = spec.replace(plugin="")
        if spec.name not in self._made or self._made[spec.name][0] != spec:
            made = tool(
                Caller(self.pool, name, spec).call,
                name=spec.name,
                description=spec.description,
                schema=spec.schema,
                effects=spec.effects,
                replay=spec.replay,
                version=spec.version,
                max_chars=self.pool.servers[name].max_chars,
            )
            self._made[spec.name] = spec, made
        return self._made[spec.name][1]
