"""Keeps connections alive between requests, at a cost that does not grow with their number."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable

import anyio
import anyio.lowlevel

from seamline import ConfigError
from seamline_http._wire import Link, Origin, WireError, WireRequest, WireResponse

KEEP_ALIVE_SECONDS = 30.0
_HUNG_UP = ("ReadError", "WriteError", "RemoteProtocolError")


def _here() -> tuple[int, object]:
    return os.getpid(), anyio.lowlevel.current_token()


class Pool:
    """A stack of idle connections for each origin. A request takes the newest, or has `connect` make another.

    It belongs to the process and event loop that made it. A forked child has the same sockets, and would read the
    parent's replies from them.
    """

    def __init__(self, connect: Callable[[Origin], Link]) -> None:
        self._connect = connect
        self._home = _here()
        self._idle: dict[Origin, deque[tuple[float, Link]]] = {}
        self._open: set[Link] = set()
        self._next_sweep = 0.0
        self._is_closed = False

    async def send(self, request: WireRequest) -> Exchange:
        if self._is_closed:
            raise ConfigError(
                "This HTTP client was closed with its agent. Use it inside a run, or `async with agent:`."
            )
        if _here() != self._home:
            raise ConfigError(
                "This HTTP client belongs to another process or event loop. "
                "Get it with Client.of(run.agent) each time that you need it."
            )
        await self._close_expired()
        idle = self._idle.get(request.origin)
        if idle:
            _, link = idle.pop()
            try:
                return await self._exchange(link, request)
            except WireError as error:
                # The server may have closed the connection just as the request left. It may also have acted on it.
                if not (error.kind in _HUNG_UP and request.repeatable):
                    raise
        link = self._connect(request.origin)
        self._open.add(link)
        return await self._exchange(link, request)

    async def aclose(self) -> None:
        if _here() != self._home:  # closing a socket would hang up for its owner too
            return
        self._is_closed = True
        self._idle.clear()
        for link in list(self._open):
            await self.discard(link)

    def keep(self, link: Link, origin: Origin) -> None:
        if link in self._open:
            self._idle.setdefault(origin, deque()).append((time.monotonic(), link))

    async def discard(self, link: Link) -> None:
        self._open.discard(link)
        with anyio.CancelScope(shield=True):
            await link.aclose()

    async def _exchange(self, link: Link, request: WireRequest) -> Exchange:
        try:
            response = await link.send(request)
        except BaseException:
            await self.discard(link)
            raise
        return Exchange(response, self, link, request.origin)

    async def _close_expired(self) -> None:
        now = time.monotonic()
        if now < self._next_sweep:
            return
        self._next_sweep = now + 1
        expired = []
        for origin, idle in list(self._idle.items()):
            while idle and idle[0][0] < now - KEEP_ALIVE_SECONDS:
                expired.append(idle.popleft()[1])
            if not idle:
                del self._idle[origin]
        for link in expired:
            await self.discard(link)


class Exchange:
    """A response that holds a connection. Iterate it for the body.

    Closing it returns the connection to the pool, if the body was read to its end.
    """

    def __init__(self, response: WireResponse, pool: Pool, link: Link, origin: Origin) -> None:
        self.response = response
        self._pool = pool
        self._link = link
        self._origin = origin
        self._ended = self._failed = self._closed = False

    def __aiter__(self) -> Exchange:
        return self

    async def __anext__(self) -> bytes:
        try:
            return await anext(self.response.body)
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
            self._pool.keep(self._link, self._origin)
            return
        with anyio.CancelScope(shield=True):
            await self.response.body.aclose()
            await self._pool.discard(self._link)
