"""Sends a provider's requests to its server, and reports every failure as a ModelError."""

from __future__ import annotations

import hashlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import anyio
import httpx

from seamline import ConfigError, Deltas, ModelError, __version__
from seamline_http._adapting import MAX_ADJUSTMENTS, Adjustment, Lessons
from seamline_http._client import Client, Http, is_loopback
from seamline_http._credentials import Credentials, CredentialSource, Headers, Key
from seamline_http._failures import PROXY_LOGIN, BadReply, ErrorReply, quote, refusal
from seamline_http._json import load_json
from seamline_http._outgoing import HttpRequest, additions, transformed
from seamline_http._watchdog import Watchdog, WatchedDeltas

if TYPE_CHECKING:
    from seamline import Agent

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Signer = Callable[[httpx.Request], Awaitable[Iterable[str]]]
"""Sets headers on a request that is otherwise final, and gives the secrets among them, which errors then mask."""

MAX_REPLY_BYTES = 256_000_000
MAX_ERROR_BYTES = 65_536
ERROR_BODY_SECONDS = 5.0
DRAIN_SECONDS = 0.25
_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": f"seamline/{__version__}"}
# The credentials of the call that is being adapted, so that all its requests and its lessons belong to one key.
_adapting: ContextVar[tuple[Service, Credentials] | None] = ContextVar("seamline_http_adapting", default=None)


class Decoder(Protocol[T_co]):
    """Builds one reply from its bytes. Both methods may raise ErrorReply or BadReply."""

    def feed(self, chunk: bytes) -> bool:
        """Take the next bytes, and say whether the reply has ended."""

    def finish(self) -> T_co:
        """The reply, once no more will come. Raise BadReply with `cut` unless the server marked it as whole."""


class Service:
    """One model server. Making one checks the settings, uses no network, and raises ConfigError.

    The key goes in `key_header`: as a bearer token if that is "authorization", else bare. `headers` are the user's, and
    replace `default_headers` of the same name. Errors mask the key, and each header that is a SecretStr or came from a
    function. `url_source` and `key_source` tell users what to mend, as in "ACME_API_KEY". A path may have a query.
    """

    def __init__(
        self,
        agent: Agent[Any],
        base_url: str,
        *,
        key: Key | None = None,
        key_header: str = "authorization",
        headers: Headers | None = None,
        default_headers: Mapping[str, Key] | None = None,
        sign: Signer | None = None,
        url_source: str = "the base URL",
        key_source: str = "the API key",
    ) -> None:
        self._agent, self._key_source = agent, key_source
        self.url = _parse_url(base_url, url_source)
        self._where = str(self.url.copy_with(query=None, fragment=None)).rstrip("/")
        self._url_source = url_source
        self._urls: dict[str, httpx.URL] = {}
        layers = [{"host": self.url.netloc.decode(), **_HEADERS}, default_headers or {}, headers or {}]
        self._credentials = CredentialSource(key, key_header, layers, self._where, key_source)
        self._sign = sign
        self._lessons = Lessons()

    @property
    def is_local(self) -> bool:
        """Whether requests go to this machine's loopback, through no proxy."""
        clients = self._agent.wiring.with_role("http").values()
        proxied = any(isinstance(plugin, Http) and plugin.proxy for plugin in clients)
        return is_loopback(self.url.host) and not proxied

    async def adapt(
        self,
        model: str,
        send: Callable[[Mapping[str, Any]], Awaitable[T]],
        diagnose: Callable[[ModelError, Mapping[str, Any]], Adjustment | None],
    ) -> T:
        """Make a call, and make it again without each optional thing that the server refuses.

        `send(learned)` makes the request, as the values of earlier Adjustments, by name, direct. `diagnose(error,
        learned)` gives the Adjustment that answers a refusal, or None. Once a call succeeds, its adjustments are
        announced, and are remembered for this key and model.
        """
        credentials = await self._credentials.get()
        key = credentials.headers.get(self._credentials.key_header, "")
        account = (hashlib.sha256(key.encode()).digest(), model)
        learned = self._lessons.recall(account)
        adjustments: list[Adjustment] = []
        token = _adapting.set((self, credentials))
        try:
            while True:
                try:
                    reply = await send(learned)
                    break
                except ModelError as error:
                    # Without a status the reply had begun, and part of it may have been shown.
                    is_refusal = error.status and error.kind == "rejected" and not error.retryable
                    may_recover = is_refusal and len(adjustments) < MAX_ADJUSTMENTS
                    adjustment = diagnose(error, learned) if may_recover else None
                    if adjustment is None or learned.get(adjustment.name, ...) == adjustment.value:
                        raise
                adjustments.append(adjustment)
                learned = {**learned, adjustment.name: adjustment.value}
        finally:
            _adapting.reset(token)
        if adjustments:
            self._lessons.keep(account, learned)
        for adjustment in adjustments:
            if adjustment.notice:
                self.notify(model, adjustment.notice)
        return reply

    def notify(self, model: str, text: str) -> None:
        """Tell the run of a change to its request, once for each tenant. `text` follows the model's name."""
        self._lessons.notify(model, text)

    async def generate(self, path: str, body: bytes, deltas: Deltas, decoder: Callable[[Deltas], Decoder[T]]) -> T:
        """Like `post`, for a model's reply. `decoder` makes a Decoder that reports to the Deltas it is given.

        Only text, reasoning and arguments keep `http.read_timeout` from running out: pings and empty deltas do not.
        The request first passes the seam `transform_http_request`.
        """
        changed = await transformed(f"{self._where}/{path.lstrip('/').partition('?')[0]}", body)
        return await self._exchange(
            "POST", path, body, lambda watchdog: decoder(WatchedDeltas(deltas, watchdog)), changed
        )

    async def post(self, path: str, body: bytes, decoder: Decoder[T]) -> T:
        """Post JSON to a path under the base URL, and feed the reply to `decoder` as it arrives."""
        return await self._exchange("POST", path, body, partial(_WatchedDecoder, decoder))

    async def post_json(self, path: str, body: bytes) -> Any:
        """Post JSON to a path under the base URL, and give the whole reply as JSON."""
        return await self.post(path, body, _WholeJson())

    async def get(self, path: str) -> Any:
        """The JSON at a path under the base URL."""
        return await self._exchange("GET", path, b"", partial(_WatchedDecoder, _WholeJson()))

    async def _exchange(
        self,
        method: str,
        path: str,
        body: bytes,
        decoder: Callable[[Watchdog], Decoder[T]],
        changed: HttpRequest | None = None,
    ) -> T:
        client = Client.of(self._agent)
        timeout = client.timeout
        adapting = _adapting.get()
        credentials = adapting[1] if adapting and adapting[0] is self else await self._credentials.get()
        request = self._request(method, path, changed.body if changed else body, credentials, timeout)
        secrets, remedy = list(credentials.secrets), f"Check {self._key_source}."
        if changed:
            request.headers.update({name: value.strip() for name, value in changed.headers.items()})
            secrets += additions(changed, body)
        if self._sign:
            secrets += await self._sign(request)
        watchdog = Watchdog(timeout.read or math.inf, head_start=(timeout.connect or 0) + (timeout.write or 0))
        try:
            with watchdog.scope:
                # Straight to the transport: the client's merging of URLs, headers and cookies would only cost time.
                response = await client.transport.handle_async_request(request)
                try:
                    watchdog.progress()
                    assert isinstance(response.stream, httpx.AsyncByteStream)
                    packed = "content-encoding" in response.headers
                    chunks = response.aiter_bytes() if packed else aiter(response.stream)
                    if 200 <= response.status_code < 300:
                        return await _decode(chunks, decoder(watchdog))
                    said = await _error_body(chunks)
                    raise refusal(self._where, response.status_code, response.headers, said, secrets, remedy)
                finally:
                    await response.aclose()
        except ErrorReply as error:
            raise refusal(self._where, None, {}, error.body, secrets, remedy) from None
        except BadReply as error:
            sample = f": {quote(error.sample, secrets)}" if error.sample else ""
            remedy = "Try again." if error.cut else f"Check that {self._url_source} names a server of the right kind."
            message = f"{self._where} sent {error.problem}{sample}. {remedy}"
            raise ModelError(message, "transport" if error.cut else "protocol") from None
        except httpx.RequestError as error:
            raise self._unreachable(error, quote(str(error), secrets), timeout) from None
        raise ModelError(
            f"{self._where} kept the connection open, but sent no part of a reply for {timeout.read:g} s. "
            "Try again, or raise http.read_timeout.",
            "transport",
        )

    def _request(
        self, method: str, path: str, body: bytes, credentials: Credentials, timeout: httpx.Timeout
    ) -> httpx.Request:
        if path not in self._urls:
            self._urls[path] = _under(self.url, path)
        url = self._urls[path]
        headers = [(name.encode(), value.encode()) for name, value in credentials.headers.items()]
        if body:
            headers.append((b"content-length", b"%d" % len(body)))
        extensions = {"timeout": timeout.as_dict(), "repeatable": True}
        request = httpx.Request(method, url, headers=headers, stream=httpx.ByteStream(body), extensions=extensions)
        request.read()  # so that a custom transport finds `request.content`
        return request

    def _unreachable(self, error: httpx.RequestError, cause: str, timeout: httpx.Timeout) -> ModelError:
        where = self._where
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            remedy = "If a private authority signed it, name that authority's PEM file in the option http.ca."
            return ModelError(
                f"The certificate of {where} is not trusted: {cause}. {remedy}", "transport", retryable=False
            )
        if isinstance(error, httpx.ProxyError) and cause.startswith("407"):
            return ModelError(f"The proxy for {where} answered {cause}. {PROXY_LOGIN}", "authentication", status=407)
        if isinstance(error, httpx.ReadTimeout):
            message = f"{where} was silent for {timeout.read:g} s. Try again, or raise http.read_timeout."
        elif isinstance(error, httpx.WriteTimeout):
            message = (
                f"{where} did not take the request in {timeout.write:g} s. Try again, or raise http.write_timeout."
            )
        elif isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            remedy = f"Check that the server is running, {self._url_source}, and any proxy."
            message = f"Cannot connect to {where}: {cause or 'timed out'}. {remedy}"
        else:
            message = f"The connection to {where} broke before the reply was complete: {cause or 'reset'}. Try again."
        return ModelError(message, "transport")


async def _decode(chunks: AsyncIterator[bytes], decoder: Decoder[T]) -> T:
    size = 0
    try:
        async for chunk in chunks:
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise BadReply(f"a reply larger than {MAX_REPLY_BYTES // 10**6} MB")
            if decoder.feed(chunk):
                break
        else:
            return decoder.finish()
    except httpx.TransportError:
        with suppress(BadReply):  # a rude goodbye does not spoil a reply that the server had marked as whole
            return decoder.finish()
        raise
    # Only a body that was read to its end leaves the connection fit for another request.
    with anyio.move_on_after(DRAIN_SECONDS), suppress(httpx.RequestError):
        async for _ in chunks:
            pass
    return decoder.finish()


async def _error_body(chunks: AsyncIterator[bytes]) -> bytes:
    body = b""
    with anyio.move_on_after(ERROR_BODY_SECONDS), suppress(httpx.RequestError):
        async for chunk in chunks:
            if len(body := body + chunk) >= MAX_ERROR_BYTES:
                break
    return body[:MAX_ERROR_BYTES]


class _WatchedDecoder(Generic[T]):
    def __init__(self, decoder: Decoder[T], watchdog: Watchdog) -> None:
        self._decoder, self._watchdog = decoder, watchdog

    def feed(self, chunk: bytes) -> bool:
        self._watchdog.bytes_arrived(chunk)
        return self._decoder.feed(chunk)

    def finish(self) -> T:
        return self._decoder.finish()


class _WholeJson:
    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def feed(self, chunk: bytes) -> bool:
        self._chunks.append(chunk)
        return False

    def finish(self) -> Any:
        return load_json(b"".join(self._chunks))


def _under(base: httpx.URL, path: str) -> httpx.URL:
    """A path under a base URL, with the queries of both. Escapes stay as they are."""
    base_path, _, base_query = base.raw_path.decode().partition("?")
    path, _, query = path.partition("?")
    queries = "&".join(filter(None, (base_query, query)))
    return base.copy_with(path=f"{base_path.rstrip('/')}/{path.lstrip('/')}", query=queries.encode() or None)


def _parse_url(text: str, source: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
    except (httpx.InvalidURL, ValueError):
        url = httpx.URL()
    if url.userinfo:
        raise ConfigError(f"Do not put a user or password in {source}. Give them as a key or a header.")
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 80) < 65_536:
        shown = repr(text.rpartition("@")[2].partition("?")[0][:200])
        raise ConfigError(f"{shown} is not a server's URL. Write {source} like http://localhost:8080/v1.")
    return url
