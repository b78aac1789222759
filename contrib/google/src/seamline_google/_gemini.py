"""The requests that one reply or one count takes, on the Gemini API or on Vertex."""

import hashlib
import re
from collections.abc import Awaitable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from seamline import Deltas, ModelError, Request, Response
from seamline_google._decode import GeminiDecoder
from seamline_google._encode import GeminiEncoder
from seamline_google._profiles import profile_of
from seamline_google._settings import diagnose
from seamline_http import Adjustment, Service, StaleReplies


def _is_about_signatures(error: ModelError) -> bool:
    return error.status == 400 and re.search(r"thought.?signature", str(error), re.IGNORECASE) is not None


class Gemini:
    """In its methods, `path` is that of the model under the service's base URL."""

    def __init__(self, service: Service, *, on_vertex: bool, stream_arguments: bool = False) -> None:
        self._service, self._on_vertex, self._stream_arguments = service, on_vertex, stream_arguments
        self._server = hashlib.sha256(service.address.origin.authority.encode()).hexdigest()[:16]
        self._stale = StaleReplies(service, _is_about_signatures)
        self._encoders: dict[tuple[object, ...], GeminiEncoder] = {}

    async def complete(self, path: str, request: Request, deltas: Deltas) -> Response:
        def send(stale: int) -> Awaitable[Response]:
            attempt = partial(self._send, path, request, deltas, stale)
            return self._service.adapt(request.model, attempt, partial(self._diagnose, request))

        return await self._stale.recover(request, send)

    async def _send(
        self, path: str, request: Request, deltas: Deltas, stale: int, learned: Mapping[str, Any]
    ) -> Response:
        encoder = self._encoder(request, learned)
        encoded = encoder.encode(request, stale=stale)
        modern = encoder.profile.modern
        decoder = partial(GeminiDecoder, server=self._server, names=encoded.names, bills_each_query=modern)
        path = f"{path}:streamGenerateContent?alt=sse"
        response = await self._service.generate(path, encoded.body(), deltas, decoder)
        for notice in encoded.notices:
            self._service.notify(request.model, notice)
        return response

    async def count_tokens(self, path: str, request: Request) -> int | None:
        async def send(learned: Mapping[str, Any]) -> Any:
            encoded = self._encoder(request, learned).encode(request, stale=self._stale.count(request))
            if self._on_vertex:
                encoded.fields = {"generationConfig": encoded.fields.get("generationConfig", {})}
                body = encoded.body()
            else:
                encoded.fields["model"] = path
                body = b'{"generateContentRequest":%b}' % encoded.body()
            return await self._service.post_json(f"{path}:countTokens", body)

        answer = await self._service.adapt(request.model, send, partial(self._diagnose, request))
        count = answer.get("totalTokens") if isinstance(answer, dict) else None
        return count if type(count) is int else None

    def _diagnose(self, request: Request, error: ModelError, learned: Mapping[str, Any]) -> Adjustment | None:
        profile = self._encoder(request, learned).profile
        return diagnose(error, request, profile)

    def _encoder(self, request: Request, learned: Mapping[str, Any]) -> GeminiEncoder:
        key = (request.model, *learned.items())
        if key not in self._encoders:
            profile = replace(profile_of(request.model_name), **learned)
            self._encoders[key] = GeminiEncoder(
                profile, self._server, on_vertex=self._on_vertex, stream_arguments=self._stream_arguments
            )
        return self._encoders[key]
