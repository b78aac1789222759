"""The plugin: finds the server and its key, and joins encoding, sending and decoding."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import SecretStr

from seamline import ConfigError, Deltas, ModelError, Plugin, Provider, Request, Response, hookimpl
from seamline_http import Key, Service
from seamline_openai._chat_decode import ChatDecoder
from seamline_openai._chat_encode import ChatEncoder
from seamline_openai._responses_decode import ResponsesDecoder
from seamline_openai._responses_encode import ResponsesEncoder

if TYPE_CHECKING:
    from seamline import Agent

OPENAI_URL = "https://api.openai.com/v1"
_ACCOUNT_HEADERS = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


class OpenAI(Plugin):
    """Serve `openai:MODEL` from OpenAI, or from any server that speaks Chat Completions."""

    require: ClassVar[tuple[str, ...]] = ("http",)

    api: Literal["responses", "chat"] | None = None
    """The format. By default Responses for OpenAI itself, and Chat Completions elsewhere."""
    base_url: str | None = None
    """By default OPENAI_BASE_URL, else OpenAI's own."""
    api_key: Key | None = None
    """By default OPENAI_API_KEY. A function, sync or async, is asked before each request."""
    headers: dict[str, SecretStr] = {}
    """Sent with each request."""
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The server's name for the output limit. By default the latter for OpenAI itself, and the former elsewhere."""

    @hookimpl
    def models(self, agent: Agent[Any]) -> dict[str, Provider]:
        return {"openai": _ChatProvider(self, agent)}


class _ChatProvider(Provider):
    def __init__(self, options: OpenAI, agent: Agent[Any]) -> None:
        self._options, self._agent = options, agent
        self._responses = ResponsesEncoder()

    def check(self, name: str) -> None:
        if not name.strip():
            raise ConfigError("The model 'openai' has no name. Write it as openai:MODEL.")
        self._service  # noqa: B018

    async def complete(self, request: Request, deltas: Deltas) -> Response:
        if (self._options.api or ("responses" if _is_openai(self._service) else "chat")) == "responses":
            decoder = ResponsesDecoder(deltas, None if _is_openai(self._service) else request.settings.max_tokens)
            return await self._service.post("responses", self._responses.encode(request), decoder)
        return await self._service.post("chat/completions", self._encoder.encode(request), ChatDecoder(deltas))

    async def list_models(self) -> Sequence[str]:
        listing = await self._service.get("models")
        models = listing.get("data") if isinstance(listing, dict) else listing
        if not isinstance(models, list):
            raise ModelError("The server's list of models is not in OpenAI's format. Check the base URL.", "protocol")
        return sorted(model["id"] for model in models if isinstance(model, dict) and isinstance(model.get("id"), str))

    @cached_property
    def _service(self) -> Service:
        """Made on first use, so that an agent which never calls these models needs no key."""
        options, environment = self._options, os.environ
        key = SecretStr(environment.get("OPENAI_API_KEY", "")) if options.api_key is None else options.api_key
        account = {header: value for header, name in _ACCOUNT_HEADERS.items() if (value := environment.get(name))}
        service = Service(
            self._agent,
            options.base_url or environment.get("OPENAI_BASE_URL") or OPENAI_URL,
            key=key,
            headers={**account, **options.headers},
            url_source="the option openai.base_url" if options.base_url else "OPENAI_BASE_URL",
            key_source="OPENAI_API_KEY" if options.api_key is None else "the option openai.api_key",
        )
        missing = isinstance(key, SecretStr) and not key.get_secret_value().strip()
        if missing and _is_openai(service) and "authorization" not in map(str.lower, options.headers):
            raise ConfigError(
                "OpenAI needs a key. Set OPENAI_API_KEY or the option openai.api_key, "
                "or set OPENAI_BASE_URL to use another server."
            )
        return service

    @cached_property
    def _encoder(self) -> ChatEncoder:
        official = _is_openai(self._service)
        field = self._options.max_tokens_field or ("max_completion_tokens" if official else "max_tokens")
        return ChatEncoder(max_tokens_field=field, samples_while_reasoning=not official)


def _is_openai(service: Service) -> bool:
    return f".{service.url.host}".endswith(".api.openai.com")
