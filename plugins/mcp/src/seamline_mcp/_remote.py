"""A server at a URL: streamable HTTP, or the older HTTP with SSE."""

from __future__ import annotations

import ipaddress
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from seamline_mcp._options import Server, revealed
from seamline_mcp._stdio import MAX_MESSAGE_BYTES


@asynccontextmanager
async def remote(
    server: Server,
    auth: httpx2.Auth | None,
    opened: Callable[[httpx2.AsyncClient], None],
    answered: Callable[[int, str], None],
    ended: Callable[[str], None],
) -> AsyncIterator[Any]:
    """Give the streams. For each request that matters, `answered` gets its status and its Authorization header."""
    assert server.url

    async def note(response: httpx2.Response) -> None:
        if response.request.method == "POST" or server.kind == "sse":
            answered(response.status_code, response.request.headers.get("authorization", ""))

    client = httpx2.AsyncClient(
        headers=_headers(server),
        auth=auth,
        timeout=httpx2.Timeout(None, connect=server.connect_timeout),  # each request has its own clock
        limits=httpx2.Limits(max_connections=None),
        event_hooks={"response": [note]},
        trust_env=not _is_loopback(urlsplit(server.url).hostname or ""),
    )
    opened(client)
    if server.kind == "http":
        transport = streamable_http_client(
            server.url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
        )
        async with client, transport as streams:
            yield streams
        return

    def factory(headers: Any = None, timeout: Any = None, auth: Any = None) -> httpx2.AsyncClient:
        return client

    async def relay() -> None:
        with deliver, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in read:
                await deliver.send(message)
            ended("its event stream ended.")

    deliver, incoming = anyio.create_memory_object_stream[Any]()
    older = sse_client(server.url, httpx_client_factory=factory, max_sse_event_size=MAX_MESSAGE_BYTES)
    with deliver, incoming:
        async with older as (read, write), anyio.create_task_group() as tasks:
            tasks.start_soon(relay)
            yield incoming, write
            tasks.cancel_scope.cancel()


def _headers(server: Server) -> dict[str, str]:
    return {name: value.strip() for name, value in revealed(server.headers).items()}


def replace_headers(client: httpx2.AsyncClient, old: Server, new: Server) -> None:
    for name in _headers(old):
        client.headers.pop(name, None)
    client.headers.update(_headers(new))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
