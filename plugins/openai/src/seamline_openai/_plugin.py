"""The plugin: its options, and a provider for each service."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import field_validator

from seamline import Plugin, Provider, hookimpl
from seamline_http import Headers, Key
from seamline_openai._provider import OpenAIProvider
from seamline_openai._rows import Api, Row, stated
from seamline_openai._services import SERVICES

if TYPE_CHECKING:
    from seamline import Agent


class OpenAI(Plugin):
    """Serve models from OpenAI and from compatible services, each under its prefix."""

    require: ClassVar[tuple[str, ...]] = ("http", "retry", "attachments")

    api: Api | None = None
    """The format for `openai:`. By default Responses for OpenAI itself, and Chat Completions elsewhere."""
    base_url: str | None = None
    """The server for `openai:`. By default OPENAI_BASE_URL, else OpenAI's own."""
    api_key: Key | None = None
    """The key for `openai:`. By default OPENAI_API_KEY. A function of the run is asked before each request."""
    headers: Headers = {}
    """Sent with each request for `openai:`. The table, or any value in it, may be a function of the run."""
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The name of the output limit in Chat Completions. By default the latter for OpenAI itself, else the former."""
    services: dict[str, Row] = {}
    """By prefix: new services, and changes to the built-in ones."""

    @field_validator("services")
    @classmethod
    def _usable(cls, services: dict[str, Row]) -> dict[str, Row]:
        for prefix, row in services.items():
            if not re.fullmatch(r"[\w.-]+", prefix):
                raise ValueError(f"{prefix!r} cannot be a prefix. Use letters, digits, dots and hyphens")
            if row.like is not None and row.like not in SERVICES:
                raise ValueError(f"'{prefix}' is like '{row.like}', which is none of {', '.join(SERVICES)}")
            if prefix not in SERVICES and not row.base_url:
                raise ValueError(f"'{prefix}' needs a base_url, since it is none of {', '.join(SERVICES)}")
        return services

    @hookimpl
    def models(self, agent: Agent[Any]) -> dict[str, Provider]:
        rows: dict[str, dict[str, Any]] = {prefix: {} for prefix in SERVICES}
        rows |= {prefix: stated(row) for prefix, row in self.services.items()}
        rows["openai"] |= {name: value for name, value in stated(self).items() if value not in (None, {})}
        return {prefix: OpenAIProvider(agent, prefix, row) for prefix, row in rows.items() if row.get("enabled", True)}
