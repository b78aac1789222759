"""Which proxy, if any, a request goes through."""

import ipaddress
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from seamline_http._wire import Origin


class Proxy(NamedTuple):
    address: str
    source: str  # the option or variable that named it, for errors


class Proxies:
    """The option `http.proxy` or, if that is not set, the environment's settings."""

    def __init__(self, option: str | None) -> None:
        self._option = option
        self.configured = Proxy(option, "The option http.proxy") if option else None

    def to(self, origin: Origin) -> Proxy | None:
        if self._option is not None:
            return self.configured
        if is_loopback(origin.host):
            return None
        scheme = origin.scheme if origin.scheme in self._environment else "all"
        if scheme not in self._environment or self._is_exempt(origin):
            return None
        return Proxy(self._environment[scheme], f"{scheme.upper()}_PROXY")

    @cached_property
    def _environment(self) -> dict[str, str]:
        from urllib.request import getproxies

        return getproxies()

    def _is_exempt(self, origin: Origin) -> bool:
        from urllib.request import proxy_bypass

        return bool(proxy_bypass(origin.authority)) or _in_ranges(origin.host, self._environment.get("no", ""))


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
