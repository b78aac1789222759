"""An agent as one run has it: with another model, other settings or one more plugin."""

from __future__ import annotations

import json
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from seamline._agent.requests import checked_settings
from seamline._engine.blueprint import Blueprint
from seamline._seams.plugin import Plugin
from seamline._seams.policy import Policy
from seamline._values.models import Settings

if TYPE_CHECKING:
    from seamline._agent.agent import Agent

MAX_VARIANTS = 256


class Variants:
    """Makes an agent's variants, and keeps them."""

    def __init__(self, agent: Agent[Any]) -> None:
        self._agent = agent
        self._kept: dict[str, Blueprint] = {}

    def under(self, parent: Blueprint) -> Blueprint:
        """For a child with no model. It enables no provider, since the child uses its parent's."""
        agent = self._agent
        # A child has tools of its own, so the settings about tools stay with the parent.
        inherited = parent.settings.model_dump(exclude_unset=True, exclude={"tool_choice", "hosted_tools"})
        settings = checked_settings(inherited | agent.settings.model_dump(exclude_unset=True))
        return _varied(agent, parent.model, settings, Policy(parent.model, agent.settings, agent.wiring))

    def with_plugin(self, plugin: Plugin) -> Blueprint:
        return self._once(str(id(plugin)), lambda: self._agent.with_plugins(plugin).blueprint)

    def for_run(self, model: str | None, changes: dict[str, Any] | None) -> Blueprint:
        def build() -> Blueprint:
            agent = self._agent._serving(model) if model else self._agent
            settings = checked_settings(agent.settings.model_dump(exclude_unset=True) | (changes or {}))
            chosen = model or agent.model
            blueprint = _varied(agent, chosen, settings, Policy(chosen, settings, agent.wiring))
            # Its clones start from the run's choice too. The agent's own model may have been given as a provider.
            blueprint.agent._arguments = agent._arguments | {"settings": settings}
            if chosen != agent.model:
                blueprint.agent._arguments["model"] = chosen
            return blueprint

        return self._once(json.dumps([model, changes]), build)

    def _once(self, key: str, build: Callable[[], Blueprint]) -> Blueprint:
        found = self._kept.get(key)
        if found is None:
            if len(self._kept) >= MAX_VARIANTS:
                self._kept.clear()
            found = self._kept[key] = build()
        return found


def _varied(agent: Agent[Any], model: str | None, settings: Settings, policy: Policy) -> Blueprint:
    """A shallow copy, which shares the agent's providers and their connections."""
    varied = copy(agent)
    blueprint = replace(
        agent.blueprint, agent=varied, model=model, settings=settings, policy=policy, variants=Variants(varied)
    )
    varied.__dict__.update(model=model, settings=settings, blueprint=blueprint)
    return blueprint
