"""One service's provider, which joins fitting, encoding, sending and decoding."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import anyio

from seamline import (
    ConfigError,
    Deltas,
    Embedder,
    Embeddings,
    ModelError,
    ModelInfo,
    Provider,
    Request,
    Response,
    Usage,
)
from seamline_http import Service, dump_json
from seamline_openai._address import Address
from seamline_openai._chat_decode import ChatDecoder
from seamline_openai._chat_encode import ChatEncoder
from seamline_openai._embeddings import embed
from seamline_openai._encoder import Encoder
from seamline_openai._fit import fit
from seamline_openai._responses_decode import ResponsesDecoder
from seamline_openai._responses_encode import ResponsesEncoder
from seamline_openai._rows import traits_of
from seamline_openai._services import SERVICES
from seamline_openai._shapes import as_object, count

if TYPE_CHECKING:
    from seamline import Agent

LISTING_SECONDS, LISTING_LIFE_SECONDS = 5, 300
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length", "n_ctx")
_FACTS = ("tools", "images", "reasoning", "output_schema", "forced_tool_choice", "context_window", "max_output_tokens")


class OpenAIProvider(Provider, Embedder):
    """Get one from `await agent.providers()`. It looks for its key on first use, so an unused service needs none."""

    def __init__(self, agent: Agent[Any], prefix: str, row: dict[str, Any]) -> None:
        self._agent, self._prefix, self._row = agent, prefix, row
        self._encoders: dict[str, Encoder] = {}
        self._windows: dict[str, int] = {}
        self._windows_expire = 0.0

    def is_local(self, name: str) -> bool:
        return self._service.is_local

    def is_official(self, name: str) -> bool:
        return self._address.official

    def check(self, name: str) -> None:
        if not name.strip():
            raise ConfigError(f"The model '{self._prefix}' has no name. Write it as {self._prefix}:MODEL.")
        self._service  # noqa: B018

    async def complete(self, request: Request, deltas: Deltas) -> Response:
        encoder = self._encoder(request.model_name)
        traits = encoder.traits
        fitted = fit(request, traits)
        body = encoder.encode(request, fitted)
        if traits.api == "chat":
            return await self._service.generate(encoder.path, body, deltas, ChatDecoder)
        limit = None if traits.marks_cut_replies else fitted.max_tokens
        return await self._service.generate(encoder.path, body, deltas, partial(ResponsesDecoder, unmarked_limit=limit))

    async def embed(self, name: str, texts: Sequence[str], *, dimensions: int | None = None) -> Embeddings:
        """Embed any number of texts, in batches, with one attempt at each. Call it while the agent is open."""
        self.check(name)
        return await embed(self._service, name, texts, dimensions)

    async def info(self, name: str) -> ModelInfo:
        traits = self._encoder(name).traits
        facts = {fact: getattr(traits, fact) for fact in _FACTS}
        if traits.context_window is None and self._has("lists_windows"):
            facts["context_window"] = await self._listed_window(name)
        return ModelInfo(**facts)

    async def list_models(self) -> Sequence[str]:
        return sorted(await self._listing())

    async def warm(self, name: str) -> None:
        if self._has("loads_on_demand"):
            self.check(name)
            body = {"model": name, "messages": [{"role": "user", "content": "Hi."}], "max_tokens": 1, "stream": True}
            await self._service.post(ChatEncoder.path, dump_json(body), ChatDecoder(_Unheard()))

    async def _listing(self) -> dict[str, dict[str, Any]]:
        listing = await self._service.get("models")
        models = listing.get("data") if isinstance(listing, dict) else listing
        if not isinstance(models, list):
            raise ModelError("The server's list of models is not in OpenAI's format. Check the base URL.", "protocol")
        named = (model for model in map(as_object, models) if isinstance(model.get("id"), str))
        return {model["id"].removeprefix("models/" if self._prefix == "gemini" else ""): model for model in named}

    async def _listed_window(self, name: str) -> int | None:
        if time.monotonic() >= self._windows_expire:
            # A server that cannot be asked leaves the window unknown. A call to the model will report the cause.
            try:
                with anyio.move_on_after(LISTING_SECONDS), suppress(ModelError):
                    self._windows = {listed: _window(model) for listed, model in (await self._listing()).items()}
            except ConfigError:  # no key, or the agent is not open
                return None
            self._windows_expire = time.monotonic() + (LISTING_LIFE_SECONDS if self._windows else LISTING_SECONDS * 6)
        if len(self._windows) == 1:  # a server of one model may answer to any name
            [name] = self._windows
        return self._windows.get(name) or None

    def _encoder(self, name: str) -> Encoder:
        if (encoder := self._encoders.get(name)) is None:
            traits = traits_of(name, self._built_in, self._row)
            kind = ChatEncoder if traits.api == "chat" else ResponsesEncoder
            encoder = self._encoders[name] = kind(f"{self._prefix}:{name}", traits)
        return encoder

    def _has(self, flag: str) -> bool:
        return bool(self._row.get(flag, self._built_in.get(flag)))

    @cached_property
    def _built_in(self) -> dict[str, Any]:
        """`openai:` is also the prefix for any compatible server, of which nothing is known."""
        own = self._prefix if self._prefix != "openai" or self._address.official else ""
        known = SERVICES.get(self._row.get("like") or own)
        return known.traits if known else {}

    @cached_property
    def _address(self) -> Address:
        return Address(self._prefix, self._row)

    @cached_property
    def _service(self) -> Service:
        return self._address.connect(self._agent)


def _window(model: dict[str, Any]) -> int:
    fields = as_object(model.get("meta")) | model
    return max(count(fields, name) for name in _WINDOW_FIELDS)


class _Unheard:
    def text(self, piece: str) -> None: ...
    def reasoning(self, piece: str) -> None: ...
    def arguments(self, piece: str, *, index: int = 0, name: str = "") -> None: ...
    def usage(self, usage: Usage) -> None: ...
