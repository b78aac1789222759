"""A request, a response and a failure, as connections see them.

These are our own types and not httpx's, because importing httpx is a fifth of an agent's start. A provider that talks
straight to its server never loads it.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, runtime_checkable

if TYPE_CHECKING:
    import httpx

RawHeaders = list[tuple[bytes, bytes]]


class Origin(NamedTuple):
    """Where a connection goes. `tls_name` is the name that the certificate must have, if that is not `host`."""

    scheme: str
    host: str
    port: int
    tls_name: str | None = None

    @property
    def authority(self) -> str:
        """The host and port as a URL has them: IPv6 in brackets, and no default port."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        if self.port == default_port(self.scheme):
            return host
        return f"{host}:{self.port}"


def default_port(scheme: str) -> int:
    return 443 if scheme == "https" else 80


class WireRequest(NamedTuple):
    method: str
    origin: Origin
    target: bytes  # the path and query
    headers: RawHeaders
    body: bytes | AsyncIterable[bytes]
    timeouts: Mapping[str, float | None]  # seconds to "connect", "read" and "write"
    repeatable: bool  # whether it does no harm if the server gets it twice


class WireResponse(NamedTuple):
    status: int
    headers: RawHeaders
    body: AsyncGenerator[bytes, None]
    reason: bytes = b""
    http_version: bytes = b"HTTP/1.1"


class Link(Protocol):
    """A way to one origin, which is given a single request at a time."""

    async def send(self, request: WireRequest) -> WireResponse: ...

    async def aclose(self) -> None: ...


@runtime_checkable
class Transport(Protocol):
    """What an `httpx.AsyncBaseTransport` has."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response: ...

    async def aclose(self) -> None: ...


# The names of httpx's exceptions, which is what users of `Client` get.
Failure = Literal[
    "ConnectError",
    "ConnectTimeout",
    "ProxyError",
    "ReadError",
    "ReadTimeout",
    "WriteError",
    "WriteTimeout",
    "LocalProtocolError",
    "RemoteProtocolError",
    "TransportError",
]


class WireError(Exception):
    """A request could not be sent, or its response could not be read."""

    def __init__(self, kind: Failure, cause: str) -> None:
        super().__init__(cause)
        self.kind = kind
