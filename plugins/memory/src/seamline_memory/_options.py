"""The plugin's options, apart from its hooks, so that the modules which the hooks call can read them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from pydantic import Field, model_validator

from seamline import Agent, ConfigError, Plugin, home
from seamline_memory._items import Place, Scope


class Options(Plugin):
    scopes: tuple[Scope, ...] = Field(default=("user", "project", "agent"), min_length=1)
    scope: Scope | None = None
    shared: tuple[Scope, ...] = ()
    project: str | None = Field(default=None, min_length=1)
    folder: Path | None = None
    max_chars: int = Field(default=4_000, ge=100, le=200_000)
    archive: bool = True
    archive_days: float | None = Field(default=None, gt=0, le=36_500)
    recall_limit: int = Field(default=8, ge=1, le=100)
    embedder: str | Callable[[list[str]], Any] | None = None
    embedder_function: str | None = None
    embedder_version: str = ""
    min_similarity: float = Field(default=0.2, ge=-1, le=1)
    curate: bool = False
    expand_queries: bool = False
    summarise_recall: bool = False
    model: str | None = None
    side_timeout: float = Field(default=60, gt=0)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.scope and self.scope not in self.scopes:
            raise ValueError(f"scope '{self.scope}' is not among the scopes. Add it there, or choose one of them")
        if not set(self.shared) <= set(self.scopes):
            raise ValueError("shared names a scope that is not among the scopes. Add it there, or leave it out")
        if self.embedder and self.embedder_function:
            raise ValueError("give embedder or embedder_function, not both")
        return self

    def required(self) -> Iterable[str]:
        return [f"{name.partition(':')[0]}:" for name in (self.model, self.embedder) if isinstance(name, str)]

    @property
    def default_scope(self) -> Scope:
        return self.scope or ("project" if "project" in self.scopes else self.scopes[0])

    @property
    def embeds(self) -> bool:
        return bool(self.embedder or self.embedder_function)

    def places(self, agent: Agent[Any], tenant: str, user: str = "") -> list[Place]:
        names = {"user": "", "project": self.project or str(agent.folder), "agent": agent.name}
        prefix = f"user:{quote(user, safe='')}/" if user else ""
        return [Place(tenant, scope, prefix + names[scope], user) for scope in dict.fromkeys(self.scopes)]

    def shown_places(self, agent: Agent[Any], tenant: str, user: str) -> list[Place]:
        """Those whose notes stand in a user's prompt: the staff's that are shared, and then their own."""
        shared = [place for place in self.places(agent, tenant) if user and place.scope in self.shared]
        return [*shared, *self.places(agent, tenant, user)]

    def _root(self, agent: Agent[Any]) -> Path:
        return agent.folder / self.folder.expanduser() if self.folder else home() / "memory"


def enabled_in(agent: Agent[Any]) -> tuple[str, Options]:
    for name, plugin in agent.plugins.items():
        if isinstance(plugin, Options):
            return name, plugin
    raise ConfigError("The agent has no memory. Add 'memory' to its plugins.")
