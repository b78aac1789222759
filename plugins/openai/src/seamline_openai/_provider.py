"""One service's provider, which joins fitting, encoding, sending and decoding."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping, Sequence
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
from seamline_http import Adjustment, Service, StaleReplies, as_object, dump_json, load_json, published_window
from seamline_openai._address import Address
from seamline_openai._encoder import Encoder
from seamline_openai._fit import Fitted, fit
from seamline_openai._recovery import diagnose, is_stale_history, reclassified
from seamline_openai._rows import Api, traits_of
from seamline_openai._services import ANYWHERE, GATEWAY, SERVICES, Known
from seamline_openai._shapes import count

if TYPE_CHECKING:
    from seamline import Agent

LISTING_SECONDS, LISTING_LIFE_SECONDS = 5, 300
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length", "n_ctx")
_FACTS = ("tools", "images", "reasoning", "output_schema", "forced_tool_choice", "context_window", "max_output_tokens")
_COUNTED_FIELDS = ("model", "input", "tools", "tool_choice", "text", "reasoning")


class OpenAIProvider(Provider, Embedder):
    """Get one from `await agent.providers()`. It looks for its key on first use, so an unused service needs none."""

    def __init__(self, agent: Agent[Any], prefix: str, row: dict[str, Any]) -> None:
        self._agent, self._prefix, self._row = agent, prefix, row
        self._encoders: dict[tuple[str, str], Encoder] = {}
        self._windows: dict[str, int] = {}
        self._windows_expire = 0.0

    def is_local(self, name: str) -> bool:
        return self._service.is_local

    def is_official(self, name: str) -> bool:
        return self._address.official

    def price_factor(self, name: str) -> float:
        """From gpt-5.4, OpenAI charges a tenth more at the addresses that keep data in one region."""
        if self._prefix != "openai" or not self._address.host.endswith(".api.openai.com"):
            return 1
        return 1.1 if re.match(r"gpt-(5\.[4-9]|[6-9])", name) else 1

    def check(self, name: str) -> None:
        if not name.strip():
            raise ConfigError(f"The model '{self._prefix}' has no name. Write it as {self._prefix}:MODEL.")
        self._service  # noqa: B018

    async def complete(self, request: Request, deltas: Deltas) -> Response:
        return await self._stale.recover(request, partial(self._adapted, request, deltas))

    async def _adapted(self, request: Request, deltas: Deltas, stale: int) -> Response:
        async def send(learned: Mapping[str, Any]) -> tuple[Response, Fitted]:
            encoder = self._encoder(request.model_name, learned)
            fitted = fit(request, encoder.traits)
            body = encoder.encode(request, fitted, stale)
            try:
                response = await self._service.generate(encoder.path, body, deltas, partial(encoder.decoder, fitted))
            except ModelError as error:
                raise reclassified(error, fitted) from None
            return response, fitted

        def adjust(error: ModelError, learned: Mapping[str, Any]) -> Adjustment | None:
            traits = self._encoder(request.model_name, learned).traits
            if traits.api == "chat" and "api" not in self._row and "v1/responses" in str(error).partition(": ")[2]:
                return Adjustment("api", "responses", "cannot do this over Chat Completions, so Responses is used.")
            if is_stale_history(error) and any(message.model == request.model for message in request.messages):
                return None
            return diagnose(error, traits, fit(request, traits), learned)

        response, fitted = await self._service.adapt(request.model, send, adjust)
        for change in fitted.changes:
            self._service.notify(request.model, change)
        return response

    async def count_tokens(self, request: Request) -> int | None:
        """Only Responses has a count, and not every server of it."""
        encoder = self._encoder(request.model_name)
        if encoder.traits.api != "responses":
            return None
        stale = self._stale.count(request)
        body = load_json(encoder.encode(request, fit(request, encoder.traits), stale))
        counted = {name: body[name] for name in _COUNTED_FIELDS if name in body}
        counted.get("reasoning", {}).pop("summary", None)  # which some keys may not ask for
        try:
            reply = await self._service.post_json("responses/input_tokens", dump_json(counted))
        except ModelError as error:
            if error.status in (404, 405, 501):
                return None
            raise
        return count(as_object(reply), "input_tokens") or None

    async def embed(self, name: str, texts: Sequence[str], *, dimensions: int | None = None) -> Embeddings:
        """Embed any number of texts, in batches, with one attempt at each. Call it while the agent is open."""
        from seamline_openai._embeddings import embed

        self.check(name)
        return await embed(self._service, name, texts, dimensions)

    async def info(self, name: str) -> ModelInfo:
        traits = self._encoder(name).traits
        facts = {fact: getattr(traits, fact) for fact in _FACTS}
        if traits.context_window is None and self._has("lists_windows"):
            facts["context_window"] = await self._listed_window(name)
        elif traits.context_window is None and self._known and self._known.vendor:
            facts["context_window"] = await published_window(self._known.vendor, name)
        limit, window = traits.max_input_tokens, facts["context_window"]
        if limit and (window is None or limit < window):
            facts["max_input_tokens"] = limit
        if traits.api == "responses" and traits.max_tool_calls:
            facts["capped_hosted_tools"] = traits.hosted_tools
        return ModelInfo(**facts, file_types=traits.file_types)

    async def list_models(self) -> Sequence[str]:
        return sorted(await self._listing())

    async def warm(self, name: str) -> None:
        if self._has("loads_on_demand"):
            from seamline_openai._chat_decode import ChatDecoder

            self.check(name)
            body = {"model": name, "messages": [{"role": "user", "content": "Hi."}], "max_tokens": 1, "stream": True}
            await self._service.post("chat/completions", dump_json(body), ChatDecoder(_Unheard()))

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

    def _encoder(self, name: str, learned: Mapping[str, Any] | None = None) -> Encoder:
        """`learned` has the traits that the server's refusals have changed."""
        key = (name, repr(learned) if learned else "")
        if key not in self._encoders:
            traits = traits_of(name, ANYWHERE, self._built_in, self._row, dict(learned or {}))
            self._encoders[key] = _encoder_class(traits.api)(f"{self._prefix}:{name}", traits)
        return self._encoders[key]

    def _has(self, flag: str) -> bool:
        return bool(self._row.get(flag, self._built_in.get(flag)))

    @property
    def _built_in(self) -> dict[str, Any]:
        return self._known.traits if self._known else GATEWAY

    @cached_property
    def _known(self) -> Known | None:
        return SERVICES.get(self._row.get("like") or self._address.service or "")

    @cached_property
    def _address(self) -> Address:
        return Address(self._prefix, self._row)

    @cached_property
    def _stale(self) -> StaleReplies:
        return StaleReplies(self._service, is_stale_history)

    @cached_property
    def _service(self) -> Service:
        return self._address.connect(self._agent)


def _encoder_class(api: Api) -> type[Encoder]:
    """Most processes speak one of the two formats, and so never import the other."""
    if api == "chat":
        from seamline_openai._chat_encode import ChatEncoder

        return ChatEncoder
    from seamline_openai._responses_encode import ResponsesEncoder

    return ResponsesEncoder


def _window(model: dict[str, Any]) -> int:
    fields = as_object(model.get("meta")) | model
    return max(count(fields, name) for name in _WINDOW_FIELDS)


class _Unheard:
    def text(self, piece: str) -> None: ...
    def reasoning(self, piece: str) -> None: ...
    def arguments(self, piece: str, *, index: int = 0, name: str = "") -> None: ...
    def usage(self, usage: Usage) -> None: ...
