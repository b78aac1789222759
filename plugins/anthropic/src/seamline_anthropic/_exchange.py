"""The requests that one reply or one count takes, on any server that speaks Messages."""

import math
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

from seamline import Deltas, Message, ModelError, Request, Response, Usage
from seamline_anthropic._blocks import Turn
from seamline_anthropic._decode import MessagesDecoder
from seamline_anthropic._encode import MessagesEncoder
from seamline_anthropic._endpoints import Endpoint
from seamline_anthropic._profiles import Profile, profile_of
from seamline_anthropic._refusals import diagnose_request, is_about_history
from seamline_http import Service, StaleReplies

MAX_CONTINUATIONS = 10
USES_BEFORE_A_PAUSE = 10  # the server pauses a reply after this many rounds of its own tools
_COUNTED = ("model", "thinking", "tool_choice", "output_config")


@dataclass(frozen=True)
class Route:
    """The paths of a server's two methods."""

    reply: str
    count: str
    version_in_body: str | None = None
    """For Vertex, which takes the version in the body and the model in the path, after which `reply` follows."""


class Exchange:
    def __init__(self, service: Service, endpoint: Endpoint, route: Route) -> None:
        self._service, self._endpoint, self._route = service, endpoint, route
        self._stale = StaleReplies(service, is_about_history)
        self._encoders: dict[tuple[object, ...], MessagesEncoder] = {}

    async def complete(self, request: Request, deltas: Deltas) -> Response:
        """The server pauses a reply after some uses of its own tools, and goes on when it is sent that reply."""
        turn = Turn()
        paused = None
        rest = request
        for _ in range(1 + MAX_CONTINUATIONS):
            response = await self._ask(rest, deltas, turn, paused)
            if not turn.paused or response.message.calls:
                return response
            paused = response.message.replace(author=request.model)
            if turn.usage.output_tokens >= self._output_limit(request):
                return response.replace(finish="length")
            rest = self._continuation(request, turn.usage)
        detail = f"the server paused it {1 + MAX_CONTINUATIONS} times to run its own tools"
        return response.replace(finish="length", detail=detail)

    def _output_limit(self, request: Request) -> float:
        return request.settings.max_tokens or self._profile(request).info.max_output_tokens or math.inf

    def _continuation(self, request: Request, used: Usage) -> Request:
        """The server applies limits to each request, but they are meant for the whole reply."""
        settings = request.settings
        left = self._output_limit(request) - used.output_tokens
        if left < (settings.max_tokens or self._profile(request).max_tokens):
            settings = settings.replace(max_tokens=int(left))
        # A lower cap would change the tools, under which alone the paused reply's thinking is valid.
        cap, uses = settings.max_hosted_uses, used.web_searches + used.code_executions
        if cap and uses + min(cap, USES_BEFORE_A_PAUSE) > cap:
            settings = settings.replace(tool_choice="none")
        return request.replace(settings=settings)

    def _profile(self, request: Request) -> Profile:
        return profile_of(request.model_name, self._endpoint)

    async def _ask(self, request: Request, deltas: Deltas, turn: Turn, paused: Message | None) -> Response:
        def send(stale: int) -> Awaitable[Response]:
            attempt = partial(self._send, request, deltas, turn, paused, stale)
            return self._service.adapt(request.model, attempt, partial(diagnose_request, request))

        return await self._stale.recover(request, send)

    async def _send(
        self,
        request: Request,
        deltas: Deltas,
        turn: Turn,
        paused: Message | None,
        stale: int,
        learned: Mapping[str, Any],
    ) -> Response:
        encoded = self._encoder(request, learned).encode(request, stale=stale, paused=paused)
        path = self._route.reply
        if self._route.version_in_body:
            path = quote(encoded.fields.pop("model", request.model_name), safe="@") + path
            encoded.fields["anthropic_version"] = self._route.version_in_body
        style = encoded.style
        decoder = partial(
            MessagesDecoder,
            turn=turn,
            origin=style.origin,
            server=style.server,
            think_tags=not style.profile.claude,
            caches_long=self._endpoint.cache == "1h",
        )
        response = await self._service.generate(path, encoded.body(), deltas, decoder)
        for notice in encoded.notices:
            self._service.notify(request.model, notice)
        return response

    async def count_tokens(self, request: Request) -> int | None:
        """Hosted tools are left out, since the method that counts refuses them."""
        request = request.replace(settings=request.settings.replace(hosted_tools=()))

        async def send(learned: Mapping[str, Any]) -> Any:
            encoded = self._encoder(request, learned).encode(request, stale=self._stale.count(request))
            encoded.fields = {name: value for name, value in encoded.fields.items() if name in _COUNTED}
            if self._route.version_in_body:
                encoded.fields["anthropic_version"] = self._route.version_in_body
            return await self._service.post_json(self._route.count, encoded.body())

        try:
            answer = await self._service.adapt(request.model, send, partial(diagnose_request, request))
        except ModelError as error:
            if error.status in (404, 405, 501):  # a compatible server without this method
                return None
            raise
        count = answer.get("input_tokens") if isinstance(answer, dict) else None
        return count if type(count) is int else None

    def _encoder(self, request: Request, learned: Mapping[str, Any]) -> MessagesEncoder:
        key = (request.model, *learned.items())
        if key not in self._encoders:
            profile = self._profile(request).taught(learned)
            self._encoders[key] = MessagesEncoder(
                profile, self._endpoint.cache or "off", self._service.address.origin.authority.encode()
            )
        return self._encoders[key]
