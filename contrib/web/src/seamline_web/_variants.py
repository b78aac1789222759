"""The agents that commands have reconfigured. Each holds for one session of one tenant."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import anyio

from seamline import Agent, ConfigError
from seamline_frontend import Variant, opened_in_place_of
from seamline_web._served import Served, host_of

MAX_VARIANTS = 100
SessionKey = tuple[str, str, str]  # agent, tenant and session


class Variants:
    def __init__(self) -> None:
        self.by_session: dict[SessionKey, Served] = {}
        self._open: dict[str, Served] = {}  # sessions that are set up alike share an agent, and so its connections
        self._opening = anyio.Lock()

    async def changed(
        self, current: Served, model: str | None, profile: str | None, options: Mapping[str, Any] | None
    ) -> Served:
        """An open agent that has these changes on top of the current one's."""
        variant = current.variant.changed(model, profile, options) if current.variant else None
        if variant is None and (profile or options):
            raise ConfigError("This agent was given to the server in Python, so a command can change only its model.")
        model = model or current.agent.model
        key = repr((current.agent.name, variant or model))
        async with self._opening:
            if key not in self._open:
                self._open[key] = await self._build(current.agent, variant, model)
            return self._open[key]

    async def _build(self, current: Agent[Any], variant: Variant | None, model: str | None) -> Served:
        if len(self._open) >= MAX_VARIANTS:
            remedy = "Use settings that a session has had already, or restart the server."
            raise ConfigError(f"Commands have set up {MAX_VARIANTS} different agents, which is the limit. {remedy}")
        built = await anyio.to_thread.run_sync(variant.agent) if variant else current.clone(model=model)
        agent = await opened_in_place_of(current, built)
        try:
            return await Served.of(agent, host_of(agent), variant)
        except BaseException:
            await agent.__aexit__()
            raise

    async def close(self) -> None:
        self.by_session.clear()
        while self._open:
            await self._open.popitem()[1].agent.__aexit__()
