"""From an agent's plugins to each seam's hooks, checked and in order."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import pluggy

from seamline._seams.dispatch import Hook
from seamline._seams.markers import HookInfo, SeamInfo, hooks_of, methods_of, seams_of
from seamline._seams.plugin import Plugin, roles_of
from seamline._seams.specs import KernelSeams
from seamline._values.errors import BrokenPlugin, ConfigError, explain, suggest
from seamline._values.records import Record
from seamline._values.secrets import Mask


class Seam(Record):
    """A seam of one agent: its declaration, the plugin that declares it (or "kernel"), and its hooks in call order."""

    info: SeamInfo
    declared_by: str
    hooks: Sequence[Hook]


class Wiring:
    """How an agent is put together. Each mapping of plugins is by name, in the agent's order.

    `listed` has the plugins that the agent was given. `enabled` adds those that they and the model require, and
    `plugins` adds the kernel's built-in ones too.
    """

    def __init__(
        self, built_in: Mapping[str, Plugin], enabled: Mapping[str, Plugin], listed: Mapping[str, Plugin]
    ) -> None:
        taken = enabled.keys() & {"agent", "output", "kernel", "user"}
        if taken:
            raise ConfigError(f"A plugin cannot be named '{taken.pop()}'. Rename its class or its entry point.")
        self.listed = MappingProxyType(listed)
        self.enabled = MappingProxyType(enabled)
        self.plugins = MappingProxyType({**built_in, **enabled})
        self._roles = {name: roles_of(plugin) for name, plugin in self.plugins.items()}
        self.seams: Mapping[str, Seam] = MappingProxyType(self._wire())
        _allow_one(self.with_role("loop"), "replace the loop")
        for name, seam in self.seams.items():
            if seam.info.mode == "exclusive":
                _allow_one([hook.plugin for hook in seam.hooks], f"use the seam '{name}', which allows only one")

    def filling(self, seam: str) -> dict[str, Plugin]:
        """The plugins that have a hook on a seam, in call order."""
        return {hook.plugin: self.plugins[hook.plugin] for hook in self.hooks(seam)}

    def with_role(self, role: str) -> dict[str, Plugin]:
        """The plugins that have a role: the plugin of that name, its subclasses, and those that provide it."""
        return {name: plugin for name, plugin in self.plugins.items() if role == name or role in self._roles[name]}

    def name_of(self, plugin: Plugin) -> str:
        """The name that this agent has for one of its plugins."""
        for name, enabled in self.plugins.items():
            if enabled is plugin:
                return name
        raise ConfigError(f"This instance of {type(plugin).__name__} is not one of the agent's plugins.")

    def hooks(self, seam: str) -> Sequence[Hook]:
        """The hooks on a seam, in call order. A seam that no enabled plugin declares has none."""
        return self.seams[seam].hooks if seam in self.seams else ()

    def _wire(self) -> dict[str, Seam]:
        manager = _Manager("seamline")
        owners = {KernelSeams: "kernel"} | {each.seams: name for name, each in self.plugins.items() if each.seams}
        declared: dict[str, Seam] = {}
        for specs, owner in owners.items():
            for info in seams_of(specs):
                if info.name in declared:
                    rival = declared[info.name].declared_by
                    raise ConfigError(f"Both '{rival}' and '{owner}' declare the seam '{info.name}'.")
                declared[info.name] = Seam(info, owner, ())
            manager.add_hookspecs(specs)
        hooks = [hook for name, plugin in self.plugins.items() for hook in _checked_hooks(name, plugin, declared)]
        # A hook whose seam is missing here may still be inherited by a descendant that has the seam.
        self._dormant = [hook for hook in hooks if hook.info.seam not in declared]
        hooks = [hook for hook in hooks if hook.info.seam in declared]
        # pluggy calls the last registered first, except among those marked trylast.
        first = [hook for hook in reversed(hooks) if not hook.info.trylast]
        for hook in first + [hook for hook in hooks if hook.info.trylast]:
            try:
                manager.register(_Holder(hook))
            except Exception as error:
                raise BrokenPlugin(hook.plugin, f"cannot be registered: {explain(error)}") from error
        wired = {}
        for name, seam in declared.items():
            ordered = [impl.plugin.hook for impl in reversed(getattr(manager.hook, name).get_hookimpls())]
            wired[name] = Seam(seam.info, seam.declared_by, self._constrained(ordered))
        return wired

    def _constrained(self, hooks: Sequence[Hook]) -> list[Hook]:
        """The same order, except that `before` and `after` pull a hook's predecessors in front of it."""
        ordered: list[Hook] = []

        def place(hook: Hook, path: tuple[str, ...]) -> None:
            if hook.plugin in path:
                loop = " -> ".join([*path, hook.plugin])
                raise ConfigError(
                    f"The plugins' `before` and `after` form a loop on '{hook.info.seam}': {loop}. Remove one of them."
                )
            if hook not in ordered:
                for other in hooks:
                    if self._precedes(other.plugin, hook.plugin, hook.info.seam):
                        place(other, (*path, hook.plugin))
                ordered.append(hook)

        for hook in hooks:
            place(hook, ())
        return ordered

    def _precedes(self, first: str, second: str, seam: str) -> bool:
        if first == second:
            return False
        follows = set(self.plugins[second].after)
        if seam == "lifespan":  # a plugin opens after those that it requires
            follows.update(self.plugins[second].required())
        leads = set(self.plugins[first].before)
        return bool(follows & {first, *self._roles[first]} or leads & {second, *self._roles[second]})


def hooks_through(lineage: Sequence[Wiring], seam: str) -> list[tuple[int, Hook]]:
    """A descendant's hooks on a seam, each with the depth of the agent that has it. `lineage` starts at the root.

    Ancestors' inherited hooks come first, then its own, then those marked "innermost". A plugin that two of the agents
    have runs for each.
    """
    outer: list[tuple[int, Hook]] = []
    inner: list[tuple[int, Hook]] = []
    *ancestors, own = lineage
    is_gate = seam in own.seams and own.seams[seam].info.mode == "gate"
    for depth, wiring in enumerate(ancestors):
        dormant = [hook for hook in wiring._dormant if hook.info.seam == seam]
        for hook in [*wiring.hooks(seam), *dormant]:
            if hook.info.inherit == "innermost":
                inner.append((depth, hook))
            elif hook.info.inherit or is_gate:
                outer.append((depth, hook))
    side = outer
    for hook in own.hooks(seam):
        if hook.info.inherit == "innermost":
            side = inner  # and so are the hooks after it, so that the agent's own keep their order
        side.append((len(ancestors), hook))
    return outer + inner


def mask_through(lineage: Sequence[Wiring]) -> Mask | None:
    """The `mask_text` hooks of these agents as one function, or None if they have none."""
    hooks = [hook for wiring in lineage for hook in wiring.hooks("mask_text")]

    def mask(text: str) -> str:
        for hook in hooks:
            masked = hook.function(**dict.fromkeys(hook.info.parameters, text))
            if not isinstance(masked, str | None):
                raise hook.misbehaved(masked)
            text = text if masked is None else masked
        return text

    return mask if hooks else None


def _allow_one(plugins: Any, what: str) -> None:
    if len(plugins) > 1:
        rivals = " and ".join(f"'{name}'" for name in plugins)
        raise ConfigError(f"Plugins {rivals} both {what}. Keep one, and disable the rest.")


def _checked_hooks(name: str, plugin: Plugin, seams: Mapping[str, Seam]) -> list[Hook]:
    """A plugin's active hooks. These checks come before pluggy's, to name the likely fix."""
    marked = {info.method for info in hooks_of(type(plugin))}
    unmarked = (methods_of(type(plugin)).keys() & seams.keys()) - marked
    if unmarked:
        raise BrokenPlugin(name, f"has a method '{unmarked.pop()}' that would never be called. Mark it with @hookimpl.")
    hooks = []
    for info in _active_hooks(name, plugin):
        if info.seam not in seams:
            if info.optional:
                hooks.append(Hook(name, info, getattr(plugin, info.method)))
                continue
            hint = suggest(info.seam, seams)
            raise BrokenPlugin(name, f"has a hook '{info.seam}', but there is no such seam. {hint}")
        seam = seams[info.seam].info
        function = getattr(plugin, info.method)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise BrokenPlugin(name, f"yields in '{seam.name}'. Return a value or, in a wrapper, await call_next.")
        for parameter in info.parameters:
            if parameter not in seam.parameters:
                hint = suggest(parameter, seam.parameters)
                raise BrokenPlugin(name, f"takes '{parameter}' in '{seam.name}', which has no such argument. {hint}")
        if seam.mode == "gate" and not info.inherit:
            info = info.replace(inherit=True)
        hooks.append(Hook(name, info, function))
    return hooks


def _active_hooks(name: str, plugin: Plugin) -> list[HookInfo]:
    try:
        return hooks_of(plugin)
    except Exception as error:
        raise BrokenPlugin(name, f"cannot be registered: {explain(error)}") from error


class _Holder:
    """One hook, as pluggy registers it. Plugins with equal options compare equal, so they cannot be registered."""

    def __init__(self, hook: Hook) -> None:
        self.hook = hook
        self.function = hook.function

    def __dir__(self) -> list[str]:
        return ["function"]


class _Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: Any, name: str) -> Any:
        info = plugin.hook.info
        return {"specname": info.seam, "tryfirst": info.tryfirst, "trylast": info.trylast}
