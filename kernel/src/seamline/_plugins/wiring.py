"""From a list of plugins to each seam's hooks, checked and in order."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pluggy

from seamline._plugins import discovery
from seamline._plugins.dispatch import Hook
from seamline._plugins.plugin import Mode, Plugin
from seamline._plugins.seams import KernelSeams
from seamline._values.errors import BrokenPlugin, ConfigError, explain, suggest

PluginLike = str | Plugin | type[Plugin]


@dataclass(frozen=True)
class Seam:
    name: str
    mode: Mode
    parameters: tuple[str, ...]
    plugin: str
    hooks: list[Hook]


def plugin_class(name: str, folder: Path) -> type[Plugin]:
    cls = discovery.import_object(name, folder) if ":" in name else discovery.load("plugins", name)
    if not (isinstance(cls, type) and issubclass(cls, Plugin)):
        raise BrokenPlugin(name, f"is {cls!r:.80}, not a subclass of seamline.Plugin.")
    return cls


def configure(cls: type[Plugin], options: Mapping[str, Any]) -> Plugin:
    try:
        return cls(**options)
    except ConfigError:
        raise
    except Exception as error:
        raise BrokenPlugin(name_of(cls), f"cannot be set up: {explain(error)}") from error


def name_of(cls: type) -> str:
    return point.name if (point := discovery.published_as(cls)) else cls.__name__


def resolve(listed: Iterable[PluginLike], folder: Path, reusable: Mapping[str, Plugin]) -> dict[str, Plugin]:
    """The enabled plugins by name, each after those it requires. An instance stands in for its name in the list."""
    listed = [configure(item, {}) if isinstance(item, type) and issubclass(item, Plugin) else item for item in listed]
    for item in listed:
        if not isinstance(item, str | Plugin):
            raise ConfigError(f"{item!r:.80} is not a plugin. Give a plugin's name or an instance of seamline.Plugin.")
    given = {name_of(type(item)): item for item in reversed(listed) if isinstance(item, Plugin)}
    enabled: dict[str, Plugin] = {}
    seen: list[Plugin] = []

    def enable(item: Any, required: bool = False) -> None:
        if isinstance(item, str):
            name = discovery.plugin_for(item[:-1]) if item.endswith(":") else item
            if name is None or (required and (name in given or name in listed)):
                return
            if name not in given:
                given[name] = reusable.get(name) or configure(plugin_class(name, folder), {})
            item = given[name]
        if any(item is other for other in seen):
            return
        seen.append(item)
        for dependency in item.required():
            try:
                enable(dependency, required=True)
            except ConfigError as error:
                error.add_note(f"required by plugin '{name_of(type(item))}'")
                raise
        name = name_of(type(item))
        rivals = sum(other.partition("#")[0] == name for other in enabled)
        enabled[f"{name}#{rivals + 1}" if rivals else name] = item

    for item in listed:
        enable(item)
    return enabled


@cache
def _methods(cls: type) -> dict[str, Any]:
    members = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
    functions = {name: getattr(value, "__func__", value) for name, value in members.items() if name[:2] != "__"}
    return {name: function for name, function in functions.items() if inspect.isfunction(function)}


def active_hooks(plugin: Plugin) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each hook that the plugin's options leave on: its seam, its method's name and its options."""
    for attribute, function in _methods(type(plugin)).items():
        options = getattr(function, "seamline_hook", None)
        if options is not None and options.get("when", id)(plugin):
            yield options.get("specname") or attribute, attribute, options


class _Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: Any, name: str) -> Any:
        return plugin.options.get(name)


def wire(plugins: Mapping[str, Plugin]) -> dict[str, Seam]:
    manager, seams = _Manager("seamline"), dict[str, Seam]()
    declared = {KernelSeams: "kernel"} | {plugin.seams: name for name, plugin in plugins.items() if plugin.seams}
    for specs, owner in declared.items():
        for name, spec in _methods(specs).items():
            if mode := getattr(spec, "seamline_mode", None):
                if name in seams:
                    raise ConfigError(f"Both '{seams[name].plugin}' and '{owner}' declare the seam '{name}'.")
                seams[name] = Seam(name, mode, spec.__code__.co_varnames[1 : spec.__code__.co_argcount], owner, [])
        manager.add_hookspecs(specs)
    for name, plugin in plugins.items():
        try:
            manager.register(_holder(name, plugin, seams), name)
        except ConfigError:
            raise
        except Exception as error:
            raise BrokenPlugin(name, f"cannot be registered: {explain(error)}") from error
    position = {name: index for index, name in enumerate(plugins)}
    for seam in seams.values():
        found = getattr(manager.hook, seam.name).get_hookimpls()
        for impl in sorted(found, key=lambda impl: (impl.trylast - impl.tryfirst, position[impl.plugin_name])):
            inherit = seam.mode == "gate" or impl.function.seamline_hook.get("inherit", False)
            seam.hooks.append(Hook(impl.plugin_name, seam.name, impl.function, _parameters(impl.function), inherit))
        seam.hooks[:] = _constrained(seam.hooks, plugins)
        if seam.mode == "exclusive" and len(seam.hooks) > 1:
            rivals = " and ".join(f"'{hook.plugin}'" for hook in seam.hooks)
            raise ConfigError(f"Plugins {rivals} both fill the seam '{seam.name}', which takes one. Disable the other.")
    return seams


def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)  # pluggy would leave out those that have a default


def _holder(name: str, plugin: Plugin, seams: Mapping[str, Seam]) -> object:
    """What pluggy registers: only the active hooks, in an object that equals no other."""
    for attribute, function in _methods(type(plugin)).items():
        if attribute in seams and not hasattr(function, "seamline_hook"):
            raise BrokenPlugin(name, f"has a method '{attribute}' that would never be called. Mark it with @hookimpl.")
    methods, marks = {}, {}
    for seam, attribute, options in active_hooks(plugin):
        if seam not in seams:
            if options.get("optional"):
                continue
            raise BrokenPlugin(name, f"has a hook '{seam}', but there is no such seam. {suggest(seam, seams)}")
        methods[attribute] = getattr(plugin, attribute)
        if inspect.isgeneratorfunction(methods[attribute]) or inspect.isasyncgenfunction(methods[attribute]):
            raise BrokenPlugin(name, f"yields in '{seam}'. A hook returns its value, and wraps with call_next.")
        for parameter in set(_parameters(methods[attribute])) - set(known := seams[seam].parameters):
            raise BrokenPlugin(name, f"takes '{parameter}' in '{seam}', which has none. {suggest(parameter, known)}")
        marks[attribute] = {"specname": seam, **{key: options.get(key, False) for key in ("tryfirst", "trylast")}}
    return type("Holder", (), {"options": marks, **methods})()


def _constrained(hooks: Sequence[Hook], plugins: Mapping[str, Plugin]) -> list[Hook]:
    """The same order, but that a hook's predecessors are pulled in front of it."""
    ordered: list[Hook] = []

    def precedes(first: str, second: str, seam: str) -> bool:
        needed = seam == "lifespan" and first in plugins[second].required()
        return first != second and (needed or second in plugins[first].before or first in plugins[second].after)

    def place(hook: Hook, path: tuple[str, ...]) -> None:
        if hook.plugin in path:
            loop = " -> ".join([*path, hook.plugin])
            raise ConfigError(f"The plugins' before and after form a loop on '{hook.seam}': {loop}.")
        if hook not in ordered:
            for other in hooks:
                if precedes(other.plugin, hook.plugin, hook.seam):
                    place(other, (*path, hook.plugin))
            ordered.append(hook)

    for hook in hooks:
        place(hook, ())
    return ordered
