"""The SDK's transport: lines of JSON. Unlike its own, this bounds a line, and answers every one that is no message."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import anyio
from acp import RequestError

from seamline.cli import say

MAX_MESSAGE_BYTES = 64_000_000
MAX_UNREAD_BYTES = 256_000_000
_FLUSH_SECONDS = 2


class Wire:
    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming, self._outgoing = os.fdopen(incoming, "rb"), outgoing
        self._reader, self._writer = anyio.CapacityLimiter(1), ThreadPoolExecutor(1)
        self._reading, self._ended, self._broken = anyio.CancelScope(), False, False
        self._queued = self._written = 0  # bytes, each counted by one thread

    def end(self) -> None:
        """Act as if the input had ended."""
        self._ended = True
        self._reading.cancel()

    async def receive(self) -> dict[str, Any] | None:
        while not self._ended:
            line: bytes | None = b""
            with anyio.CancelScope() as self._reading:
                line = await anyio.to_thread.run_sync(self._line, abandon_on_cancel=True, limiter=self._reader)
            if line == b"":
                break
            if line is None or line.strip():
                try:
                    return _message(line)
                except RequestError as error:
                    await self.send({"jsonrpc": "2.0", "id": error.data, "error": _without_data(error)})
        return None

    async def send(self, message: dict[str, Any]) -> None:
        """Never waits for the editor, so one that reads slowly holds up no run. One that is too far behind has left."""
        if not self._broken and self._queued - self._written > MAX_UNREAD_BYTES:
            say(f"The editor has left over {MAX_UNREAD_BYTES:,} bytes unread. Start it again, and load the session.")
            self._broken = True
            self.end()
        if not self._broken:
            data = json.dumps(message, separators=(",", ":"), default=str).encode() + b"\n"
            self._queued += len(data)
            self._writer.submit(self._write, data)

    async def close(self) -> None:
        with anyio.move_on_after(_FLUSH_SECONDS):
            await anyio.to_thread.run_sync(self._writer.submit(bool).result, abandon_on_cancel=True)

    def _line(self) -> bytes | None:
        """None for one that is too long, which is skipped."""
        try:
            line = self._incoming.readline(MAX_MESSAGE_BYTES + 1)
            if len(line) <= MAX_MESSAGE_BYTES:
                return line
            while line and not line.endswith(b"\n"):
                line = self._incoming.readline(1 << 20)
        except OSError:
            return b""
        return None

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest and not self._broken:
                rest = rest[os.write(self._outgoing, rest) :]
        except OSError:
            self._broken = True
        self._written += len(data)


def _without_data(error: RequestError) -> dict[str, Any]:
    return {"code": error.code, "message": str(error)}


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _message(line: bytes | None) -> dict[str, Any]:
    """An error's `data` is the id to answer under."""
    if line is None:
        raise RequestError(-32600, f"The message is larger than {MAX_MESSAGE_BYTES:,} bytes. Attach less.")
    try:
        message = json.loads(line, parse_constant=_no_constant)
    except (ValueError, RecursionError) as error:
        raise RequestError(-32700, f"The line is not JSON: {error}. Send one message a line, in UTF-8.") from None
    if not isinstance(message, dict):
        raise RequestError(-32600, "A message is one JSON object. Batches are not supported.")
    if type(number := message.get("id")) not in (str, int, type(None)):
        raise RequestError(-32600, "An id is a string or an integer.")
    if "method" not in message and "id" in message and message.keys() & {"result", "error"}:
        if not isinstance(message.get("error", {}), dict):
            message["error"] = {}
    elif message.get("jsonrpc") != "2.0" or not isinstance(message.get("method"), str):
        raise RequestError(-32600, 'A request needs "jsonrpc": "2.0" and the name of a method.', number)
    return message
