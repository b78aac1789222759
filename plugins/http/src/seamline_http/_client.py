"""The httpx client that other plugins use."""

from __future__ import annotations

import ssl
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import TYPE_CHECKING, Any, cast

import httpx

from seamline_http._httpx_bridge import PoolTransport
from seamline_http._plugin import Network

if TYPE_CHECKING:
    from seamline import Agent


class Client(httpx.AsyncClient):
    """An agent's HTTP client. It is shared by all runs, so it keeps no cookies; nor does it follow redirects."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self.settings = network.options
        """The plugin's options, for one that makes connections of its own."""
        self.transport = cast("httpx.AsyncBaseTransport", network.options.transport or PoolTransport(network.pool))
        super().__init__(
            transport=self.transport,
            timeout=httpx.Timeout(**network.timeouts),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
            trust_env=False,
        )

    @staticmethod
    def of(agent: Agent[Any]) -> Client:
        """The client of an agent that is running, or open in `async with`."""
        network = Network.of(agent)
        if not isinstance(network.client, Client):
            network.client = Client(network)
        return network.client

    def tls_context(self) -> ssl.SSLContext:
        """The TLS settings, for a plugin that needs a transport of its own. They are shared: do not change them."""
        return self._network.tls_context()
