"""One server's provider: joins encoding, sending and decoding, and asks the server about its models."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

import anyio
from pydantic import SecretStr

from seamline import ConfigError, Deltas, ModelError, ModelInfo, Provider, Request, Response
from seamline_anthropic._endpoints import OFFICIAL_HOSTS, Endpoint
from seamline_anthropic._exchange import Exchange, Route
from seamline_anthropic._profiles import profile_of, reported, stated
from seamline_http import Key, Service

if TYPE_CHECKING:
    from seamline import Agent

VERSION = "2023-06-01"  # the one that compatible servers know, and the last in which a model may take a temperature
MAX_PAGES = 20
LISTING_SECONDS = 5
RELISTING_SECONDS = 300


class MessagesProvider(Provider):
    def __init__(
        self,
        agent: Agent[Any],
        prefix: str,
        endpoint: Endpoint,
        *,
        url_source: str,
        key_option: str,
        workspace: Key | None,
    ) -> None:
        self._agent, self._prefix, self._endpoint = agent, prefix, endpoint
        self._url_source, self._key_option = url_source, f"the option {key_option}"
        self._default_headers: dict[str, Key] = {"anthropic-version": VERSION}
        if workspace:
            self._default_headers["anthropic-workspace-id"] = workspace
        self._listed: dict[str, dict[str, Any]] = {}
        self._relist_at = 0.0

    def is_local(self, name: str) -> bool:
        return self._service.is_local

    def is_official(self, name: str) -> bool:
        return urlsplit(self._endpoint.base_url or "").hostname == OFFICIAL_HOSTS.get(self._prefix)

    def check(self, name: str) -> None:
        if not name.strip():
            raise ConfigError(f"The model '{self._prefix}' has no name. Write it as {self._prefix}:MODEL.")
        self._service  # noqa: B018

    async def complete(self, request: Request, deltas: Deltas) -> Response:
        return await self._exchange.complete(request, deltas)

    async def count_tokens(self, request: Request) -> int | None:
        return await self._exchange.count_tokens(request)

    async def info(self, name: str) -> ModelInfo:
        """The user's word beats the server's, which beats what the name tells. A silent server is no failure."""
        if time.monotonic() >= self._relist_at:
            with anyio.move_on_after(LISTING_SECONDS), suppress(ModelError, ConfigError):
                await self.list_models()
            self._relist_at = time.monotonic() + RELISTING_SECONDS
        dated = (row for key, row in self._listed.items() if re.sub(r"-\d{8}$", "", key) == name)
        row = self._listed.get(name) or next(dated, {})
        return profile_of(name, self._endpoint).info.replace(**{**reported(row), **stated(self._endpoint)})

    async def list_models(self) -> Sequence[str]:
        listed: dict[str, dict[str, Any]] = {}
        query = {"limit": "1000"}
        for _ in range(MAX_PAGES):
            page = await self._service.get(f"{self._root}models?{urlencode(query)}")
            if not isinstance(page, dict) or not isinstance(rows := page.get("data"), list):
                problem = "The server's list of models is not in Anthropic's format."
                raise ModelError(f"{problem} Check {self._url_source}.", "protocol")
            listed |= {row["id"]: row for row in rows if isinstance(row, dict) and isinstance(row.get("id"), str)}
            last = page.get("last_id")
            if not page.get("has_more") or not isinstance(last, str) or last == query.get("after_id"):
                break
            query["after_id"] = last
        self._listed, self._relist_at = listed, time.monotonic() + RELISTING_SECONDS
        return sorted(listed)

    @cached_property
    def _service(self) -> Service:
        """Made on first use, so that an agent which never calls these models needs no key."""
        return self._connect(self._endpoint.base_url or "")

    @cached_property
    def _exchange(self) -> Exchange:
        route = Route(reply=f"{self._root}messages", count=f"{self._root}messages/count_tokens")
        return Exchange(self._service, self._endpoint, route)

    @cached_property
    def _root(self) -> str:
        return "" if self._service.address.path.endswith("/v1") else "v1/"

    def _connect(self, url: str) -> Service:
        endpoint = self._endpoint
        variable = endpoint.key_variable if endpoint.api_key is None else None
        key = SecretStr(os.environ.get(variable, "")) if variable else endpoint.api_key
        service = Service(
            self._agent,
            url,
            key=key,
            key_header=endpoint.key_header,
            headers=endpoint.headers,
            default_headers=self._default_headers,
            url_source=self._url_source,
            key_source=variable or self._key_option,
        )
        missing = key is None or (isinstance(key, SecretStr) and not key.get_secret_value().strip())
        needed = service.address.origin.host == "api.anthropic.com" or (variable and self._prefix != "anthropic")
        headers = endpoint.headers
        in_headers = callable(headers) or any(name.lower() in ("authorization", "x-api-key") for name in headers)
        if missing and needed and not in_headers:
            places = f"{variable} or {self._key_option}" if variable else self._key_option
            raise ConfigError(f"The models of '{self._prefix}' need a key. Set {places}.")
        return service
