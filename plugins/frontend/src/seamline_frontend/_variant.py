"""The agent as commands have changed it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from seamline import Agent, ConfigError, Plugin, hookimpl
from seamline.cli import AgentOptions
from seamline.journal import Journal


@dataclass(frozen=True)
class Variant:
    """Changes on top of the flags that the front end was started with."""

    flags: AgentOptions
    model: str | None = None
    profile: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def changed(self, model: str | None, profile: str | None, options: Mapping[str, Any] | None) -> Variant:
        """A new profile brings its own model, unless one is given with it."""
        if not model and not profile:
            model = self.model
        return Variant(self.flags, model, profile or self.profile, {**self.options, **(options or {})})

    def agent(self) -> Agent[Any]:
        """Built from flags, and not cloned, so that its runs record an origin from which any process can rebuild it."""
        return self.as_flags().agent()

    def as_flags(self) -> AgentOptions:
        """The flags that give this agent."""
        flags = self.flags
        if not (self.model or self.profile or self.options):
            return flags
        return AgentOptions(
            file=flags.file,
            preset=flags.preset,
            profile=self.profile or flags.profile,
            model=self.model or flags.model,
            plugins=flags.plugins,
            sets=[*flags.sets, *_assignments(self.options)],
            env_file=flags.env_file,
            as_json=False,
            debug=flags.debug,
        )


def _assignments(options: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in options.items():
        if isinstance(value, Mapping):
            yield from _assignments(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={json.dumps(value, ensure_ascii=False)}"


class ChatJournal(Plugin):
    """Give a rebuilt agent the sessions that the front end has in memory."""

    kept: Journal

    @hookimpl
    def journal(self) -> Journal:
        return self.kept


async def check_model(agent: Agent[Any]) -> None:
    """Raises ConfigError if an open agent's model cannot be used."""
    prefix, _, name = (agent.model or "").partition(":")
    providers = await agent.providers()
    if prefix not in providers:
        raise ConfigError(f"Nothing serves the prefix '{prefix}'. Write PREFIX:NAME; /provider lists them.")
    providers[prefix].check(name)


async def opened_in_place_of(current: Agent[Any], agent: Agent[Any]) -> Agent[Any]:
    """Open a rebuilt agent that is to go on with an open one's sessions. The caller closes what it gets."""
    journals = [
        [plugin.model_dump() for plugin in each.wiring.filling("journal").values()] for each in (current, agent)
    ]
    if not journals[1]:
        agent = agent.with_plugins(ChatJournal(kept=await current.journal()))
    elif journals[0] != journals[1]:
        raise ConfigError("These settings give the agent another journal, where this session is not. Start it anew.")
    if agent.name != current.name:
        raise ConfigError(f"These settings rename the agent to '{agent.name}'. Start it anew with them.")
    await agent.__aenter__()
    try:
        if agent.model != current.model:
            await check_model(agent)
    except BaseException:
        await agent.__aexit__()
        raise
    return agent
