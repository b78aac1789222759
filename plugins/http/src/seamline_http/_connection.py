"""One direct HTTP/1.1 connection, as an httpx transport.

h11 speaks the protocol. Unlike httpx's own transport this takes no locks, writes a request in one piece, and hands on
all that one read brought as one chunk, which is most of what a step and a streamed delta would otherwise cost.
"""

import select
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
import h11
import httpx
from anyio.abc import ByteStream, SocketAttribute
from anyio.streams.tls import TLSStream

_BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError)
_SLICES = 40  # more than the turns of the event loop that connecting takes


class Connection(httpx.AsyncBaseTransport):
    """Serves one request at a time, to one origin. It connects when first used, and again if the server has hung up."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._stream: ByteStream | None = None
        self._socket: socket.socket | None = None
        self._http = h11.Connection(h11.CLIENT)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        timeouts = request.extensions.get("timeout", {})
        if self._stream is None or not self._ready():
            await self.aclose()
            self._stream = await self._connect(request, timeouts.get("connect"))
        stream = self._stream
        # A server may refuse a request, and hang up, before reading all of it. Its answer says more than the error.
        with suppress(httpx.WriteError):
            await self._send(stream, request, timeouts.get("write"))
        try:
            while not isinstance(event := self._http.next_event(), h11.Response):
                if event is h11.PAUSED:
                    raise httpx.RemoteProtocolError("the server switched to another protocol")
                if event is h11.NEED_DATA:
                    if not (data := await _read(stream, timeouts.get("read"))):
                        raise httpx.RemoteProtocolError("the server closed the connection without answering")
                    self._http.receive_data(data)
        except h11.RemoteProtocolError as error:
            raise httpx.RemoteProtocolError(f"the answer is not valid HTTP ({error})") from None
        return httpx.Response(
            event.status_code,
            headers=event.headers.raw_items(),
            stream=_Body(self._http, stream, timeouts.get("read")),
            extensions={"http_version": b"HTTP/" + event.http_version, "reason_phrase": event.reason},
        )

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
        if self._socket is None or (descriptor := self._socket.fileno()) < 0 or _readable(descriptor):
            return False
        http.start_next_cycle()
        return True

    async def _connect(self, request: httpx.Request, timeout: float | None) -> ByteStream:
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=100_000)
        outcome: ByteStream | Exception = httpx.ConnectTimeout("timed out")
        async with anyio.create_task_group() as tasks:
            if timeout is not None:
                tasks.start_soon(_expire, tasks.cancel_scope, timeout)
            try:
                outcome = await self._open(request)
            except Exception as error:  # raised below, or it would come in a group
                outcome = error
            tasks.cancel_scope.cancel()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _open(self, request: httpx.Request) -> ByteStream:
        host, port = request.url.raw_host.decode(), request.url.port or (443 if self._tls else 80)
        try:
            self._stream = stream = await anyio.connect_tcp(host, port)
            self._socket = stream.extra(SocketAttribute.raw_socket)
            if self._tls is None:
                return stream
            name = request.extensions.get("sni_hostname") or host
            return await TLSStream.wrap(stream, hostname=name, ssl_context=self._tls, standard_compatible=False)
        except TimeoutError as error:
            raise httpx.ConnectTimeout("timed out") from error
        except (*_BROKEN, anyio.EndOfStream, UnicodeError, OverflowError) as error:
            raise httpx.ConnectError(str(error) or "the server closed the connection") from error

    async def _send(self, stream: ByteStream, request: httpx.Request, timeout: float | None) -> None:
        send = self._http.send
        try:
            data = send(h11.Request(method=request.method, target=request.url.raw_path, headers=request.headers.raw))
            assert isinstance(request.stream, httpx.AsyncByteStream)
            whole = isinstance(request.stream, httpx.ByteStream)
            async for chunk in request.stream:
                data += send(h11.Data(chunk))
                if not whole:
                    await _write(stream, data, timeout)
                    data = b""
            if data := data + send(h11.EndOfMessage()):
                await _write(stream, data, timeout)
        except h11.LocalProtocolError:  # its text may hold a header's value
            raise httpx.LocalProtocolError("a header is not valid HTTP, or does not match the body") from None


class _Body(httpx.AsyncByteStream):
    def __init__(self, http: h11.Connection, stream: ByteStream, timeout: float | None) -> None:
        self._http, self._stream, self._timeout = http, stream, timeout

    async def __aiter__(self) -> AsyncIterator[bytes]:
        next_event = self._http.next_event
        while True:
            pieces = []
            try:
                while type(event := next_event()) is h11.Data:
                    pieces.append(event.data)
            except h11.RemoteProtocolError as error:
                yield b"".join(pieces)
                raise httpx.RemoteProtocolError(str(error)) from None
            if pieces:
                yield b"".join(pieces)
            if event is not h11.NEED_DATA:
                return
            self._http.receive_data(await _read(self._stream, self._timeout))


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
        raise httpx.ReadError(str(error) or "the connection was reset") from error
    raise httpx.ReadTimeout("timed out")


async def _write(stream: ByteStream, data: bytes, timeout: float | None) -> None:
    try:
        with anyio.move_on_after(timeout):
            return await stream.send(data)
    except _BROKEN as error:
        raise httpx.WriteError(str(error) or "the connection was reset") from error
    raise httpx.WriteTimeout("timed out")


def _readable(descriptor: int) -> bool:
    if not hasattr(select, "poll"):  # Windows. Elsewhere select() fails for descriptors above 1023.
        return bool(select.select([descriptor], [], [], 0)[0])
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))
