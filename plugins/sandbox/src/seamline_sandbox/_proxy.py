"""An HTTP proxy that connects only to listed hosts.

It runs in the agent's process. Its listening socket is made inside the sandbox's own network namespace and handed
out over a Unix socket, so nothing else on the machine can connect to it, and the sandbox has no other way out.
"""

import ipaddress
import os
import re
import socket
from collections.abc import Sequence
from contextlib import suppress

import anyio
from anyio.abc import ByteReceiveStream, SocketListener, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from seamline_sandbox._hosts import Host

FIRST_PORT = 31280
MAX_HEAD = 65_536
MAX_CONNECTIONS = 128
PATIENCE = 30
HAND_OVER = f"""import _socket as s, sys
listener = s.socket(); listener.setsockopt(s.SOL_SOCKET, s.SO_REUSEADDR, 1)
listener.bind(("127.0.0.1", int(sys.argv[2]))); listener.listen({MAX_CONNECTIONS})
rights = s.SOL_SOCKET, s.SCM_RIGHTS, listener.fileno().to_bytes(4, sys.byteorder)
s.socket(fileno=int(sys.argv[1])).sendmsg([b"."], [rights])""".replace("\n", "; ")
"""Runs inside, before the command. As one line, it leaves the line numbers in the shell's errors right."""

_REQUEST = re.compile(rb"(?:CONNECT ([!-~]+)|([A-Z]+) http://([^/?#\s]+)(/[!-~]*)?) (HTTP/1\.[01])")
_REPLACED = (b"host:", b"connection:", b"keep-alive:", b"proxy-")
_BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream, anyio.IncompleteRead)


class _Refusal(Exception):
    """Its arguments are a status and the reason."""


class Proxy:
    """Serves one command."""

    def __init__(self, hosts: Sequence[Host], port: int) -> None:
        self.hosts, self.port = hosts, port
        self.refused: list[str] = []

    def environment(self) -> dict[str, str]:
        """Servers that the command starts are reached directly, unless this machine's loopback is listed."""
        direct = [name for name in ("localhost", "127.0.0.1", "::1") if all(h.name != name for h in self.hosts)]
        names = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{self.port}")
        names["no_proxy"] = ",".join(direct)
        return names | {name.upper(): value for name, value in names.items()}

    def explain(self) -> str | None:
        if not self.refused:
            return None
        return f"The sandbox refused to connect to {', '.join(self.refused)}. The user can add to sandbox.hosts."

    async def serve(self, channel: socket.socket) -> None:
        await anyio.wait_readable(channel)
        descriptors = socket.recv_fds(channel, 1, 1)[1]
        if not descriptors:
            return
        os.set_inheritable(descriptors[0], False)
        slots = anyio.Semaphore(MAX_CONNECTIONS)
        listener = await SocketListener.from_socket(socket.socket(fileno=descriptors[0]))
        async with listener, anyio.create_task_group() as group:
            while True:
                await slots.acquire()
                try:
                    group.start_soon(self._handle, await listener.accept(), slots)
                except _BROKEN:  # out of descriptors, or the client has gone
                    slots.release()
                    await anyio.sleep(0.1)

    async def _handle(self, client: SocketStream, slots: anyio.Semaphore) -> None:
        with suppress(*_BROKEN):
            async with client:
                try:
                    await self._forward(client)
                except _Refusal as refusal:
                    status, reason = refusal.args
                    body = f"{reason}\n".encode()
                    head = f"HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
                    await client.send(head.encode() + body)
        slots.release()

    async def _forward(self, client: SocketStream) -> None:
        incoming = BufferedByteReceiveStream(client)
        try:
            with anyio.fail_after(PATIENCE):
                line, *headers = re.split(rb"\r?\n", await incoming.receive_until(b"\r\n\r\n", MAX_HEAD))
            if not (request := _REQUEST.fullmatch(line)):
                raise ValueError(line)
            tunnel, method, authority, path, version = request.groups()
            host = Host.parse((tunnel or authority).decode())
        except (ValueError, anyio.DelimiterNotFound):
            raise _Refusal("400 Bad Request", "The sandbox's proxy takes CONNECT and http:// requests.") from None
        async with await self._connect(host.name, host.port or (443 if tunnel else 80)) as server:
            if tunnel:
                await client.send(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                kept = [header for header in headers if not header.lower().startswith(_REPLACED)]
                start = [b" ".join((method, path or b"/", version)), b"Host: " + authority, b"Connection: close"]
                await server.send(b"\r\n".join([*start, *kept, b"", b""]))
            async with anyio.create_task_group() as group:
                group.start_soon(_copy, incoming, server)
                await _copy(server, client)
                group.cancel_scope.cancel()

    async def _connect(self, name: str, port: int) -> SocketStream:
        where = f"{name}:{port}"
        if not (entries := [host for host in self.hosts if host.covers(name, port)]):
            if where not in self.refused and len(self.refused) < 5:
                self.refused.append(where)
            raise _Refusal("403 Forbidden", f"The sandbox does not list {where}.")
        with suppress(OSError, UnicodeError), anyio.move_on_after(PATIENCE):
            addresses = [found[4][0] for found in await anyio.getaddrinfo(name, port, type=socket.SOCK_STREAM)]
            # Others may be able to register a name under a wildcard, and point it at this machine or its network.
            if all(host.wild for host in entries) and not all(map(_is_public, addresses)):
                raise _Refusal("403 Forbidden", f"{name} has a private address, so it must be listed by name.")
            for address in addresses:
                with suppress(OSError), anyio.move_on_after(PATIENCE / min(len(addresses), 6)):
                    return await anyio.connect_tcp(address, port)
        raise _Refusal("502 Bad Gateway", f"The sandbox lists {where}, but could not connect to it.")


def _is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_global


async def _copy(source: ByteReceiveStream, sink: SocketStream) -> None:
    with suppress(*_BROKEN):
        async for chunk in source:
            await sink.send(chunk)
        await sink.send_eof()
