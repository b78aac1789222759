"""The plugin, and the connections that it holds open."""

from __future__ import annotations

import os
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import PositiveFloat, SecretStr

from seamline import CallNext, ConfigError, Plugin, Run, hookimpl
from seamline_http._calling import on_behalf_of
from seamline_http._connection import Connection
from seamline_http._outgoing import HttpSeams
from seamline_http._pool import Pool
from seamline_http._proxies import Proxies
from seamline_http._tls import shared_context
from seamline_http._wire import Link, Origin, Transport

if TYPE_CHECKING:
    from seamline import Agent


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


class Network:
    """The plugin's resource. `Service` sends through its pool, and so does the httpx client that plugins get."""

    def __init__(self, options: Http, folder: Path) -> None:
        self.options = options
        self.timeouts = {
            "connect": options.connect_timeout,
            "read": options.read_timeout,
            "write": options.write_timeout,
            "pool": options.read_timeout,
        }
        self.pool = Pool(self._connect)
        self.client: object = None  # made by the first `Client.of`
        self._ca = options.ca and folder / options.ca.expanduser()
        self._client_cert = options.client_cert and folder / options.client_cert.expanduser()
        self._proxies = Proxies(None if options.proxy is None else options.proxy.get_secret_value())
        # A bad option should fail now, and not at the first request.
        if self._ca or self._client_cert:
            self.tls_context()
        if self._proxies.configured:
            from seamline_http._httpx_bridge import parse_proxy

            parse_proxy(self._proxies.configured)

    @staticmethod
    def of(agent: Agent[Any]) -> Network:
        network = agent.resource("http")
        if not isinstance(network, Network):
            raise ConfigError("The HTTP client is not open. Enable the plugin 'http', and use `async with agent:`.")
        return network

    def tls_context(self) -> ssl.SSLContext:
        try:
            stamps = tuple(path and path.stat().st_mtime_ns for path in (self._ca, self._client_cert))
            trusted = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
            return shared_context(*trusted, self._ca, self._client_cert, stamps)
        except OSError as error:
            given = {"http.ca": self._ca, "http.client_cert": self._client_cert}
            places = " and ".join(f"{name} ({path})" for name, path in given.items() if path) or "SSL_CERT_FILE"
            raise ConfigError(f"Cannot load certificates: {error}. Check {places}: a PEM file is needed.") from error

    def _connect(self, origin: Origin) -> Link:
        if self.options.transport:
            from seamline_http._httpx_bridge import TransportLink

            return TransportLink(self.options.transport, is_ours=False)
        proxy = self._proxies.to(origin)
        if proxy:
            from seamline_http._httpx_bridge import proxy_link

            return proxy_link(proxy, self.tls_context())
        return Connection(self.tls_context() if origin.scheme == "https" else None)
