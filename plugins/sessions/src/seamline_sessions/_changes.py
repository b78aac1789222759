"""Reaching the plugins that sessions used, to tell them of a fork, a copy or a deletion."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field

from seamline import Agent, Plugin, PluginError, SessionChange, hookimpl, hooks_of
from seamline.cli import installed
from seamline.entries import Entry
from seamline.journal import Journal
from seamline_sessions._seams import DeclaresErasure
from seamline_sessions._used import Plugins, UsedAgent, agents_within, used_agents

log = logging.getLogger("seamline.sessions")


class SameJournal(Plugin):
    """Lets a hook read the session that it is told of."""

    store: Journal = Field(exclude=True)

    @hookimpl
    def journal(self) -> Journal:
        return self.store


@dataclass(frozen=True, eq=False)
class Listener:
    """An agent through which a plugin's hooks are called."""

    name: str
    plugin: Plugin | None  # None for the running agent, which is called whole
    agent: Agent[Any]


@dataclass
class Reach:
    """The listeners that could be set up, and a sentence for each plugin that could not."""

    listeners: list[Listener] = field(default_factory=list)
    unreached: list[str] = field(default_factory=list)

    def add(self, other: Reach) -> None:
        self.listeners = list(dict.fromkeys([*self.listeners, *other.listeners]))
        self.unreached = list(dict.fromkeys([*self.unreached, *other.unreached]))


class Listeners:
    """Sets each recorded plugin up once, apart from the rest of its agent, so that no model and no server is needed."""

    def __init__(self, journal: Journal, running: Agent[Any] | None, others: Sequence[Agent[Any]] = ()) -> None:
        self._journal = journal
        self._running = running
        self._others = others
        self._plugins = Plugins(running, others)
        self._whole = [Listener(running.name, None, running)] if running else []
        self._alone: list[Listener] = []
        self._known: list[tuple[UsedAgent, str, bool, Reach]] = []

    def recorded_in(self, family: Sequence[Sequence[Entry]]) -> tuple[list[UsedAgent], list[UsedAgent]]:
        """The agents in a root's entries, and those in its children's."""
        roots = used_agents(family[0], self._running.folder if self._running else Path.cwd())
        children = [used for entries in family[1:] for root in roots[-1:] for used in used_agents(entries, root.folder)]
        return roots, children

    def of_session(self, family: Sequence[Sequence[Entry]]) -> Reach:
        """Those with an `on_session` hook: the running agent, and the plugins that these entries record."""
        roots, children = self.recorded_in(family)
        reach = Reach(list(self._whole))
        for used in [*roots, *children]:
            reach.add(self._of_agent(used, "on_session", is_last_root=used is roots[-1]))
        reach.listeners = [listener for listener in reach.listeners if not self._is_in_running_agent(listener)]
        return reach

    def of_users(self, recorded: Iterable[UsedAgent], seam: str) -> Reach:
        """The plugins that fill a seam, among these agents and those at hand."""
        at_hand = [
            UsedAgent(agent.name, agent.folder, agent.policy["plugins"], (), ())
            for agent in agents_within([self._running, *self._others])
        ]
        reach = Reach()
        for used in [*at_hand, *recorded]:
            reach.add(self._of_agent(used, seam, is_last_root=True))
        return reach

    def _of_agent(self, used: UsedAgent, seam: str, *, is_last_root: bool) -> Reach:
        for *key, known in self._known:
            if key == [used, seam, is_last_root]:
                return known
        names = self._plugins.filling(used, seam)
        if is_last_root:  # these keep data about sessions whose agents do not enable them, as a front end does
            always = [name for name in installed("session_listeners") if name not in used.options]
            names += [name for name in always if self._plugins.may_fill(name, seam, if_unknown=True)]
        reach = Reach()
        for name in names:
            try:
                reach.listeners.append(self._set_up(used, name))
            except Exception as error:
                reach.unreached.append(f"Plugin '{name}' of agent '{used.name}' cannot be reached. {error}")
        self._known.append((used, seam, is_last_root, reach))
        return reach

    def _set_up(self, used: UsedAgent, name: str) -> Listener:
        group = self._plugins.with_companions(used, name)
        for listener in self._alone:
            if (listener.agent.name, listener.agent.folder, listener.plugin) == (used.name, used.folder, group[0]):
                return listener
        # A plugin that gives a store may give the journal too.
        has_journal = any(hook.seam == "journal" for plugin in group for hook in hooks_of(plugin))
        more = [DeclaresErasure(), *([] if has_journal else [SameJournal(store=self._journal)])]
        self._alone.append(Listener(name, group[0], Agent(plugins=[*group, *more], name=used.name, folder=used.folder)))
        return self._alone[-1]

    def _is_in_running_agent(self, listener: Listener) -> bool:
        running, agent = self._running, listener.agent
        if running is None or (agent.name, agent.folder) != (running.name, running.folder):
            return False
        return listener.plugin in running.wiring.filling("on_session").values()


async def announce(
    change: SessionChange, entries: Sequence[Entry], journal: Journal, running: Agent[Any] | None
) -> None:
    """Tell of a new session. A hook that fails refuses it, but a plugin that is out of reach only misses the news."""
    reach = Listeners(journal, running).of_session([entries])
    failures = []
    for listener in reach.listeners:
        try:
            await listener.agent.report_session(change)
        except Exception as error:
            failures.append(str(error))
    if failures:
        raise PluginError(f"Session {change.session_id} was not made. {' '.join(dict.fromkeys(failures))}")
    for problem in reach.unreached:
        log.warning("%s So it has not heard of session %s.", problem, change.session_id)
