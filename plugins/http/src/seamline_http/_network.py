"""What the plugin holds open: the connections of one agent, with their proxy and TLS settings."""

from __future__ import annotations

import os
import ssl
import sys
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seamline import ConfigError
from seamline_http._connection import Connection
from seamline_http._pool import Pool
from seamline_http._proxies import Proxies
from seamline_http._wire import Link, Origin

if TYPE_CHECKING:
    from seamline import Agent
    from seamline_http._client import Client
    from seamline_http._plugin import Http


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

    @cached_property
    def client(self) -> Client:
        from seamline_http._client import Client

        return Client(self)

    def tls_context(self) -> ssl.SSLContext:
        try:
            stamps = tuple(path and path.stat().st_mtime_ns for path in (self._ca, self._client_cert))
            trusted = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
            return _tls_context(*trusted, self._ca, self._client_cert, stamps)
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


@lru_cache(maxsize=8)
def _tls_context(
    trusted_file: str | None, trusted_folder: str | None, ca: Path | None, client_cert: Path | None, _stamps: object
) -> ssl.SSLContext:
    """Making one takes about 30 ms, so it is shared. The files' times are in the cache's key."""
    import certifi

    if trusted_folder and not trusted_file:
        context = ssl.create_default_context(capath=trusted_folder)
    else:
        context = ssl.create_default_context(cafile=trusted_file or certifi.where())
    if ca:
        context.load_verify_locations(ca)
    if client_cert:
        context.load_cert_chain(client_cert, password="")  # with no password, OpenSSL would ask on the terminal
    return context


if sys.platform != "win32":  # another thread may hold OpenSSL's lock on a context at the moment of a fork
    os.register_at_fork(after_in_child=_tls_context.cache_clear)
