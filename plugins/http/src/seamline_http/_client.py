"""The plugin, and the client that it holds open for other plugins."""

from __future__ import annotations

import ipaddress
import os
import ssl
import sys
import urllib.request
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx
from pydantic import PositiveFloat, SecretStr

from seamline import CallNext, ConfigError, Plugin, Run, hookimpl
from seamline_http._calling import on_behalf_of
from seamline_http._connection import Connection
from seamline_http._outgoing import HttpSeams
from seamline_http._pool import KEEP_ALIVE_SECONDS, Pool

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
    transport: httpx.AsyncBaseTransport | None = None
    """Replaces the network, as `httpx.MockTransport` does in tests. Whoever made it closes it."""

    @hookimpl
    async def lifespan(self, agent: Agent[Any], call_next: Callable[[Client], Awaitable[None]]) -> None:
        client = Client(self, agent.folder)
        try:
            await call_next(client)
        finally:
            if self.transport is None:
                await client.aclose()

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


class Client(httpx.AsyncClient):
    """The plugin's resource. It is shared by all runs, so it keeps no cookies; nor does it follow redirects."""

    def __init__(self, options: Http, folder: Path) -> None:
        self.settings = options
        """The plugin's options, for one that makes connections of its own."""
        self._ca = options.ca and folder / options.ca.expanduser()
        self._client_cert = options.client_cert and folder / options.client_cert.expanduser()
        self._proxy = None if options.proxy is None else options.proxy.get_secret_value()
        self._environment_proxies: dict[str, str] | None = None
        if self._ca or self._client_cert:  # so that a bad option fails before the first request
            self.tls_context()
        if self._proxy:
            _parse_proxy(self._proxy, "The option http.proxy")
        self.transport = options.transport or Pool(self._connect)
        super().__init__(
            transport=self.transport,
            timeout=httpx.Timeout(options.read_timeout, connect=options.connect_timeout, write=options.write_timeout),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
            trust_env=False,
        )

    @staticmethod
    def of(agent: Agent[Any]) -> Client:
        """The client of an agent that is running, or open in `async with`."""
        client = agent.resource("http")
        if not isinstance(client, Client):
            raise ConfigError("The HTTP client is not open. Enable the plugin 'http', and use `async with agent:`.")
        return client

    def tls_context(self) -> ssl.SSLContext:
        """The TLS settings, for a plugin that needs a transport of its own. They are shared: do not change them."""
        try:
            stamps = [path and path.stat().st_mtime_ns for path in (self._ca, self._client_cert)]
            usual = [os.environ.get(name) for name in ("SSL_CERT_FILE", "SSL_CERT_DIR")]
            return _tls_context(self._ca, self._client_cert, (*stamps, *usual))
        except OSError as error:
            given = {"http.ca": self._ca, "http.client_cert": self._client_cert}
            places = " and ".join(f"{name} ({path})" for name, path in given.items() if path) or "SSL_CERT_FILE"
            raise ConfigError(f"Cannot load certificates: {error}. Check {places}: a PEM file is needed.") from error

    def _connect(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        proxy = self._proxy_for(url)
        if proxy is None:
            return Connection(self.tls_context() if url.scheme == "https" else None)
        if proxy.url.scheme == "https":
            proxy.ssl_context = self.tls_context()
        limits = httpx.Limits(max_connections=1, keepalive_expiry=KEEP_ALIVE_SECONDS)
        try:
            return httpx.AsyncHTTPTransport(verify=self.tls_context(), proxy=proxy, limits=limits)
        except ImportError as error:
            raise ConfigError("A SOCKS proxy needs another package. Run `pip install socksio`.") from error

    def _proxy_for(self, url: httpx.URL) -> httpx.Proxy | None:
        if self._proxy is not None:
            return _parse_proxy(self._proxy, "The option http.proxy") if self._proxy else None
        if is_loopback(url.host):
            return None
        if self._environment_proxies is None:
            self._environment_proxies = urllib.request.getproxies()
        proxies = self._environment_proxies
        scheme = url.scheme if url.scheme in proxies else "all"
        if scheme not in proxies or urllib.request.proxy_bypass(url.netloc.decode()):
            return None
        if _in_ranges(url.host, proxies.get("no", "")):
            return None
        return _parse_proxy(proxies[scheme], f"{scheme.upper()}_PROXY")


@lru_cache(maxsize=8)
def _tls_context(ca: Path | None, client_cert: Path | None, _version: object) -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    if ca:
        context.load_verify_locations(ca)
    if client_cert:
        context.load_cert_chain(client_cert, password="")  # with no password, OpenSSL would ask on the terminal
    return context


if sys.platform != "win32":  # another thread may hold OpenSSL's lock on a context at the moment of a fork
    os.register_at_fork(after_in_child=_tls_context.cache_clear)


def _parse_proxy(address: str, source: str) -> httpx.Proxy:
    try:
        proxy = httpx.Proxy(address if "://" in address else f"http://{address}")
    except (ValueError, httpx.InvalidURL):  # its text may hold the proxy's password
        proxy = None
    if proxy is None or not proxy.url.host:
        raise ConfigError(f"{source} is not a proxy's URL. Write it as http://HOST:PORT (or https, socks5, socks5h).")
    return proxy


def _in_ranges(host: str, no_proxy: str) -> bool:
    """Whether NO_PROXY covers an address with a range, such as 10.0.0.0/8, which the standard library does not read."""
    for entry in no_proxy.replace(",", " ").split():
        with suppress(ValueError):  # the host or the entry is a name
            network = ipaddress.ip_network(entry.replace("[", "").replace("]", ""), strict=False)
            if ipaddress.ip_address(host) in network:
                return True
    return False


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
