"""The provider: joins encoding, sending and decoding."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from seamline import ConfigError, Deltas, ModelError, ModelInfo, Provider, Request, Response
from seamline_anthropic import ClaudeRules
from seamline_bedrock._account import Account
from seamline_bedrock._encode import ConverseEncoder
from seamline_bedrock._messages import file_named
from seamline_bedrock._options import Options
from seamline_bedrock._profiles import profile_of
from seamline_bedrock._settings import diagnose
from seamline_http import Adjustment, Key, Service, StaleReplies, blame_schemas, published_window

if TYPE_CHECKING:
    from seamline import Agent

_GEOGRAPHY = re.compile(r"^(us|us-gov|eu|apac|jp|au|ca|in|global)\.")
_LISTED_REGIONS = ("us-east-1", "us-east-2", "us-west-2")


class ConverseProvider(Provider):
    def __init__(self, agent: Agent[Any], options: Options) -> None:
        self._agent, self._options = agent, options
        self._url = options.base_url or os.environ.get("AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
        self._account = Account(options.region, options.profile)
        self._encoders: dict[tuple[object, ...], ConverseEncoder] = {}

    def is_local(self, name: str) -> bool:
        return self._service.is_local

    def is_official(self, name: str) -> bool:
        host = urlsplit(self._url or "").hostname or ""
        return not self._url or ("bedrock-runtime" in host and host.endswith((".amazonaws.com", ".api.aws")))

    def price_factor(self, name: str) -> float | None:
        """The list tells global profiles from regional ones. Beyond that, only Claude costs the same in each region."""
        try:
            region = self._account.region
        except ConfigError:  # a key and a base URL need none
            in_url = re.search(r"bedrock-runtime[\w-]*\.([\w-]+)\.", self._url or "")
            region = in_url[1] if in_url else _LISTED_REGIONS[0]
        if "us-gov" in region or "us-gov" in name:
            return None
        is_elsewhere = region not in _LISTED_REGIONS or re.match(r"(eu|apac|jp|au|ca|in)\.", name)
        return None if is_elsewhere and "anthropic.claude" not in name else 1

    def check(self, name: str) -> None:
        if not name.strip():
            raise ConfigError("The model 'bedrock' has no name. Write it as bedrock:MODEL.")
        self._service  # noqa: B018

    async def info(self, name: str) -> ModelInfo:
        model = self._base_model(name).rpartition("/")[2]
        info = profile_of(model, {}).info
        window = self._options.context_window or info.context_window or await published_window("aws", model)
        return info.replace(context_window=window)

    async def complete(self, request: Request, deltas: Deltas) -> Response:
        def send(stale: int) -> Awaitable[Response]:
            attempt = partial(self._send, request, deltas, stale)
            return self._service.adapt(request.model, attempt, partial(self._diagnose, request))

        return await self._stale.recover(request, send)

    async def _send(self, request: Request, deltas: Deltas, stale: int, learned: Mapping[str, Any]) -> Response:
        from seamline_bedrock._decode import ConverseDecoder, WholeDecoder  # which imports botocore

        encoder = self._encoder(request, learned)
        encoded = encoder.encode(request, stale=stale)
        streams = encoder.profile.streams_with_tools or not encoded.style.has_tools
        decoder = partial(
            ConverseDecoder if streams else WholeDecoder,
            origin=encoded.style.origin,
            caches_long=encoder.caches_long,
            file_named=partial(file_named, messages=request.messages),
        )
        path = f"model/{quote(request.model_name, safe='')}/{'converse-stream' if streams else 'converse'}"
        response = await self._service.generate(path, encoded.body(), deltas, decoder)
        for notice in encoded.notices:
            self._service.notify(request.model, notice)
        return response

    async def count_tokens(self, request: Request) -> int | None:
        """The service counts only for some models, and knows them by their ids without a geography."""
        model = _GEOGRAPHY.sub("", self._base_model(request.model_name).rpartition("/")[2])
        encoded = self._encoder(request, {}).encode(request, stale=self._stale.count(request))
        encoded.fields = {
            name: value for name, value in encoded.fields.items() if name.startswith("additionalModelReq")
        }
        body = b'{"input":{"converse":%b}}' % encoded.body()
        try:
            answer = await self._service.post_json(f"model/{quote(model, safe='')}/count-tokens", body)
        except ModelError as error:
            if error.kind == "rejected":
                return None
            raise
        count = answer.get("inputTokens") if isinstance(answer, dict) else None
        return count if type(count) is int else None

    def _diagnose(self, request: Request, error: ModelError, learned: Mapping[str, Any]) -> Adjustment | None:
        profile = self._encoder(request, learned).profile
        adjustment = diagnose(error, learned, profile)
        if adjustment is None and re.search("input_schema|inputSchema", str(error)):
            return blame_schemas(str(error), request.tools, profile.refused_schemas)
        return adjustment

    def _base_model(self, name: str) -> str:
        return self._options.base_models.get(name, name)

    def _encoder(self, request: Request, learned: Mapping[str, Any]) -> ConverseEncoder:
        key = (request.model, *learned.items())
        if key not in self._encoders:
            profile = profile_of(self._base_model(request.model_name), learned)
            self._encoders[key] = ConverseEncoder(profile, self._options.cache)
        return self._encoders[key]

    @cached_property
    def _stale(self) -> StaleReplies:
        return StaleReplies(self._service, ClaudeRules.refuses_history)

    @cached_property
    def _service(self) -> Service:
        """Made on first use, so that an agent which never calls these models needs no region."""
        options = self._options
        key, key_source = self._key()
        if key is None or not self._url:
            region = self._account.region
        url_source = "the option bedrock.base_url" if options.base_url else "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
        return Service(
            self._agent,
            self._url or f"https://bedrock-runtime.{region}.amazonaws.com",
            key=key,
            headers=options.headers,
            sign=self._account.sign if key is None else None,
            url_source=url_source if self._url else "the region",
            key_source=f"{key_source}, and that IAM allows bedrock:InvokeModelWithResponseStream on this model",
        )

    def _key(self) -> tuple[Key | None, str]:
        """The key, if any, and its source. The environment's yields to a profile, and goes to no other server."""
        options = self._options
        if options.api_key is not None:
            return options.api_key, "the option bedrock.api_key"
        token = os.environ.get("AWS_BEARER_TOKEN_BEDROCK", "").strip()
        if token and not options.profile and (not options.base_url or self.is_official("")):
            return token, "AWS_BEARER_TOKEN_BEDROCK"
        return None, "the credentials for AWS"
