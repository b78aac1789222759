"""The plugins that a stored session used, set up again as they were, whatever has become of its agent's file."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from pydantic import BaseModel

from seamline import Agent, ConfigError, Plugin, hooks_of, seams_of
from seamline import entries as e
from seamline.cli import installed, load_installed

# What a journal has in place of a secret, a variable's value, and a function or another object.
_STAND_INS = ("**********", "${", '"<')


@runtime_checkable
class KeepsSessionData(Protocol):
    """A plugin whose `on_session` hook needs only some of its options. It is then set up with those alone."""

    @classmethod
    def storage_options(cls) -> Collection[str]:
        """The names of the options that say where its data is."""


@dataclass(frozen=True)
class UsedAgent:
    """An agent as a session recorded it. `options` are by plugin, and `listeners` is None in format 1."""

    name: str
    folder: Path
    options: Mapping[str, Mapping[str, Any]]
    installed: Collection[str]
    listeners: Collection[str] | None


def used_agents(entries: Sequence[e.Entry], default_folder: Path) -> list[UsedAgent]:
    """Each agent that executed a run of one session, once."""
    found = []
    name, folder = "agent", default_folder
    configured = None
    for entry in entries:
        if isinstance(entry, e.RunStarted):
            name = entry.agent
            folder = Path(entry.folder or (entry.origin or {}).get("folder") or default_folder)
        elif isinstance(entry, e.RunResumed) and entry.origin:
            folder = Path(entry.origin["folder"])
        elif isinstance(entry, e.Configured):  # it is written only when it changes, so it holds for later runs too
            configured = entry
        if configured and not isinstance(entry, e.RunStarted | e.RunResumed):
            used = UsedAgent(name, folder, configured.policy["plugins"], configured.versions, configured.listeners)
            if used not in found:
                found.append(used)
    return found


def agents_within(value: object) -> Iterator[Agent[Any]]:
    """These agents and those in their plugins' options, such as sub-agents."""
    if isinstance(value, Agent):
        yield value
        value = value.wiring.enabled
    if isinstance(value, BaseModel):
        value = vars(value)
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from agents_within(item)


class Plugins:
    """Sets plugins up from a session's record. What no record holds is taken from the agents that are at hand."""

    def __init__(self, running: Agent[Any] | None, others: Sequence[Agent[Any]]) -> None:
        self._running = list(agents_within(running))
        self._at_hand = [*self._running, *agents_within(list(others))]

    def filling(self, used: UsedAgent, seam: str) -> list[str]:
        """The names of the plugins that fill a seam, or that cannot be loaded and are known to keep data."""
        # In format 1 only an installed plugin can have kept data that it now knows how to erase.
        keeping = used.installed if used.listeners is None else used.listeners
        return [name for name in used.options if self.may_fill(name, seam, if_unknown=name in keeping)]

    def may_fill(self, name: str, seam: str, *, if_unknown: bool) -> bool:
        try:
            return seam in self._seams_filled(name)
        except ConfigError:
            return if_unknown

    def with_companions(self, used: UsedAgent, name: str) -> list[Plugin]:
        """The plugin, then those that it requires or that give its stores. Raises ConfigError if one cannot be had."""
        plugin = self._set_up(used, name)
        stores = set()
        if plugin.seams:
            stores = {seam.name for seam in seams_of(plugin.seams) if seam.mode == "exclusive"}
        plugins = [plugin]
        for other in used.options:
            try:
                gives_store = bool(stores) and not stores.isdisjoint(self._seams_filled(other))
            except ConfigError:  # if it matters, it is among the listeners and is reported there
                continue
            if other != name and (gives_store or other in plugin.require):
                plugins.append(self._set_up(used, other))
        return plugins

    def _seams_filled(self, name: str) -> set[str]:
        return {hook.seam for hook in hooks_of(self._class(name))}

    def _class(self, name: str) -> type[Plugin]:
        for agent in self._at_hand:
            if name in agent.plugins:
                return type(agent.plugins[name])
        if name not in installed("plugins"):
            raise ConfigError("It is not installed, and no agent at hand has it.")
        cls: type[Plugin] = load_installed("plugins", name)
        return cls

    def _set_up(self, used: UsedAgent, name: str) -> Plugin:
        cls = self._class(name)
        recorded = dict(used.options.get(name, {}))
        needs_all = True
        if issubclass(cls, KeepsSessionData):
            needs_all = False
            recorded = {key: value for key, value in recorded.items() if key in cls.storage_options()}

        def is_the_same(agent: Agent[Any]) -> bool:
            options = agent.policy["plugins"][name]
            return agent.folder == used.folder and all(options.get(key) == value for key, value in recorded.items())

        owners = [agent for agent in self._at_hand if name in agent.plugins]
        owners.sort(key=lambda agent: (not is_the_same(agent), agent.name != used.name))
        # A running agent's own instance may hold the data itself.
        if owners and is_the_same(owners[0]) and (needs_all or owners[0] in self._running):
            return owners[0].plugins[name]

        for key, value in recorded.items():
            if any(stand_in in json.dumps(value) for stand_in in _STAND_INS):
                givers = [agent.plugins[name] for agent in owners if key in agent.plugins[name].model_fields_set]
                if not givers:
                    raise ConfigError(f"Its option '{key}' holds a secret, a variable or code, which is never stored.")
                recorded[key] = getattr(givers[0], key)
        return cls(**recorded)
