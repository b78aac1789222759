"""Building a part of an agent alone, for commands that must work though the rest of its file would not."""

from __future__ import annotations

from typing import Any

from seamline._agent.agent import Agent
from seamline._config.agent_file import Recipe, without_displaced
from seamline._config.documents import flatten, listed_plugins
from seamline._seams.markers import hooks_of
from seamline._seams.plugin import Plugin
from seamline._seams.resolution import plugin_class
from seamline._values.errors import ConfigError


def build_plugin(recipe: Recipe, name: str) -> Plugin | None:
    """One of the recipe's plugins, or None if that is not enabled."""
    with recipe.loading():
        options = flatten(recipe.layers())["plugins"].get(name)
        if options is None:
            return None
        return recipe.plugin(name, options)


def build_journal_agent(recipe: Recipe) -> Agent[Any]:
    """An agent with only the recipe's plugins that fill the `journal` seam."""
    stores: dict[str, Plugin] = {}
    problems: dict[str, ConfigError] = {}
    with recipe.loading():
        layers = recipe.layers()
        for name, options in flatten(layers)["plugins"].items():
            try:
                hooks = hooks_of(plugin_class(name, recipe.base_folder))
                if any(hook.seam == "journal" for hook in hooks):
                    stores[name] = recipe.plugin(name, options)
            except ConfigError as error:
                problems[name] = error

    # A plugin that cannot be built may be the journal, and then a preset's would be the wrong one to read.
    # A name in --set alone does not count: it may be a plugin of the agent that a run has recorded.
    listed = listed_plugins(layers)
    if listed.isdisjoint(stores):
        declared = listed_plugins([layer for layer in layers if layer.source != "--set"])
        for name, problem in problems.items():
            if name in declared or not stores:
                raise problem
    return Agent(plugins=without_displaced(stores, listed).values(), folder=recipe.base_folder)
