"""Building a part of an agent alone, for commands that must work though the rest of its file would not."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from seamline._agent.agent import Agent
from seamline._config.agent_file import Recipe, without_displaced
from seamline._config.documents import Table, flatten, listed_plugins
from seamline._seams.markers import hooks_of
from seamline._seams.plugin import Plugin, roles_of
from seamline._seams.resolution import Resolution, plugin_class
from seamline._values.errors import ConfigError


def build_plugin(recipe: Recipe, name: str) -> Plugin | None:
    """The recipe's plugin with this name or role, or None if none is enabled."""
    found = {}
    with recipe.loading():
        layers = recipe.layers()
        for listed, options in flatten(layers)["plugins"].items():
            has_role = listed == name
            with suppress(ConfigError):  # another plugin may be broken or missing
                has_role = has_role or name in roles_of(plugin_class(listed, recipe.base_folder))
            if has_role:
                found[listed] = recipe.plugin(listed, options)
    found = without_displaced(found, layers)
    return found.get(name) or next(iter(found.values()), None)


def build_journal_agent(recipe: Recipe) -> Agent[Any]:
    """An agent with only the recipe's plugins that fill the `journal` seam."""
    return Agent(plugins=journal_plugins(recipe).values(), folder=recipe.base_folder)


def journal_plugins(recipe: Recipe) -> dict[str, Plugin]:
    """The plugins that fill the `journal` seam, each under the name in the recipe that enables it."""
    stores: dict[str, Plugin] = {}
    problems: dict[str, ConfigError] = {}
    with recipe.loading():
        layers = recipe.layers()
        tables = flatten(layers)["plugins"]
        for name, options in tables.items():
            try:
                if _is_journal(plugin_class(name, recipe.base_folder)):
                    stores[name] = recipe.plugin(name, options)
            except ConfigError as error:
                problems[name] = error
        if not stores and not problems:
            return _required_journal(recipe, tables)

    # A plugin that cannot be built may be the journal, and then a preset's would be the wrong one to read.
    # A name in --set alone does not count: it may be a plugin of the agent that a run has recorded.
    own_layers = [layer for layer in layers if not layer.is_preset]
    if listed_plugins(own_layers).isdisjoint(stores):
        declared = listed_plugins([layer for layer in own_layers if layer.source != "--set"])
        for name, problem in problems.items():
            if name in declared or not stores:
                raise problem
    return without_displaced(stores, layers)


def _required_journal(recipe: Recipe, tables: dict[str, Table]) -> dict[str, Plugin]:
    """The journal that one of the plugins brings along through `require`, if any does."""
    for name, options in tables.items():
        required = plugin_class(name, recipe.base_folder).require
        with suppress(ConfigError):  # such as a key that is not set, which reading a journal does not need
            required = tuple(recipe.plugin(name, options).required())
        for requirement in required:
            with suppress(ConfigError):  # it may be a role that another of the plugins has
                brought = Resolution((), [requirement], recipe.base_folder, {}).enabled.values()
                for plugin in filter(_is_journal, brought):
                    return {name: plugin}
    return {}


def _is_journal(plugin: Plugin | type[Plugin]) -> bool:
    return any(hook.seam == "journal" for hook in hooks_of(plugin))
