"""One GET on a connection of its own, to an address that has been judged: directly, or through a proxy's tunnel."""

from __future__ import annotations

import base64
import urllib.request
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

import anyio
import h11
import httpcore
import httpx

from seamline import ToolError
from seamline_fetch._addresses import Address
from seamline_http import Client

if TYPE_CHECKING:
    from seamline import Agent

CONNECT_FAILURES = (httpcore.ConnectError, httpcore.ConnectTimeout, httpx.ConnectError, httpx.ConnectTimeout)
FAILURES = (httpcore.NetworkError, h11.ProtocolError, httpcore.TimeoutException, httpx.TransportError, OSError)
_HEADERS = {
    "user-agent": "seamline-fetch/0.1",
    "accept": "text/markdown, text/html, application/json, text/*;q=0.9, */*;q=0.1",
    "accept-encoding": "gzip",
}


class Network:
    """Follows the options of the plugin `http`, but shares none of its connections."""

    def __init__(self, agent: Agent[Any]) -> None:
        self._client = Client.of(agent)
        self._options = self._client.settings

    async def get(self, url: httpx.URL, address: Address, stack: AsyncExitStack) -> httpx.Response:
        """The response, with its body unread and undecoded. Closing `stack` closes the connection."""
        name, pinned = url.raw_host.decode().rstrip("."), url.copy_with(host=str(address), userinfo=b"")
        headers = {"host": url.netloc.decode(), **_HEADERS}
        if url.userinfo:
            headers["authorization"] = _basic(url)
        if transport := self._options.transport:
            request = httpx.Request("GET", pinned, headers=headers, extensions={"sni_hostname": name})
            response = await transport.handle_async_request(request)
            stack.push_async_callback(_close, response)
            return response
        if proxy := self._proxy(url, address):
            stream = await self._tunnel(proxy, address, _port(url), stack)
        else:
            stream = await self._connect(str(address), _port(url), stack)
        if url.scheme == "https":
            stream = await self._secure(stream, name, stack)
        return await _Exchange(stream).request("GET", url.raw_path, headers)

    async def _connect(self, host: str, port: int, stack: AsyncExitStack) -> httpcore.AsyncNetworkStream:
        backend: Any = httpcore.AnyIOBackend()
        stream: httpcore.AsyncNetworkStream = await backend.connect_tcp(host, port, self._options.connect_timeout)
        stack.push_async_callback(_close, stream)
        return stream

    async def _secure(
        self, stream: httpcore.AsyncNetworkStream, name: str, stack: AsyncExitStack
    ) -> httpcore.AsyncNetworkStream:
        stream = await stream.start_tls(self._client.tls_context(), name, self._options.connect_timeout)
        stack.push_async_callback(_close, stream)
        return stream

    async def _tunnel(
        self, proxy: httpx.URL, address: Address, port: int, stack: AsyncExitStack
    ) -> httpcore.AsyncNetworkStream:
        """The proxy is given the address, for plain HTTP too, so that it has no name to resolve in its own way."""
        host = proxy.raw_host.decode()
        try:
            stream = await self._connect(host, _port(proxy), stack)
            if proxy.scheme == "https":
                stream = await self._secure(stream, host, stack)
        except CONNECT_FAILURES as error:
            raise ToolError(f"The proxy cannot be reached: {str(error) or 'timed out'}.") from None
        target = f"[{address}]:{port}" if address.version == 6 else f"{address}:{port}"
        headers = {"host": target} | ({"proxy-authorization": _basic(proxy)} if proxy.userinfo else {})
        answer = await _Exchange(stream).request("CONNECT", target.encode(), headers)
        if not 200 <= answer.status_code < 300:
            raise httpcore.ConnectError(f"the proxy refused a tunnel to {target}, with status {answer.status_code}")
        return stream

    def _proxy(self, url: httpx.URL, address: Address) -> httpx.URL | None:
        if self._options.proxy is not None:
            text = self._options.proxy.get_secret_value()
        elif address.is_loopback or urllib.request.proxy_bypass(url.netloc.decode()):
            text = ""
        else:
            proxies = urllib.request.getproxies()
            text = proxies.get(url.scheme) or proxies.get("all", "")
        if not text:
            return None
        try:
            proxy = httpx.URL(text if "://" in text else f"http://{text}")
        except httpx.InvalidURL:  # its text may hold the proxy's password
            proxy = None
        if proxy is None or proxy.scheme not in ("http", "https") or not proxy.host:
            raise ToolError("http_fetch needs an http:// or https:// proxy. The user can set one with http.proxy.")
        return proxy


class _Exchange(httpx.AsyncByteStream):
    """A request, then its response's body. Not being a generator, it can be dropped halfway through."""

    def __init__(self, stream: httpcore.AsyncNetworkStream) -> None:
        self._stream, self._http = stream, h11.Connection(h11.CLIENT, max_incomplete_event_size=100_000)

    async def request(self, method: str, target: bytes, headers: dict[str, str]) -> httpx.Response:
        head = self._http.send(h11.Request(method=method, target=target, headers=list(headers.items())))
        await self._stream.write(head + self._http.send(h11.EndOfMessage()))
        while isinstance(event := await self._next(), h11.InformationalResponse):
            pass
        if not isinstance(event, h11.Response):
            raise httpx.RemoteProtocolError("the server did not answer in HTTP")
        return httpx.Response(event.status_code, headers=event.headers.raw_items(), stream=self)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        if isinstance(event := await self._next(), h11.Data):
            return bytes(event.data)
        raise StopAsyncIteration

    async def _next(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self._stream.read(65_536))
        except h11.RemoteProtocolError:
            raise httpx.RemoteProtocolError("the answer broke off, or is not valid HTTP") from None
        return event


async def _close(thing: Any) -> None:
    with anyio.CancelScope(shield=True):
        await thing.aclose()


def _port(url: httpx.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _basic(url: httpx.URL) -> str:
    return "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
