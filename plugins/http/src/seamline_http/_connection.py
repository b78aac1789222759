"""One direct HTTP/1.1 connection.

h11 speaks the protocol. Unlike httpx's transport this takes no locks, writes a small request in one piece, and hands on
all that one read brought as one chunk, which is most of what a step and a streamed delta would otherwise cost.
"""

import select
import socket
import ssl
from collections.abc import AsyncGenerator
from contextlib import suppress

import anyio
import h11
from anyio.abc import ByteStream, SocketAttribute
from anyio.streams.tls import TLSStream

from seamline_http._wire import Origin, WireError, WireRequest, WireResponse

_BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError)
_LARGE_BODY = 100_000  # copying more bytes than this behind the head costs more than a write of their own
_SLICES = 40  # more than the turns of the event loop that connecting takes


class Connection:
    """Serves one request at a time, to one origin. It connects when first used, and again if the server has hung up."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._stream: ByteStream | None = None
        self._socket: socket.socket | None = None
        self._http = h11.Connection(h11.CLIENT)

    async def send(self, request: WireRequest) -> WireResponse:
        if self._stream is None or not self._ready():
            await self.aclose()
            self._stream = await self._connect(request.origin, request.timeouts.get("connect"))
        stream = self._stream
        try:
            await self._send(stream, request)
        except WireError as error:
            # A server may refuse a request, and hang up, before reading all of it. Its answer says more than the error.
            if error.kind != "WriteError":
                raise
        timeout = request.timeouts.get("read")
        head = await self._receive_head(stream, timeout)
        body = self._receive_body(stream, timeout)
        return WireResponse(head.status_code, head.headers.raw_items(), body, head.reason, b"HTTP/" + head.http_version)

    async def aclose(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            with anyio.CancelScope(shield=True), suppress(*_BROKEN):
                await stream.aclose()

    def _ready(self) -> bool:
        """Begin the next exchange, if the last ended cleanly and the server has sent nothing since, not even EOF."""
        http = self._http
        if http.our_state is not h11.DONE or http.their_state is not h11.DONE or any(http.trailing_data):
            return False
        if self._socket is None or self._socket.fileno() < 0 or _readable(self._socket.fileno()):
            return False
        http.start_next_cycle()
        return True

    async def _connect(self, origin: Origin, timeout: float | None) -> ByteStream:
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=100_000)
        outcome: ByteStream | Exception = WireError("ConnectTimeout", "timed out")
        async with anyio.create_task_group() as tasks:
            if timeout is not None:
                tasks.start_soon(_expire, tasks.cancel_scope, timeout)
            try:
                outcome = await self._open(origin)
            except Exception as error:  # raised below, or it would come in a group
                outcome = error
            tasks.cancel_scope.cancel()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _open(self, origin: Origin) -> ByteStream:
        try:
            self._stream = stream = await anyio.connect_tcp(origin.host, origin.port)
            self._socket = stream.extra(SocketAttribute.raw_socket)
            if self._tls is None:
                return stream
            name = origin.tls_name or origin.host
            return await TLSStream.wrap(stream, hostname=name, ssl_context=self._tls, standard_compatible=False)
        except TimeoutError as error:
            raise WireError("ConnectTimeout", "timed out") from error
        except (*_BROKEN, anyio.EndOfStream, UnicodeError, OverflowError) as error:
            raise WireError("ConnectError", str(error) or "the server closed the connection") from error

    async def _send(self, stream: ByteStream, request: WireRequest) -> None:
        encode = self._http.send
        timeout = request.timeouts.get("write")
        try:
            data = encode(h11.Request(method=request.method, target=request.target, headers=request.headers))
            if isinstance(request.body, bytes):
                if len(request.body) > _LARGE_BODY:
                    await _write(stream, data, timeout)
                    data = b""
                data += encode(h11.Data(request.body))
            else:
                async for chunk in request.body:
                    await _write(stream, data + encode(h11.Data(chunk)), timeout)
                    data = b""
            data += encode(h11.EndOfMessage())
        except h11.LocalProtocolError:  # its text may hold a header's value
            raise WireError("LocalProtocolError", "a header is not valid HTTP, or does not match the body") from None
        if data:
            await _write(stream, data, timeout)

    async def _receive_head(self, stream: ByteStream, timeout: float | None) -> h11.Response:
        try:
            while True:
                event = self._http.next_event()
                if isinstance(event, h11.Response):
                    return event
                if event is h11.PAUSED:
                    raise WireError("RemoteProtocolError", "the server switched to another protocol")
                if event is h11.NEED_DATA:
                    data = await _read(stream, timeout)
                    if not data:
                        raise WireError("RemoteProtocolError", "the server closed the connection without answering")
                    self._http.receive_data(data)
        except h11.RemoteProtocolError as error:
            raise WireError("RemoteProtocolError", f"the answer is not valid HTTP ({error})") from None

    async def _receive_body(self, stream: ByteStream, timeout: float | None) -> AsyncGenerator[bytes, None]:
        next_event = self._http.next_event
        while True:
            pieces = []
            try:
                while type(event := next_event()) is h11.Data:
                    pieces.append(event.data)
            except h11.RemoteProtocolError as error:
                yield b"".join(pieces)
                raise WireError("RemoteProtocolError", str(error)) from None
            if pieces:
                yield b"".join(pieces)
            if event is not h11.NEED_DATA:
                return
            self._http.receive_data(await _read(stream, timeout))


async def _expire(scope: anyio.CancelScope, timeout: float) -> None:
    """Counts in slices, so that an event loop which is busy starting many runs is not taken for a silent server."""
    for _ in range(_SLICES):
        await anyio.sleep(timeout / _SLICES)
    scope.cancel()


async def _read(stream: ByteStream, timeout: float | None) -> bytes:
    try:
        with anyio.move_on_after(timeout):
            return await stream.receive()
    except anyio.EndOfStream:
        return b""
    except _BROKEN as error:
        raise WireError("ReadError", str(error) or "the connection was reset") from error
    raise WireError("ReadTimeout", "timed out")


async def _write(stream: ByteStream, data: bytes, timeout: float | None) -> None:
    try:
        with anyio.move_on_after(timeout):
            return await stream.send(data)
    except _BROKEN as error:
        raise WireError("WriteError", str(error) or "the connection was reset") from error
    raise WireError("WriteTimeout", "timed out")


def _readable(descriptor: int) -> bool:
    if not hasattr(select, "poll"):  # Windows. Elsewhere select() fails for descriptors above 1023.
        return bool(select.select([descriptor], [], [], 0)[0])
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))
