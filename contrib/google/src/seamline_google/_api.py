"""The provider of `google:`, which is the Gemini API."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

import anyio

from seamline import ConfigError, Deltas, ModelError, ModelInfo, Provider, Request, Response
from seamline_google._addresses import versioned
from seamline_google._gemini import Gemini
from seamline_google._options import Options
from seamline_google._profiles import profile_of
from seamline_http import Service, as_list, as_object

if TYPE_CHECKING:
    from seamline import Agent

HOST = "generativelanguage.googleapis.com"
MAX_PAGES = 20
LISTING_SECONDS = 5
RELISTING_SECONDS = 300


class GeminiApiProvider(Provider):
    def __init__(self, agent: Agent[Any], options: Options) -> None:
        self._agent, self._options = agent, options
        self._usual_url = os.environ.get("GOOGLE_GEMINI_BASE_URL") or f"https://{HOST}"
        self._url = options.base_url or self._usual_url
        self._listed: dict[str, dict[str, Any]] = {}
        self._relist_at = 0.0

    def is_local(self, name: str) -> bool:
        return self._service.is_local

    def is_official(self, name: str) -> bool:
        return urlsplit(self._url).hostname == HOST

    def check(self, name: str) -> None:
        if not name.strip():
            raise ConfigError("The model 'google' has no name. Write it as google:MODEL.")
        self._service  # noqa: B018

    async def complete(self, request: Request, deltas: Deltas) -> Response:
        return await self._gemini.complete(_path(request.model_name), request, deltas)

    async def count_tokens(self, request: Request) -> int | None:
        return await self._gemini.count_tokens(_path(request.model_name), request)

    async def info(self, name: str) -> ModelInfo:
        """The service's word on limits beats what the name tells. A silent server is no failure."""
        if time.monotonic() >= self._relist_at:
            with anyio.move_on_after(LISTING_SECONDS), suppress(ModelError, ConfigError):
                await self.list_models()
            self._relist_at = time.monotonic() + RELISTING_SECONDS
        row = self._listed.get(name.removeprefix("models/"), {})
        limits = {
            "context_window": self._options.context_window or row.get("inputTokenLimit"),
            "max_output_tokens": row.get("outputTokenLimit"),
        }
        known = {field: limit for field, limit in limits.items() if type(limit) is int and limit > 0}
        return profile_of(name).info.replace(**known)

    async def list_models(self) -> Sequence[str]:
        listed = {}
        path = "models?pageSize=1000"
        for _ in range(MAX_PAGES):
            page = as_object(await self._service.get(path))
            for row in map(as_object, as_list(page.get("models"))):
                if "generateContent" in as_list(row.get("supportedGenerationMethods")):
                    listed[str(row.get("name")).removeprefix("models/")] = row
            if not page.get("nextPageToken"):
                break
            path = f"models?pageSize=1000&pageToken={quote(str(page['nextPageToken']), safe='')}"
        self._listed, self._relist_at = listed, time.monotonic() + RELISTING_SECONDS
        return sorted(listed)

    @cached_property
    def _gemini(self) -> Gemini:
        return Gemini(self._service, on_vertex=False)

    @cached_property
    def _service(self) -> Service:
        """Made on first use, so that an agent which never calls these models needs no key."""
        options = self._options
        key, source = options.api_key, "the option google.api_key"
        # The environment's key belongs to the environment's server.
        if key is None and urlsplit(self._url)[:2] == urlsplit(self._usual_url)[:2]:
            source = "GEMINI_API_KEY" if os.environ.get("GEMINI_API_KEY") else "GOOGLE_API_KEY"
            key = os.environ.get(source, "").strip()
        if not key and not options.headers and self.is_official(""):
            raise ConfigError("The models of 'google' need a key. Set GEMINI_API_KEY or the option google.api_key.")
        return Service(
            self._agent,
            versioned(self._url, "v1beta"),
            key=key,
            key_header="x-goog-api-key",
            headers=options.headers,
            url_source="the option google.base_url" if options.base_url else "GOOGLE_GEMINI_BASE_URL",
            key_source=source,
        )


def _path(name: str) -> str:
    collection = "tunedModels" if name.startswith("tunedModels/") else "models"
    return f"{collection}/{quote(name.removeprefix(f'{collection}/'), safe='')}"
