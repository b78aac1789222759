"""From the plugins that an agent lists to all those that it enables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from seamline._seams import discovery
from seamline._seams.plugin import Plugin, name_of, roles_of
from seamline._values.errors import BrokenPlugin, ConfigError, explain

PluginLike = str | Plugin | type[Plugin]


def plugin_class(name: str, folder: Path) -> type[Plugin]:
    """The class of an installed plugin, the one at "module:Class" or "file.py:Class", or the only one in "file.py"."""
    if name.endswith(".py"):
        classes = plugins_in_file(name, folder)
        if len(classes) > 1:
            raise ConfigError(f"{name} has several plugins. Name each that you want: {', '.join(classes)}.")
        name = classes[0]
    cls = discovery.import_object(name, folder) if ":" in name else discovery.load("plugins", name)
    if callable(cls) and not isinstance(cls, type):
        raise BrokenPlugin(name, "is a function, not a subclass of seamline.Plugin. List a tool under `tools`.")
    if not (isinstance(cls, type) and issubclass(cls, Plugin)):
        raise BrokenPlugin(name, f"is {cls!r:.80}, not a subclass of seamline.Plugin.")
    return cls


def plugins_in_file(path: str, folder: Path) -> list[str]:
    """Each public plugin that a file defines, as "file.py:Class". One that only serves as their base is left out."""
    module = discovery.import_module(path, folder)
    classes = [value for value in vars(module).values() if isinstance(value, type) and issubclass(value, Plugin)]
    own = [cls for cls in dict.fromkeys(classes) if cls.__module__ == module.__name__ and cls.__name__[0] != "_"]
    if not own:
        raise ConfigError(f"{path} defines no plugin. Write a subclass of seamline.Plugin in it.")
    return [f"{path}:{cls.__name__}" for cls in own if not any(cls in other.__bases__ for other in own)]


def configure(cls: type[Plugin], options: Mapping[str, Any]) -> Plugin:
    try:
        return cls(**options)
    except ConfigError:
        raise
    except Exception as error:
        raise BrokenPlugin(name_of(cls), f"cannot be set up: {explain(error)}") from error


def required_role(requirement: str) -> str | None:
    """The role that an item of `require` asks for. None for a model prefix that no installed plugin serves."""
    if requirement.endswith(":"):
        return discovery.plugin_for(requirement[:-1])
    return requirement


class Resolution:
    """The enabled plugins by name, each after those that it brought along.

    `reusable` has plugins that an earlier resolution made from their names. Using them again shares their resources.
    """

    def __init__(
        self, listed: Iterable[PluginLike], required: Iterable[str], folder: Path, reusable: Mapping[str, Plugin]
    ) -> None:
        self.enabled: dict[str, Plugin] = {}
        self.made: dict[str, Plugin] = {}  # those that were made from a name, with default options
        self._folder = folder
        self._reusable = reusable
        self._seen: set[int] = set()
        items = [self._checked(item) for item in listed]
        # An instance stands in for its name, wherever the list has that.
        self._instances = {name_of(type(item)): item for item in reversed(items) if isinstance(item, Plugin)}
        plugins = [self._named(item) if isinstance(item, str) else item for item in items]
        self._roles = set[str]().union(*map(roles_of, plugins))
        for plugin in plugins:
            self._enable(plugin)
        for requirement in required:
            self._require(requirement)
        chosen = set(map(id, plugins))
        self.listed = {name: plugin for name, plugin in self.enabled.items() if id(plugin) in chosen}

    def _checked(self, item: object) -> str | Plugin:
        if isinstance(item, type) and issubclass(item, Plugin):
            return configure(item, {})
        if not isinstance(item, str | Plugin):
            raise ConfigError(f"{item!r:.80} is not a plugin. Give a plugin's name or an instance of seamline.Plugin.")
        return item

    def _named(self, name: str) -> Plugin:
        name = required_role(name) or name
        if name not in self._instances:
            plugin = self._reusable.get(name) or configure(plugin_class(name, self._folder), {})
            self._instances[name] = self.made[name] = plugin
        return self._instances[name]

    def _require(self, requirement: str) -> None:
        role = required_role(requirement)
        if role is not None and role not in self._roles:
            plugin = self._named(role)
            self._roles |= roles_of(plugin)
            self._enable(plugin)

    def _enable(self, plugin: Plugin) -> None:
        if id(plugin) in self._seen:
            return
        self._seen.add(id(plugin))
        name = name_of(type(plugin))
        for requirement in plugin.required():
            try:
                self._require(requirement)
            except ConfigError as error:
                error.add_note(f"required by plugin '{name}'")
                raise
        namesakes = sum(other.partition("#")[0] == name for other in self.enabled)
        if namesakes:
            name = f"{name}#{namesakes + 1}"
        self.enabled[name] = plugin
