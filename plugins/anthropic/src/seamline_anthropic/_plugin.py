"""The plugin: its options, and which server and key each prefix gets."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import field_validator

from seamline import Plugin, Provider, hookimpl
from seamline_anthropic._endpoints import ANTHROPIC_URL, BUILT_IN, Cache, Endpoint
from seamline_anthropic._provider import MessagesProvider
from seamline_http import Headers, Key

if TYPE_CHECKING:
    from seamline import Agent


class Anthropic(Plugin):
    """Serve `anthropic:MODEL` from Anthropic, and other prefixes from servers that speak Messages."""

    require: ClassVar[tuple[str, ...]] = ("http", "retry", "attachments")

    base_url: str | None = None
    """By default ANTHROPIC_BASE_URL, else Anthropic's own."""
    api_key: Key | None = None
    """By default ANTHROPIC_API_KEY, else ANTHROPIC_AUTH_TOKEN. A function of the run is asked before each request."""
    headers: Headers = {}
    """Sent with each request for `anthropic:MODEL`. The table, or any value in it, may be a function of the run."""
    workspace_id: Key | None = None
    """For a key that serves several workspaces. By default ANTHROPIC_WORKSPACE_ID. It may be a function of the run."""
    cache: Cache = "5m"
    """How long the server keeps the prompt."""
    services: dict[str, Endpoint] = {}
    """Further servers by prefix, or changes to a built-in one."""

    @field_validator("services")
    @classmethod
    def _usable(cls, services: dict[str, Endpoint]) -> dict[str, Endpoint]:
        for prefix, endpoint in services.items():
            if not re.fullmatch(r"[\w.-]+", prefix):
                raise ValueError(f"the prefix {prefix!r} may hold only letters, digits, dots and hyphens")
            if not endpoint.base_url and prefix not in ("anthropic", *BUILT_IN):
                raise ValueError(f"'{prefix}' needs a base_url")
        return services

    @hookimpl
    def models(self, agent: Agent[Any]) -> dict[str, Provider]:
        prefixes = dict.fromkeys(("anthropic", *BUILT_IN, *self.services))
        disabled = {prefix for prefix, endpoint in self.services.items() if not endpoint.enabled}
        return {prefix: self._provider(agent, prefix) for prefix in prefixes if prefix not in disabled}

    def _provider(self, agent: Agent[Any], prefix: str) -> Provider:
        row, options = dict(BUILT_IN.get(prefix, {})), f"anthropic.services.{prefix}"
        given = (
            {name: getattr(own, name) for name in own.model_fields_set} if (own := self.services.get(prefix)) else {}
        )
        url_source = f"the option {options}.base_url"
        if prefix == "anthropic":
            options = "anthropic"
            url_source = "the option anthropic.base_url" if self.base_url else "ANTHROPIC_BASE_URL"
            token = os.environ.get("ANTHROPIC_AUTH_TOKEN") and not os.environ.get("ANTHROPIC_API_KEY")
            row = {
                "base_url": os.environ.get("ANTHROPIC_BASE_URL") or ANTHROPIC_URL,
                "key_variable": "ANTHROPIC_AUTH_TOKEN" if token else "ANTHROPIC_API_KEY",
            }
            given = {"base_url": self.base_url, "api_key": self.api_key, "headers": self.headers, **given}
        given = {name: value for name, value in given.items() if value is not None}
        if _origin(given.get("base_url") or row["base_url"]) != _origin(row.get("base_url", "")):
            row.pop("key_variable", None)  # that key belongs to the server which was replaced
        endpoint = Endpoint.model_construct(**{"cache": self.cache, **row, **given})
        return MessagesProvider(
            agent,
            prefix,
            endpoint,
            url_source=url_source,
            key_option=f"{options}.api_key",
            workspace=self._workspace(endpoint) if prefix == "anthropic" else None,
        )

    def _workspace(self, endpoint: Endpoint) -> Key | None:
        """The environment's workspace goes only with the environment's key."""
        if self.workspace_id or endpoint.api_key or not endpoint.key_variable:
            return self.workspace_id
        return os.environ.get("ANTHROPIC_WORKSPACE_ID")


def _origin(url: str) -> list[str]:
    return url.strip().lower().split("/")[:3]
