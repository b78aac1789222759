"""The plugin and its options."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from pydantic import PositiveFloat, SecretStr

from seamline import CallNext, Plugin, Run, hookimpl
from seamline_http._calling import on_behalf_of
from seamline_http._network import Network
from seamline_http._outgoing import HttpSeams

if TYPE_CHECKING:
    import httpx

    from seamline import Agent


@runtime_checkable
class Transport(Protocol):
    """What an `httpx.AsyncBaseTransport` has."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response: ...

    async def aclose(self) -> None: ...


class Http(Plugin):
    """Keep HTTP connections open for other plugins."""

    seams = HttpSeams

    connect_timeout: PositiveFloat = 10
    """Seconds to connect, TLS included."""
    read_timeout: PositiveFloat = 600
    """Seconds that a server may stay silent. A model server's keep-alive lines and empty deltas are silence."""
    write_timeout: PositiveFloat = 120
    """Seconds to send a request."""
    proxy: SecretStr | None = None
    """A proxy's URL for all requests, or "" for none. By default the environment's proxy settings apply."""
    ca: Path | None = None
    """A PEM file of certificate authorities to trust beside the usual ones."""
    client_cert: Path | None = None
    """A PEM file with a client certificate and its unencrypted private key."""
    transport: Transport | None = None
    """Replaces the network, as `httpx.MockTransport` does in tests. Whoever made it closes it."""

    @hookimpl
    async def lifespan(self, agent: Agent[Any], call_next: Callable[[Network], Awaitable[None]]) -> None:
        network = Network(self, agent.folder)
        try:
            await call_next(network)
        finally:
            await network.pool.aclose()

    # These say whose key a request gets. The first is for what hooks and tools ask of a provider themselves.

    @hookimpl(inherit=True, tryfirst=True)
    async def wrap_run(self, run: Run, call_next: CallNext) -> Any:
        return await on_behalf_of(run, call_next)

    @hookimpl(inherit="innermost")
    async def wrap_model_call(self, run: Run, call_next: CallNext) -> Any:
        return await on_behalf_of(run, call_next)

    @hookimpl(inherit=True, optional=True)
    async def wrap_embedding(self, run: Run, call_next: CallNext) -> Any:
        return await on_behalf_of(run, call_next)
