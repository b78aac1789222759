"""Converts between httpx's types and ours, for `Client`, proxies, users' transports, signers and compression."""

from __future__ import annotations

import ssl
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterator
from contextlib import contextmanager
from typing import get_args

import httpx

from seamline import ConfigError
from seamline_http._pool import KEEP_ALIVE_SECONDS, Exchange, Pool
from seamline_http._proxies import Proxy
from seamline_http._wire import Failure, Origin, Transport, WireError, WireRequest, WireResponse, default_port

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


class PoolTransport(httpx.AsyncBaseTransport):
    """Our pool, as a transport for an httpx client."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        with _httpx_errors():
            exchange = await self._pool.send(from_httpx(request))
        return _to_httpx_response(exchange)


class TransportLink:
    """An httpx transport, as a link for our pool. One that a user made is the user's to close."""

    def __init__(self, transport: Transport, *, is_ours: bool) -> None:
        self._transport = transport
        self._is_ours = is_ours
        self._response: httpx.Response | None = None

    async def send(self, request: WireRequest) -> WireResponse:
        with _wire_errors():
            response = self._response = await self._transport.handle_async_request(to_httpx(request))
        return WireResponse(
            response.status_code, response.headers.raw, _raw_body(response), response.reason_phrase.encode()
        )

    async def aclose(self) -> None:
        if self._response is not None:
            await self._response.aclose()
        if self._is_ours:
            await self._transport.aclose()


def proxy_link(proxy: Proxy, tls: ssl.SSLContext) -> TransportLink:
    parsed = parse_proxy(proxy)
    if parsed.url.scheme == "https":
        parsed.ssl_context = tls
    limits = httpx.Limits(max_connections=1, keepalive_expiry=KEEP_ALIVE_SECONDS)
    try:
        return TransportLink(httpx.AsyncHTTPTransport(verify=tls, proxy=parsed, limits=limits), is_ours=True)
    except ImportError as error:
        raise ConfigError("A SOCKS proxy needs another package. Run `pip install socksio`.") from error


def parse_proxy(proxy: Proxy) -> httpx.Proxy:
    address, source = proxy
    try:
        parsed = httpx.Proxy(address if "://" in address else f"http://{address}")
    except (ValueError, httpx.InvalidURL):  # its text may hold the proxy's password
        parsed = None
    if parsed is None or not parsed.url.host:
        raise ConfigError(f"{source} is not a proxy's URL. Write it as http://HOST:PORT (or https, socks5, socks5h).")
    return parsed


def to_httpx(request: WireRequest) -> httpx.Request:
    origin = request.origin
    url = httpx.URL(scheme=origin.scheme, host=origin.host, port=origin.port, raw_path=request.target)
    extensions = {"timeout": dict(request.timeouts), "repeatable": request.repeatable, "sni_hostname": origin.tls_name}
    if isinstance(request.body, bytes):
        return httpx.Request(request.method, url, headers=request.headers, content=request.body, extensions=extensions)
    assert isinstance(request.body, httpx.AsyncByteStream)  # only `from_httpx` makes a streamed body
    return httpx.Request(request.method, url, headers=request.headers, stream=request.body, extensions=extensions)


def from_httpx(request: httpx.Request) -> WireRequest:
    url = request.url
    if url.scheme not in ("http", "https"):
        raise httpx.UnsupportedProtocol("The URL must begin with http:// or https://.")
    port = url.port or default_port(url.scheme)
    assert isinstance(request.stream, httpx.AsyncByteStream)
    body: bytes | AsyncIterable[bytes] = request.stream
    repeatable = False  # a streamed body can be read only once
    if isinstance(request.stream, httpx.ByteStream):
        body = request.read()
        repeatable = request.method in _SAFE_METHODS or bool(request.extensions.get("repeatable"))
    return WireRequest(
        method=request.method,
        origin=Origin(url.scheme, url.raw_host.decode(), port, request.extensions.get("sni_hostname")),
        target=url.raw_path,
        headers=request.headers.raw,
        body=body,
        timeouts=request.extensions.get("timeout", {}),
        repeatable=repeatable,
    )


async def decompressed(exchange: Exchange) -> AsyncIterator[bytes]:
    with _wire_errors():
        async for chunk in _to_httpx_response(exchange).aiter_bytes():
            yield chunk


def _to_httpx_response(exchange: Exchange) -> httpx.Response:
    response = exchange.response
    extensions = {"http_version": response.http_version, "reason_phrase": response.reason}
    return httpx.Response(response.status, headers=response.headers, stream=_Body(exchange), extensions=extensions)


class _Body(httpx.AsyncByteStream):
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        with _httpx_errors():
            return await anext(self._exchange)

    async def aclose(self) -> None:
        await self._exchange.aclose()


async def _raw_body(response: httpx.Response) -> AsyncGenerator[bytes, None]:
    assert isinstance(response.stream, httpx.AsyncByteStream)
    with _wire_errors():
        async for chunk in response.stream:
            yield chunk
        await response.aclose()


@contextmanager
def _httpx_errors() -> Iterator[None]:
    try:
        yield
    except WireError as error:
        raise getattr(httpx, error.kind)(str(error)) from error.__cause__


@contextmanager
def _wire_errors() -> Iterator[None]:
    try:
        yield
    except httpx.RequestError as error:
        kind = next(kind for kind in get_args(Failure) if kind in (type(error).__name__, "TransportError"))
        raise WireError(kind, str(error)) from error
