"""Keeps connections alive between requests, at a cost that does not grow with their number."""

import os
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable

import anyio
import anyio.lowlevel
import httpx

from seamline import ConfigError

KEEP_ALIVE_SECONDS = 30.0
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_Link = httpx.AsyncBaseTransport  # one that is given a single request at a time


def _here() -> tuple[int, object]:
    return os.getpid(), anyio.lowlevel.current_token()


class Pool(httpx.AsyncBaseTransport):
    """A stack of idle connections for each origin. A request takes the newest, or has `connect` make another.

    It belongs to the process and event loop that made it. A forked child has the same sockets, and would read the
    parent's replies from them.
    """

    def __init__(self, connect: Callable[[httpx.URL], _Link]) -> None:
        self._connect = connect
        self._home = _here()
        self._idle: dict[Hashable, deque[tuple[float, _Link]]] = {}
        self._open: set[_Link] = set()
        self._next_sweep = 0.0

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if _here() != self._home:
            raise ConfigError(
                "This HTTP client belongs to another process or event loop. "
                "Get it with Client.of(run.agent) each time that you need it."
            )
        url = request.url
        if url.scheme not in ("http", "https"):
            raise httpx.UnsupportedProtocol("The URL must begin with http:// or https://.")
        if (now := time.monotonic()) > self._next_sweep:
            await self._sweep(now)
        origin = (url.scheme, url.raw_host, url.port, request.extensions.get("sni_hostname"))
        if idle := self._idle.get(origin):
            try:
                return await self._exchange(idle.pop()[1], origin, request)
            except (httpx.NetworkError, httpx.RemoteProtocolError) as error:
                # The server may have closed the connection just as the request left. It may also have acted on it.
                harmless = request.method in _SAFE_METHODS or request.extensions.get("repeatable")
                whole = isinstance(request.stream, httpx.ByteStream)
                if isinstance(error, httpx.ConnectError) or not (harmless and whole):
                    raise
        self._open.add(link := self._connect(url))
        return await self._exchange(link, origin, request)

    async def aclose(self) -> None:
        if _here() != self._home:  # closing a socket would hang up for its owner too
            return
        self._idle.clear()
        for link in list(self._open):
            await self.discard(link)

    def keep(self, link: _Link, origin: Hashable) -> None:
        if link in self._open:
            self._idle.setdefault(origin, deque()).append((time.monotonic(), link))

    async def discard(self, link: _Link) -> None:
        self._open.discard(link)
        with anyio.CancelScope(shield=True):
            await link.aclose()

    async def _exchange(self, link: _Link, origin: Hashable, request: httpx.Request) -> httpx.Response:
        try:
            response = await link.handle_async_request(request)
        except BaseException:
            await self.discard(link)
            raise
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = _Loan(response.stream, self, link, origin)
        return response

    async def _sweep(self, now: float) -> None:
        self._next_sweep = now + 1
        expired = []
        for origin, idle in list(self._idle.items()):
            while idle and idle[0][0] < now - KEEP_ALIVE_SECONDS:
                expired.append(idle.popleft()[1])
            if not idle:
                del self._idle[origin]
        for link in expired:
            await self.discard(link)


class _Loan(httpx.AsyncByteStream):
    """A response's body. Closing it returns the connection to the pool, if the body was read to its end."""

    def __init__(self, body: httpx.AsyncByteStream, pool: Pool, link: _Link, origin: Hashable) -> None:
        self._body, self._pool, self._link, self._origin = body, pool, link, origin
        self._chunks = aiter(body)
        self._ended = self._failed = self._closed = False

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        try:
            return await anext(self._chunks)
        except StopAsyncIteration:
            self._ended = not self._failed
            raise
        except BaseException:
            self._failed = True
            raise

    async def aclose(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._ended:
            await self._body.aclose()
            self._pool.keep(self._link, self._origin)
            return
        with anyio.CancelScope(shield=True):
            if close := getattr(self._chunks, "aclose", None):
                await close()
            await self._body.aclose()
            await self._pool.discard(self._link)
