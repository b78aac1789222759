"""The guard of the `airgapped` preset."""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, Protocol, runtime_checkable

from seamline import Agent, CallNext, ConfigError, Deny, Plugin, Request, Run, ToolCall, ToolSpec, hookimpl


@runtime_checkable
class ConnectsOut(Protocol):
    """A plugin that connects to other machines as it opens, which is before its tools can be judged."""

    def remote_services(self) -> Mapping[str, str]:
        """Each service's name for an error, by the pattern of its tools: `{"wiki__*": "the MCP server 'wiki'"}`."""


class Airgap(Plugin):
    """Refuse remote models, and tools that may use the network."""

    allow_models: tuple[str, ...] = ()
    """Patterns of models that are inside the gap, though not on this machine."""
    allow_tools: tuple[str, ...] = ()
    """Patterns of tools that stay inside it, whatever they declare."""

    @hookimpl(tryfirst=True)
    async def lifespan(self, agent: Agent[Any], call_next: CallNext) -> None:
        """First, so that no other plugin has connected to anything when it refuses."""
        await self.diagnose(agent)
        await call_next()

    async def diagnose(self, agent: Agent[Any]) -> None:
        """`kernel doctor` calls this too."""
        models = [agent.model] if agent.model else []
        own = f"{(agent.model or '').partition(':')[0]}:"
        for plugin in agent.plugins.values():
            models += [other for other in plugin.required() if other.endswith(":") and other != own]
            services = plugin.remote_services() if isinstance(plugin, ConnectsOut) else {}
            for tools, service in services.items():
                if not _matches(tools, self.allow_tools):
                    raise ConfigError(
                        f"This agent is air-gapped, but {service} is reached over the network. "
                        f"Remove it, or add '{tools}' to airgap.allow_tools."
                    )
        for model in models:
            await self._check_model([agent], model)

    @hookimpl(tryfirst=True, inherit=True)
    def transform_context(self, run: Run) -> None:
        if not run.turns and (problem := next(filter(None, map(self._objection, run.tools)), None)):
            raise ConfigError(problem)

    @hookimpl(trylast=True, inherit=True)
    async def wrap_model_call(self, run: Run, request: Request, call_next: CallNext) -> Any:
        if run.owner is not run and not run.turns:  # a child's own wrappers could reroute inside this one
            for plugin in run.agent.plugins.values():
                for other in plugin.required():
                    if other.endswith(":") and not request.model.startswith(other):
                        await self._check_model([run.agent], other)
        await self._check_model([run.agent, run.owner.agent], request.model)
        return await call_next()

    @hookimpl
    def before_tool_call(self, call: ToolCall) -> Deny | None:
        return Deny(problem) if (problem := self._objection(call.tool)) else None

    async def _check_model(self, agents: list[Agent[Any]], model: str) -> None:
        prefix, _, name = model.partition(":")
        if _matches(model, self.allow_models) or (not name and any(p.startswith(model) for p in self.allow_models)):
            return
        for agent in agents:
            if provider := (await agent.providers()).get(prefix):
                try:
                    if provider.is_local(name):
                        return
                except ConfigError:  # as when a hosted service has no key
                    pass
                break
        raise ConfigError(
            f"This agent is air-gapped, but the model '{model}' is not known to be on this machine. "
            "Choose a local model that is already downloaded, or add this one to airgap.allow_models."
        )

    def _objection(self, tool: ToolSpec) -> str | None:
        if (tool.effects is not None and "network" not in tool.effects) or _matches(tool.name, self.allow_tools):
            return None
        why = "declares no effects, so it may use" if tool.effects is None else "uses"
        return (
            f"This agent is air-gapped, but the tool '{tool.name}' of plugin '{tool.plugin}' {why} the network. "
            "Remove it, or add it to airgap.allow_tools."
        )


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
