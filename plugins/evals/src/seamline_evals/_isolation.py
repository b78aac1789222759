"""Keeping a sample out of the user's stores, and out of the other samples'.

No plugin is dropped, since one that stores may also be a gate. Only its hooks that supply a store are turned off.
"""

from __future__ import annotations

from collections.abc import Container
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from seamline import (
    Agent,
    CallNext,
    ConfigError,
    Plugin,
    Run,
    Text,
    ToolCall,
    ToolResult,
    hookimpl,
    hooks_of,
    roles_of,
)
from seamline.journal import Journal, MemoryJournal
from seamline_evals._stores import KEEP, STORE_SEAMS, in_scratch


class ScratchJournal(Plugin):
    """A journal of the agent's own. A clone would otherwise share the in-memory one of its source."""

    store: MemoryJournal = Field(default_factory=MemoryJournal, exclude=True)

    @hookimpl
    def journal(self) -> Journal:
        return self.store


class ScratchGuard(Plugin):
    """Refuses what would write to a real store that could not be moved into `folder`."""

    folder: Path

    @hookimpl(inherit=True, tryfirst=True)
    async def wrap_run(self, run: Run, call_next: CallNext) -> Any:
        """A child may be held by code and not by an option, and then its stores were not moved."""
        wiring = run.agent.wiring
        for name, plugin in wiring.enabled.items():
            roles = roles_of(plugin)
            has_other_store = "memory" in roles and (wiring.filling("memory_notes") or wiring.filling("memory_index"))
            # Most workflows cache nothing, and code often spawns them.
            if has_other_store or ("graph" not in roles and in_scratch(plugin, self.folder) is not plugin):
                problem = f"The agent '{run.agent.name}' would write to the real store of its plugin '{name}'."
                raise ConfigError(f"{problem} Give it a store that you can spare, and allow that with {KEEP}.")
        return await call_next()

    @hookimpl(inherit=True)
    async def wrap_tool_call(self, run: Run, call: ToolCall, call_next: CallNext) -> Any:
        """A schedule that a sample made would go on firing after the evaluation."""
        if call.tool.plugin in run.agent.wiring.with_role("schedules") and "write" in (call.tool.effects or ()):
            notice = Text(f"Not run: an evaluation changes no real schedule, except with {KEEP}.")
            return ToolResult((notice,), is_error=True, outcome="not_run")
        return await call_next()


def isolated(agent: Agent[Any], folder: Path) -> Agent[Any]:
    """The agent with no stored journal, and with its plugins' data in `folder`."""
    return agent.clone(plugins=[*_plugins(agent, folder), ScratchJournal(), ScratchGuard(folder=folder)])


def remembers(agent: Agent[Any], folder: Path) -> bool:
    """Whether an isolated agent, or one in its plugins' options, keeps data that one sample could leave to the next."""
    trial = folder / "trial"
    trial.mkdir()
    return any(_moved(plugin, trial) is not plugin for plugin in _own(agent).values())


def without_hooks(name: str, plugin: Plugin, seams: Container[str]) -> Plugin:
    """A copy of a plugin, with the same name, roles and options, whose hooks on these seams are off."""
    hooks = hooks_of(plugin)
    unwanted = [hook for hook in hooks if hook.seam in seams]
    if not unwanted:
        return plugin
    if all(hook in unwanted or hook.seam == "lifespan" for hook in hooks):  # nothing is left to use what it opens
        unwanted = hooks
    cls: Any = type(plugin)
    copy = plugin.model_copy()
    subclass = _subclass(cls, name.partition("#")[0], frozenset((hook.method, hook.seam) for hook in unwanted))
    object.__setattr__(copy, "__class__", subclass)
    return copy


@cache
def _subclass(cls: type[Plugin], name: str, hooks: frozenset[tuple[str, str]]) -> type:
    def turned_off(method: str, seam: str) -> Any:
        # The plugin's other hooks may still call the method.
        def call(self: Plugin, *args: Any, **kwargs: Any) -> Any:
            return getattr(super(subclass, self), method)(*args, **kwargs)

        return hookimpl(specname=seam, when=lambda self: False)(call)

    members = {method: turned_off(method, seam) for method, seam in hooks}
    subclass: Any = type(name, (cls,), {"__module__": __name__, **members})
    return subclass  # type: ignore[no-any-return]


def _own(agent: Agent[Any]) -> dict[str, Plugin]:
    enabled = agent.wiring.enabled
    return {name: plugin for name, plugin in enabled.items() if not isinstance(plugin, ScratchJournal | ScratchGuard)}


def _plugins(agent: Agent[Any], folder: Path) -> list[Plugin]:
    return [without_hooks(name, _moved(plugin, folder), STORE_SEAMS) for name, plugin in _own(agent).items()]


def _moved(value: Any, folder: Path) -> Any:
    """A plugin or an option's value, with all the data in it moved. What has none stays the same object."""
    if isinstance(value, Agent):
        plugins = _plugins(value, folder)
        known = set(map(id, value.plugins.values()))
        return value if all(id(plugin) in known for plugin in plugins) else value.clone(plugins=plugins)
    if isinstance(value, BaseModel):
        fields = {name: getattr(value, name, None) for name in type(value).model_fields}
        moved = _moved(fields, folder)
        value = value if moved is fields else value.model_copy(update=moved)
        return in_scratch(value, folder) if isinstance(value, Plugin) else value
    if type(value) in (dict, list, tuple):
        old = list(value.values() if isinstance(value, dict) else value)
        new = [_moved(item, folder) for item in old]
        if any(a is not b for a, b in zip(old, new, strict=True)):
            return dict(zip(value, new, strict=True)) if isinstance(value, dict) else type(value)(new)
    return value
