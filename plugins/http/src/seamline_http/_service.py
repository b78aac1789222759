"""Sends a provider's requests to its server, and reports every failure as a ModelError."""

from __future__ import annotations

import inspect
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import anyio
import httpx
from pydantic import SecretStr

from seamline import ConfigError, Deltas, ModelError, __version__
from seamline_http._client import Client, Http, is_loopback
from seamline_http._failures import BadReply, ErrorReply, quote, refusal
from seamline_http._json import load_json
from seamline_http._outgoing import HttpRequest, additions, fits_header, is_header, transformed
from seamline_http._watchdog import Watchdog, WatchedDeltas

if TYPE_CHECKING:
    from seamline import Agent

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Key = SecretStr | Callable[[], str | Awaitable[str]]
"""A key, or a function (sync or async) that is asked for one before each request."""

MAX_REPLY_BYTES = 256_000_000
MAX_ERROR_BYTES = 65_536
ERROR_BODY_SECONDS = 5.0
DRAIN_SECONDS = 0.25
_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": f"seamline/{__version__}"}


class Decoder(Protocol[T_co]):
    """Builds one reply from its bytes. Both methods may raise ErrorReply or BadReply."""

    def feed(self, chunk: bytes) -> bool:
        """Take the next bytes, and say whether the reply has ended."""

    def finish(self) -> T_co:
        """The reply, once no more will come. Raise BadReply with `cut` unless the server marked it as whole."""


class Service:
    """One model server. Making one checks the settings, uses no network, and raises ConfigError.

    The key goes in `key_header`: as a bearer token if that is "authorization", else bare. Errors mask the key and
    those `headers` that are SecretStr. `url_source` and `key_source` tell users what to mend, as in "ACME_API_KEY".
    """

    def __init__(
        self,
        agent: Agent[Any],
        base_url: str,
        *,
        key: Key | None = None,
        key_header: str = "authorization",
        headers: Mapping[str, str | SecretStr] | None = None,
        url_source: str = "the base URL",
        key_source: str = "the API key",
    ) -> None:
        self._agent, self._key_source = agent, key_source
        self.url = _parse_url(base_url, url_source)
        self._where = str(self.url.copy_with(query=None, fragment=None)).rstrip("/")
        self._url_source = url_source
        self._urls: dict[str, httpx.URL] = {}
        self._key_header = key_header.lower().encode()
        self._key = self._checked_key(key) if isinstance(key, SecretStr) else key or ""
        self._secrets: list[str] = []
        fixed = {"host": self.url.netloc.decode(), **_HEADERS}
        for name, given in (headers or {}).items():
            value = (given.get_secret_value() if isinstance(given, SecretStr) else given).strip()
            if not is_header(name, value):
                raise ConfigError(f"The header {name!r} cannot be sent. Use printable ASCII in its name and value.")
            if isinstance(given, SecretStr):
                self._secrets += [value, value.rpartition(" ")[2]]
            fixed[name.lower()] = value
        if key_header.lower() in fixed:
            self._key = ""
        self._headers = [(name.encode(), value.encode()) for name, value in fixed.items()]

    @property
    def is_local(self) -> bool:
        """Whether requests go to this machine's loopback, through no proxy."""
        clients = self._agent.wiring.with_role("http").values()
        proxied = any(isinstance(plugin, Http) and plugin.proxy for plugin in clients)
        return is_loopback(self.url.host) and not proxied

    async def generate(self, path: str, body: bytes, deltas: Deltas, decoder: Callable[[Deltas], Decoder[T]]) -> T:
        """Like `post`, for a model's reply. `decoder` makes a Decoder that reports to the Deltas it is given.

        Only text, reasoning and arguments keep `http.read_timeout` from running out: pings and empty deltas do not.
        The request first passes the seam `transform_http_request`.
        """
        changed = await transformed(f"{self._where}/{path.lstrip('/')}", body)
        return await self._exchange(
            "POST", path, body, lambda watchdog: decoder(WatchedDeltas(deltas, watchdog)), changed
        )

    async def post(self, path: str, body: bytes, decoder: Decoder[T]) -> T:
        """Post JSON to a path under the base URL, and feed the reply to `decoder` as it arrives."""
        return await self._exchange("POST", path, body, partial(_WatchedDecoder, decoder))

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
        key = self._key if isinstance(self._key, str) else await self._ask_for_key(self._key)
        request = self._request(method, path, changed.body if changed else body, key, timeout)
        secrets, remedy = [key, *self._secrets], f"Check {self._key_source}."
        if changed:
            request.headers.update({name: value.strip() for name, value in changed.headers.items()})
            secrets += additions(changed, body)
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

    def _request(self, method: str, path: str, body: bytes, key: str, timeout: httpx.Timeout) -> httpx.Request:
        if (url := self._urls.get(path)) is None:
            url = self._urls[path] = self.url.copy_with(path=f"{self.url.path.rstrip('/')}/{path.lstrip('/')}")
        headers = self._headers.copy()
        if body:
            headers.append((b"content-length", b"%d" % len(body)))
        if key:
            value = f"Bearer {key}" if self._key_header == b"authorization" else key
            headers.append((self._key_header, value.encode()))
        extensions = {"timeout": timeout.as_dict(), "repeatable": True}
        request = httpx.Request(method, url, headers=headers, stream=httpx.ByteStream(body), extensions=extensions)
        request.read()  # so that a custom transport finds `request.content`
        return request

    async def _ask_for_key(self, function: Callable[[], str | Awaitable[str]]) -> str:
        key: str | Awaitable[str]
        try:
            if inspect.iscoroutinefunction(function):
                key = function()
            else:  # refreshing a token blocks
                key = await anyio.to_thread.run_sync(function, abandon_on_cancel=True)
            found = await key if inspect.isawaitable(key) else key
        except Exception as error:
            problem = f"The function that gives the key for {self._where} raised {type(error).__name__}."
            raise ModelError(f"{problem} Check {self._key_source}.", "authentication") from error
        return self._checked_key(found)

    def _checked_key(self, key: object) -> str:
        key = key.get_secret_value() if isinstance(key, SecretStr) else key
        if not isinstance(key, str) or not fits_header(key := key.strip()):
            raise ConfigError(f"The key is not one line of printable ASCII. Check {self._key_source}.")
        return key

    def _unreachable(self, error: httpx.RequestError, cause: str, timeout: httpx.Timeout) -> ModelError:
        where = self._where
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            remedy = "If a private authority signed it, name that authority's PEM file in the option http.ca."
            return ModelError(
                f"The certificate of {where} is not trusted: {cause}. {remedy}", "transport", retryable=False
            )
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
