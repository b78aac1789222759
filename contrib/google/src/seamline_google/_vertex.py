"""The provider of `vertex:`, which serves Gemini and Claude."""

from __future__ import annotations

import os
import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from seamline import ConfigError, Deltas, ModelInfo, Provider, Request, Response
from seamline_google._addresses import versioned, vertex_url
from seamline_google._credentials import Tokens
from seamline_google._gemini import Gemini
from seamline_google._options import Options
from seamline_google._profiles import profile_of
from seamline_http import Service, published_window

if TYPE_CHECKING:
    from seamline import Agent

REGIONAL_FACTOR = 1.1
# Gemini before 3, its previews, and Claude before 4.5 cost the same at every endpoint.
_ONE_PRICE = r"gemini-[12]\.|gemini-.*-preview|claude-3|claude-\w+-4(-1)?(@|$)"


class VertexProvider(Provider):
    def __init__(self, agent: Agent[Any], options: Options) -> None:
        self._agent, self._options = agent, options
        self._location = (options.location or os.environ.get("GOOGLE_CLOUD_LOCATION") or "global").strip()
        self._project = options.project or os.environ.get("GOOGLE_CLOUD_PROJECT")
        source = options.credentials
        if isinstance(source, Path):
            source = agent.folder / source.expanduser()
        self._key = options.api_key if source is None else None
        self._tokens = Tokens(source) if self._key is None else None
        self._claude_provider: Provider | None = None

    def is_local(self, name: str) -> bool:
        return self._service.is_local

    def is_official(self, name: str) -> bool:
        url = self._options.base_url
        return not url or (urlsplit(url).hostname or "").endswith(".googleapis.com")

    def price_factor(self, name: str) -> float:
        """The list has the prices of the global endpoint."""
        return 1 if self._location == "global" or re.match(_ONE_PRICE, name) else REGIONAL_FACTOR

    def check(self, name: str) -> None:
        if not name.strip():
            raise ConfigError("The model 'vertex' has no name. Write it as vertex:MODEL.")
        self._service  # noqa: B018

    async def complete(self, request: Request, deltas: Deltas) -> Response:
        if _is_claude(request.model_name):
            claude = await self._claude()
            return await claude.complete(request, deltas)
        return await self._gemini.complete(await self._path(request.model_name), request, deltas)

    async def count_tokens(self, request: Request) -> int | None:
        if _is_claude(request.model_name):
            claude = await self._claude()
            return await claude.count_tokens(request)
        return await self._gemini.count_tokens(await self._path(request.model_name), request)

    async def info(self, name: str) -> ModelInfo:
        info = profile_of(name).info
        if _is_claude(name):
            from seamline_anthropic import ClaudeRules

            info = ClaudeRules(name).info
        window = self._options.context_window or info.context_window
        return info.replace(context_window=window or await published_window("google", name.partition("@")[0]))

    async def _path(self, name: str) -> str:
        if name.startswith("projects/"):  # a tuned model's endpoint, in full
            return quote(name)
        return f"{await self._parent()}publishers/google/models/{quote(name, safe='@')}"

    async def _parent(self) -> str:
        """The start of each path. A key needs no project."""
        if not self._project and self._tokens:
            self._project = await self._tokens.project()
            if not self._project:
                remedy = "Set GOOGLE_CLOUD_PROJECT or the option google.project."
                raise ConfigError(f"The models of 'vertex' need a project, and the credentials name none. {remedy}")
        if not self._project:
            return ""
        return f"projects/{quote(self._project.strip(), safe=':')}/locations/{self._location}/"

    async def _claude(self) -> Provider:
        if self._claude_provider is None:
            from seamline_anthropic import ClaudeOnVertex

            service = self._connect(f"/{await self._parent()}publishers/anthropic/models")
            self._claude_provider = ClaudeOnVertex(service, self._options.cache)
        return self._claude_provider

    @cached_property
    def _gemini(self) -> Gemini:
        return Gemini(self._service, on_vertex=True, stream_arguments=self._options.stream_arguments)

    @cached_property
    def _service(self) -> Service:
        return self._connect("")

    def _connect(self, path: str) -> Service:
        usual_url = vertex_url(self._location)
        key_source = "the option google.api_key"
        if self._tokens:
            key_source = "the credentials, and that they have the role Vertex AI User in this project"
        return Service(
            self._agent,
            versioned(self._options.base_url or usual_url, "v1", path),
            key=self._key,
            key_header="x-goog-api-key" if self._key else "authorization",
            headers=self._options.headers,
            sign=self._tokens.sign if self._tokens else None,
            url_source="the option google.base_url" if self._options.base_url else "the option google.location",
            key_source=key_source,
        )


def _is_claude(name: str) -> bool:
    return name.startswith("claude-")
