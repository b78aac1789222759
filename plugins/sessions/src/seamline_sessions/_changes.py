"""Telling the plugins that a session used that it was forked, copied or deleted."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field

from seamline import Agent, Plugin, PluginError, SessionChange, hookimpl
from seamline.cli import installed
from seamline.entries import Entry
from seamline.journal import Journal
from seamline_sessions._used import Plugins, UsedAgent, used_agents

log = logging.getLogger("seamline.sessions")


@dataclass
class Report:
    """A sentence for each plugin that could not be set up, and for each that failed."""

    unreached: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


class SameJournal(Plugin):
    """Lets a hook read the session that it is told of."""

    store: Journal = Field(exclude=True)

    @hookimpl
    def journal(self) -> Journal:
        return self.store


async def announce(
    change: SessionChange, entries: Sequence[Entry], journal: Journal, running: Agent[Any] | None
) -> None:
    """Tell of a new session. A hook that fails refuses it, but a plugin that is out of reach only misses the news."""
    report = await tell(change, [entries], journal, running)
    if report.failed:
        raise PluginError(f"Session {change.session_id} was not made. {' '.join(report.failed)}")
    for problem in report.unreached:
        log.warning("%s So it has not heard of session %s.", problem, change.session_id)


async def tell(
    change: SessionChange,
    family: Sequence[Sequence[Entry]],
    journal: Journal,
    running: Agent[Any] | None,
    others: Sequence[Agent[Any]] = (),
) -> Report:
    """Call the `on_session` hooks of the running agent, and of all the agents that these entries record, root's first.

    A recorded plugin is opened apart from the rest of its agent, so that no model and no server is needed.
    """
    report = Report()
    told: list[tuple[str, Path, Plugin]] = []
    if running:
        told += [(running.name, running.folder, plugin) for plugin in running.wiring.filling("on_session").values()]
        try:
            await running.report_session(change)
        except Exception as error:
            report.failed.append(str(error))

    roots = used_agents(family[0], running.folder if running else Path.cwd())
    children = [used for entries in family[1:] for root in roots[-1:] for used in used_agents(entries, root.folder)]
    plugins = Plugins(running, others)
    for used, name in _listeners(plugins, roots, children):
        try:
            group = plugins.with_companions(used, name)
            if (used.name, used.folder, group[0]) in told:
                continue
            told.append((used.name, used.folder, group[0]))
            agent = Agent(plugins=[*group, SameJournal(store=journal)], name=used.name, folder=used.folder)
        except Exception as error:
            report.unreached.append(f"Plugin '{name}' of agent '{used.name}' cannot be reached. {error}")
            continue
        try:
            await agent.report_session(change)
        except Exception as error:
            report.failed.append(str(error))
    return Report(list(dict.fromkeys(report.unreached)), list(dict.fromkeys(report.failed)))


def _listeners(plugins: Plugins, roots: list[UsedAgent], children: list[UsedAgent]) -> list[tuple[UsedAgent, str]]:
    found = []
    for used in [*roots, *children]:
        found += [(used, name) for name in plugins.listeners(used) if (used, name) not in found]
    # These keep data about sessions whose agents do not enable them, as a front end does.
    for name in installed("session_listeners"):
        found += [(used, name) for used in roots[-1:] if name not in used.options]
    return found
