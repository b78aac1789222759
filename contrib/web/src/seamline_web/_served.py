"""An agent as the server has it, with all that its plugins add to the API and the page."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any, Self, TypedDict

from fastapi import APIRouter
from fastapi.routing import APIRoute

from seamline import Agent, Plugin
from seamline.cli import AgentOptions
from seamline_frontend import Extensions, Frontend, Variant
from seamline_web._refusals import log
from seamline_web._seams import Web

STANDING_PLUGINS = "seamline.web"  # the entry points' group
CHOSEN_MODEL = "web_model"


def host_of(agent: Agent[Any]) -> Agent[Any]:
    """A clone that declares the server's seams, and has the plugins that installed packages offer for every agent.

    It never runs, so the model sees nothing of those, and the policy that runs record is the agent's own.
    """
    wiring = agent.wiring
    added: list[Plugin] = []
    if "web_routes" not in wiring.seams:
        added.append(Web())
    if "chat_commands" not in wiring.seams:
        added.append(Frontend())
    for point in entry_points(group=STANDING_PLUGINS):
        if not wiring.with_role(point.name):
            added.append(point.load()())
    return agent.with_plugins(*added)


def addresses(router: APIRouter) -> Iterator[str]:
    for route in router.routes:
        if isinstance(route, APIRoute):
            path = re.sub(r"\{[^}]*\}", "ID", route.path)
            yield from (f"{method} /api{path}" for method in route.methods or ())


class ModelChoice(TypedDict):
    """As a session's metadata has it under CHOSEN_MODEL, so that it outlasts the server."""

    model: str
    by_staff: bool


@dataclass(frozen=True)
class Served:
    """`variant` has the flags that built the agent, if any did. `extensions` draw messages for all callers."""

    agent: Agent[Any]
    host: Agent[Any]
    extensions: Extensions
    variant: Variant | None
    choice: ModelChoice | None = None  # if the model was chosen in the session, and so comes before the caller's

    @classmethod
    async def of(cls, agent: Agent[Any], host: Agent[Any], variant: Variant | None) -> Self:
        return cls(agent, host, await Extensions.collect(host, log.warning), variant)

    @property
    def options(self) -> AgentOptions | None:
        """They let a run go on with options of its own, such as an editor's folder."""
        return self.variant.as_flags() if self.variant else None

    @property
    def routes(self) -> list[str]:
        """Those that plugins add."""
        routers = (hook.function() for hook in self.hooks("web_routes"))
        return [address for router in routers if router for address in addresses(router)]

    def hooks(self, seam: str) -> Sequence[Any]:
        return self.host.wiring.hooks(seam)
