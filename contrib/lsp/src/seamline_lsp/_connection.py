"""JSON-RPC with one process, in the protocol's framing."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

MAX_MESSAGE_BYTES = 64_000_000
_MAX_HEADER_BYTES = 8192
_MAX_UNSENT = 10_000
_TRY_AGAIN = (-32801, -32802)  # content modified, and cancelled by the server
_CLOSED = (anyio.EndOfStream, anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class Lost(Exception):
    """The connection is over. The text completes "The language server ..."."""


class Hung(Lost):
    """A request had no answer in time."""


class Refused(Exception):
    """The server answered with an error, and lives on."""


@dataclass
class _Pending:
    done: anyio.Event = field(default_factory=anyio.Event)
    reply: dict[str, Any] | None = None


class Connection:
    """Sending only queues, so a caller that is cancelled never leaves half a message in the pipe.

    `handle` takes the server's requests and notifications, and raises LookupError for a request that it does not know.
    """

    def __init__(self, handle: Callable[[str, Any], Any], timeout: float) -> None:
        self._handle, self._timeout = handle, timeout
        self._ids, self._pending = count(1), dict[int, _Pending]()
        self._outbox, self._unsent = anyio.create_memory_object_stream[bytes](_MAX_UNSENT)
        self._serving = anyio.CancelScope()
        self.lost: Lost | None = None
        self.last_words = b""
        """The end of what it wrote to standard error."""

    async def serve(self, process: Process) -> None:
        """Until the connection is lost."""
        with self._serving:
            async with anyio.create_task_group() as tasks:
                for job in (self._read, self._write, self._keep_errors):
                    tasks.start_soon(job, process)
                status = await process.wait()
                await anyio.sleep(0.05)  # for what it wrote last
                self.close(Lost(f"exited with status {status}"))

    def close(self, why: Lost) -> None:
        self.lost = self.lost or why
        self._serving.cancel()
        self._outbox.close()
        self._unsent.close()
        for pending in self._pending.values():
            pending.done.set()

    def check(self) -> None:
        if self.lost:
            raise type(self.lost)(*self.lost.args)

    def notify(self, method: str, params: Any = None, **more: Any) -> None:
        self._send({"method": method, **more} | ({} if params is None else {"params": params}))

    async def request(self, method: str, params: Any = None) -> Any:
        with anyio.move_on_after(self._timeout):
            while error := (reply := await self._exchange(method, params)).get("error"):
                if not isinstance(error, dict) or error.get("code") not in _TRY_AGAIN:
                    raise Refused(str(error.get("message") if isinstance(error, dict) else error))
                await anyio.sleep(0.05)
            return reply.get("result")
        self.close(hung := Hung(f"did not answer {method} within {self._timeout:g} s, and was stopped"))
        raise hung

    async def _exchange(self, method: str, params: Any) -> dict[str, Any]:
        self.check()
        pending = self._pending[number := next(self._ids)] = _Pending()
        try:
            self.notify(method, params, id=number)
            await pending.done.wait()
        finally:
            del self._pending[number]
            if pending.reply is None:
                self.notify("$/cancelRequest", {"id": number})
        if pending.reply is None:
            self.check()
        return pending.reply or {}

    def _send(self, message: dict[str, Any]) -> None:
        if not self.lost:
            body = json.dumps({"jsonrpc": "2.0", **message}).encode()
            try:
                self._outbox.send_nowait(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
            except anyio.WouldBlock:
                self.close(Hung("does not read its input, and was stopped"))

    async def _write(self, process: Process) -> None:
        assert process.stdin
        with suppress(*_CLOSED):
            async for data in self._unsent:
                await process.stdin.send(data)

    async def _keep_errors(self, process: Process) -> None:
        assert process.stderr
        with suppress(*_CLOSED):
            async for data in process.stderr:
                self.last_words = (self.last_words + data)[-16_384:]

    async def _read(self, process: Process) -> None:
        assert process.stdout
        stream = BufferedByteReceiveStream(process.stdout)
        try:
            while True:
                header = await stream.receive_until(b"\r\n\r\n", _MAX_HEADER_BYTES)
                length = re.search(rb"(?i)content-length: *(\d+)", header)
                if not length:
                    raise ValueError("no length")
                if (size := int(length[1])) > MAX_MESSAGE_BYTES:
                    self.close(Lost(f"sent a message of over {MAX_MESSAGE_BYTES:,} bytes, and was stopped"))
                    return
                self._receive(json.loads((await stream.receive_exactly(size)).decode(errors="replace")))
                await anyio.lowlevel.checkpoint()
        except _CLOSED:
            await anyio.sleep(0.5)  # if it has exited, its status says more
            self.close(Lost("closed its output"))
        except (anyio.DelimiterNotFound, ValueError, TypeError, LookupError, AttributeError, RecursionError):
            self.close(Lost("wrote something that is not the Language Server Protocol. Does it need --stdio in args?"))

    def _receive(self, message: dict[str, Any]) -> None:
        if "method" not in message:
            if pending := self._pending.get(message.get("id", 0)):
                pending.reply = message
                pending.done.set()
            return
        try:
            answer = {"result": self._handle(message["method"], message.get("params"))}
        except LookupError:
            answer = {"error": {"code": -32601, "message": "This client does not do that."}}
        if "id" in message:
            self._send({"id": message["id"], **answer})
