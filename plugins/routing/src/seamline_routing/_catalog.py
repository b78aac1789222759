"""Offering a part of a large catalogue, with two fixed tools to reach the rest."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from seamline import ConfigError, Request, Run, Tool, ToolError, ToolResult, ToolSpec, tool
from seamline_routing._compact import compact
from seamline_routing._functions import Function, invoke
from seamline_routing._planning import write_plan
from seamline_routing._search import no_such_tool, rank

FIND, USE = "find_tools", "use_tool"
_FOUND_AT_ONCE = 5


# The inner call has its own effects, replay policy and size limit. It may be one that must run alone.
@tool(effects=(), replay="idempotent", parallel=False, max_chars=2**62, pure=True)
async def use_tool(run: Run, name: str, arguments: dict[str, Any] | None = None) -> ToolResult:
    """Call a tool that find_tools gave, with arguments that fit its parameters."""
    if name == USE:
        raise ToolError("use_tool cannot call itself. Give the name of a tool that find_tools gave.")
    return await run.call_tool("use", name, arguments or {})


@dataclass(frozen=True)
class Catalog:
    limit: int | None
    always: tuple[str, ...]
    compact: bool
    ranker: Function | None

    def tools(self) -> list[Tool[..., Any]]:
        return [self.find_tools, use_tool] if self.limit is not None else [self.find_tools]

    @tool(effects=(), replay="idempotent")
    async def find_tools(self, run: Run, query: str) -> Any:
        """Search all tools, including those not listed here, by keywords or name. Gives their full parameters."""
        known = {spec.name: spec for spec in _searchable(run.tools)}
        names = [query.strip()] if query.strip() in known else await self._rank(run, query, list(known.values()))
        found = [known[name] for name in names[:_FOUND_AT_ONCE]]
        if not found:
            return f"None of the {len(known)} tools matches. Try other words."
        return [{"name": spec.name, "description": spec.description, "parameters": spec.schema} for spec in found]

    async def narrow(self, run: Run, request: Request) -> Request:
        tools: Iterable[ToolSpec] = request.tools
        if self.limit is not None:
            if (selected := await self._selection(run, request, self.limit)) is not None:
                offered = {*selected, FIND, USE, write_plan.name}
                tools = [spec for spec in tools if spec.name in offered]
            else:
                tools = [spec for spec in tools if spec.name != USE and (self.compact or spec.name != FIND)]
        if self.compact:
            tools = [spec if spec.name in (FIND, USE) else compact(spec) for spec in tools]
        return request.replace(tools=tuple(tools))

    async def _selection(self, run: Run, request: Request, limit: int) -> list[str] | None:
        """Made once for the session, and again only if the options change. None while all the tools fit."""
        options, stored = [limit, *self.always], run.session_state.get("selection")
        if stored and stored["options"] == options:
            return list(stored["tools"])
        names = [spec.name for spec in _searchable(request.tools)]
        for name in self.always:
            if name not in names:
                raise ConfigError(f"The option routing.always_tools has {no_such_tool(name, names)}")
        if len(names) <= limit:
            return None
        kept = dict.fromkeys(name for name in (*self.always, request.settings.tool_choice) if name in names)
        task = "\n".join(message.text for message in request.messages if message.role == "user")
        ranked = await self._rank(run, task, _searchable(request.tools))
        selected = list(dict.fromkeys([*kept, *ranked, *names]))[: max(limit, len(kept))]
        run.session_state["selection"] = {"options": options, "tools": selected}
        run.record("tools", {"offered": selected, "of": len(names)})
        return selected

    async def _rank(self, run: Run, query: str, tools: Sequence[ToolSpec]) -> list[str]:
        if self.ranker is None:
            return rank(query, tools)
        given, known = await invoke(self.ranker, run.agent.folder, query, tools), {spec.name for spec in tools}
        if not isinstance(given, list | tuple) or not all(isinstance(name, str) and name in known for name in given):
            raise ConfigError(f"The function routing.rank_tools returned {given!r:.80}. Return a list of tools' names.")
        return list(dict.fromkeys(given))


def _searchable(tools: Iterable[ToolSpec]) -> list[ToolSpec]:
    return [spec for spec in tools if spec.name not in (FIND, USE, write_plan.name)]
