"""The plugin: finds the server, and joins encoding, sending and decoding."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field, FiniteFloat, PositiveInt, SecretStr

from seamline import ConfigError, Deltas, ModelError, ModelInfo, Plugin, Provider, Request, Response, hookimpl
from seamline_http import Adjustment, Headers, Key, Service, dump_json
from seamline_ollama._address import server_url
from seamline_ollama._card import Card, read_card
from seamline_ollama._decode import ChatDecoder, ObjectDecoder
from seamline_ollama._encode import Encoder, change_of_effort, forced, offered
from seamline_ollama._failures import explained

if TYPE_CHECKING:
    from seamline import Agent

FAST_TOKENS_A_SECOND = 50  # such a model writes a call of 15,000 tokens within the usual silence_timeout
_Duration = Annotated[str, Field(pattern=r"^-?(\d+(\.\d+)?(ms|s|m|h))+$")]


class Ollama(Plugin):
    """Serve `ollama:MODEL` from an Ollama server."""

    require: ClassVar[tuple[str, ...]] = ("http", "retry", "attachments")

    base_url: str | None = None
    """By default OLLAMA_HOST, else 127.0.0.1:11434."""
    context_window: PositiveInt | None = None
    """In tokens, and never more than the model's own. By default its num_ctx, OLLAMA_CONTEXT_LENGTH or 32,768."""
    keep_alive: FiniteFloat | _Duration | None = None
    """How long a model stays loaded: seconds, or text such as "30m". A negative number means for ever."""
    api_key: Key | None = None
    """By default OLLAMA_API_KEY, for OLLAMA_HOST or ollama.com. A function of the run is asked each time."""
    headers: Headers = {}
    """Sent with each request. The table, or any value in it, may be a function of the run."""

    @hookimpl
    def models(self, agent: Agent[Any]) -> dict[str, Provider]:
        return {"ollama": _OllamaProvider(self, agent)}


class _OllamaProvider(Provider):
    def __init__(self, options: Ollama, agent: Agent[Any]) -> None:
        self._options, self._agent = options, agent
        self._url = server_url(options.base_url or os.environ.get("OLLAMA_HOST", ""))
        self._hosted = re.match(r"https://ollama\.com(:443)?(/|$)", self._url) is not None
        self._encoder = Encoder(options.keep_alive)
        self._cards: dict[str, Card] = {}
        self._speeds: dict[str, float] = {}  # of each model's last reply, if that was finished

    def is_local(self, name: str) -> bool:
        return self._service.is_local and not name.endswith("cloud")  # a local server relays its cloud models

    def is_official(self, name: str) -> bool:
        return self._hosted

    def check(self, name: str) -> None:
        if not name.strip():
            raise ConfigError("The model 'ollama' has no name. Write it as ollama:MODEL; `ollama list` shows them.")
        self._service  # noqa: B018

    async def complete(self, request: Request, deltas: Deltas) -> Response:
        name = request.model_name
        card = await self._card(name)
        change = change_of_effort(request.settings.reasoning, card)
        if change:
            self._service.notify(request.model, change)
        has_tools = bool(offered(request))
        note_speed = partial(self._speeds.__setitem__, name)
        decoder = partial(ChatDecoder, has_tools=has_tools, forced=forced(request), note_speed=note_speed)
        # Ollama holds a call back until it is whole, but sends each token's logprobs at once, which shows that the
        # model is at work. Computing them takes time, so a model that has proved fast does without.
        is_fast = self._speeds.pop(name, 0) >= FAST_TOKENS_A_SECOND
        needs_logprobs = has_tools and not is_fast and not card.is_remote

        async def send(learned: Mapping[str, Any]) -> Response:
            body = self._encoder.encode(request, card, logprobs=needs_logprobs and learned.get("logprobs", True))
            return await self._service.generate("api/chat", body, deltas, decoder)

        with explained():
            return await self._service.adapt(request.model, send, _without_logprobs)

    async def info(self, name: str) -> ModelInfo:
        try:
            return (await self._card(name)).info
        except ModelError:  # a call reports it, where it can be retried or routed elsewhere
            return ModelInfo()

    async def list_models(self) -> Sequence[str]:
        listing = await self._service.get("api/tags")
        if not isinstance(listing, dict) or not isinstance(models := listing.get("models"), list):
            raise ModelError("The server's list of models is not in Ollama's format. Check its address.", "protocol")
        return sorted(m["name"] for m in models if isinstance(m, dict) and isinstance(m.get("name"), str))

    async def warm(self, name: str) -> None:
        body = self._encoder.load(name, await self._card(name))
        with explained():
            await self._service.post("api/chat", body, ObjectDecoder())

    async def _card(self, name: str) -> Card:
        if name not in self._cards:
            with explained():
                shown = await self._service.post("api/show", dump_json({"model": name}), ObjectDecoder())
            usual = os.environ.get("OLLAMA_CONTEXT_LENGTH", "").strip()
            self._cards[name] = read_card(
                shown,
                window=self._options.context_window,
                usual_window=int(usual) if re.fullmatch("[0-9]{1,9}", usual) else None,
                hosted=self._hosted,
            )
        return self._cards[name]

    @cached_property
    def _service(self) -> Service:
        options, key = self._options, self._options.api_key
        inherits = key is None and (self._hosted or not options.base_url)
        return Service(
            self._agent,
            self._url,
            key=SecretStr(os.environ.get("OLLAMA_API_KEY", "")) if inherits else key,
            headers=options.headers,
            url_source="the option ollama.base_url" if options.base_url else "OLLAMA_HOST",
            key_source="OLLAMA_API_KEY" if inherits else "the option ollama.api_key",
        )


def _without_logprobs(error: ModelError, learned: Mapping[str, Any]) -> Adjustment | None:
    if "logprobs" not in str(error).lower():
        return None
    notice = "gives no sign of life while it writes a call. If a long one times out, raise retry.silence_timeout."
    return Adjustment("logprobs", False, notice)
