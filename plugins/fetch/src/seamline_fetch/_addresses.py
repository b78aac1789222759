"""Which addresses a host stands for, and which of them may be connected to."""

import re
import socket
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import anyio

from seamline import ToolError

Address = IPv4Address | IPv6Address

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# What `is_global` lets through, in some Python versions or in all.
_NOT_PUBLIC = (
    ip_network("168.63.129.16/32"),  # Azure's host agent
    ip_network("192.0.0.0/24"),  # protocol assignments
    ip_network("192.88.99.0/24"),  # 6to4 relays
    ip_network("2001::/23"),  # protocol assignments, Teredo among them
    ip_network("2002::/16"),  # 6to4
    ip_network("3fff::/20"),  # documentation
)


async def resolve(host: str) -> list[str]:
    return [str(found[4][0]) for found in await anyio.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


@dataclass(frozen=True)
class Guard:
    allowed: Sequence[IPv4Network | IPv6Network]
    resolver: Callable[[str], Awaitable[Sequence[str]]]

    async def addresses(self, host: str) -> list[Address]:
        """Those that may be used. Connect to one of these, never to the name: DNS may answer otherwise next time."""
        found = dict.fromkeys(map(_unmapped, await self._look_up(host)))
        if usable := [one for one in found if _is_public(one) or any(one in network for network in self.allowed)]:
            return usable
        raise ToolError(
            f"Refused: {host} is not at a public address. Only the user can permit it, with fetch.allow_networks."
        )

    async def _look_up(self, host: str) -> list[Address]:
        try:
            return [ip_address(host)]
        except ValueError:
            pass
        if re.fullmatch(r"[0-9]+|0x[0-9a-f]*", host.rstrip(".").rpartition(".")[2]):  # systems read these differently
            raise ToolError(f"Refused: {host} is an unusual spelling of an address. Write four decimal numbers.")
        if not re.fullmatch(r"[a-z0-9_.-]{1,254}", host):
            raise ToolError("The URL's host is not a valid name. Check its spelling.")
        try:
            found = [ip_address(text) for text in await self.resolver(host)]
        except (OSError, UnicodeError):
            found = []
        if not found:
            raise ToolError(f"The host {host} was not found. Check its spelling.")
        return found


def _unmapped(address: Address) -> Address:
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


def _is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        if address.scope_id:
            return False
        if address in _NAT64:
            return _is_public(IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not address.is_multicast and not any(address in network for network in _NOT_PUBLIC)
