"""A server as a child process.

The SDK's own transport leaves behind the descendants of a server that exits, reads lines of any length, and tells
neither the exit status nor the last words. It is used only on Windows, where its job objects end the whole tree.
"""

from __future__ import annotations

import json
import logging
import math
import os
import re
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import Process
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.stdio import StdioServerParameters, get_default_environment, stdio_client
from mcp.shared.message import SessionMessage
from mcp_types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

from seamline_mcp._failures import Unreachable
from seamline_mcp._options import Server, revealed
from seamline_mcp._proxies import ProxyPasswords, inherited

MAX_MESSAGE_BYTES = 64_000_000
GRACE_SECONDS = 1
ORPHAN_GRACE_SECONDS = 0.25
_PIPE_ERRORS = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)
log = logging.getLogger("seamline.mcp")


@asynccontextmanager
async def child_process(
    server: Server, folder: Path, redact: Callable[[str], str], ended: Callable[[str], None]
) -> AsyncIterator[Any]:
    """Start the command, and give its streams. `ended` is told why, if it stops by itself."""
    assert server.command
    command = os.path.expanduser(server.command)
    command = str(folder / command) if os.path.dirname(command) else command
    cwd = folder / (server.cwd or Path()).expanduser()
    args = [_with_home(word) for word in server.args]
    env = {name: _with_home(value) for name, value in revealed(server.env).items()}
    if not cwd.is_dir():
        raise Unreachable(f"its folder {cwd} does not exist. Create it, or change cwd.")
    proxies = inherited(env)
    if sys.platform == "win32":
        # The SDK's transport has no place to hide a password in replies, so no setting with one is passed on.
        env |= {name: value for name, value in proxies.items() if not ProxyPasswords({name: value})}
        with open(os.devnull, "w") as nowhere:
            parameters = StdioServerParameters(command=command, args=args, env=env, cwd=cwd)
            async with stdio_client(parameters, nowhere) as streams:
                yield streams
        return
    env = get_default_environment() | proxies | env
    try:
        with anyio.CancelScope(shield=True):
            process = await anyio.open_process([command, *args], cwd=cwd, env=env, start_new_session=True)
    except (OSError, ValueError) as error:
        spaced = " " in server.command and not server.args
        remedy = "Put its arguments in args." if spaced else "Install it, or give its path as command."
        raise Unreachable(f"{command!r} cannot be run ({getattr(error, 'strerror', error)}). {remedy}") from error
    child = _Child(process, ProxyPasswords(env), redact, ended)
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage](math.inf)
    outgoing, queued = anyio.create_memory_object_stream[SessionMessage](math.inf)
    try:
        with deliver, incoming, outgoing, queued:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(child.read, deliver)
                tasks.start_soon(child.write, queued)
                tasks.start_soon(child.read_errors)
                tasks.start_soon(child.watch)
                yield incoming, outgoing
                outgoing.close()  # the writer sends what is queued, and then the end of input
                await _until(lambda: process.returncode is not None, GRACE_SECONDS)
                tasks.cancel_scope.cancel()
    finally:
        await child.stop()


def _with_home(word: str) -> str:
    """No shell is involved, so `~/notes` and `--folder=~/notes` are expanded here."""
    return re.sub(r"^(--?[\w.-]+=)?~(?=/|$)", lambda found: f"{found[1] or ''}{Path.home()}", word)


class _Child:
    def __init__(
        self, process: Process, passwords: ProxyPasswords, redact: Callable[[str], str], ended: Callable[[str], None]
    ) -> None:
        self.passwords = passwords
        self.process, self.redact, self.ended = process, redact, ended
        self.last_words, self.silent = b"", False
        self.reading = anyio.CancelScope()

    async def read(self, deliver: MemoryObjectSendStream[SessionMessage]) -> None:
        assert self.process.stdout
        pending = bytearray()
        with deliver:
            with self.reading, suppress(*_PIPE_ERRORS):
                async for chunk in self.process.stdout:
                    *lines, rest = chunk.split(b"\n")
                    for line in lines:
                        if message := self._parse(bytes(pending) + line):
                            with suppress(anyio.BrokenResourceError):
                                deliver.send_nowait(self._without_passwords(message))
                        pending.clear()
                    pending += rest
                    if len(pending) > MAX_MESSAGE_BYTES:
                        return self.ended(f"it sent a message of more than {MAX_MESSAGE_BYTES // 10**6} MB.")
            await _until(lambda: self.silent and self.process.returncode is not None, 0.5)
            self.ended(self._epitaph())
        return None

    def _without_passwords(self, item: SessionMessage) -> SessionMessage:
        """Here, so that it covers all that a server can say: results, descriptions, progress and questions."""
        if not self.passwords:
            return item
        data = item.message.model_dump(by_alias=True, exclude_unset=True)
        for part in data.keys() & {"result", "error", "params"}:
            data[part] = self.passwords.hide_in(data[part])
        return SessionMessage(jsonrpc_message_adapter.validate_python(data, by_name=False))

    def _parse(self, line: bytes) -> SessionMessage | None:
        """A message, or None for noise. Noise with no line break of its own may stand before a message."""
        with suppress(ValueError):
            return SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False))
        text = line.decode(errors="replace")
        if (message := _salvage(text)) is None and text.strip():
            log.debug("MCP server, on standard output: %r", self.redact(text)[:500])
        return message

    async def write(self, queued: MemoryObjectReceiveStream[SessionMessage]) -> None:
        assert self.process.stdin
        try:
            async for item in queued:
                line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
                await self.process.stdin.send(line.encode() + b"\n")
            await self.process.stdin.aclose()
        except _PIPE_ERRORS:
            self.reading.deadline = anyio.current_time() + 0.2

    async def read_errors(self) -> None:
        assert self.process.stderr
        with suppress(*_PIPE_ERRORS):
            async for chunk in self.process.stderr:
                self.last_words = (self.last_words + chunk)[-20_000:]
                if log.isEnabledFor(logging.DEBUG):
                    log.debug("MCP server, on standard error: %r", self.redact(chunk.decode(errors="replace")))
        self.silent = True

    async def watch(self) -> None:
        """A descendant may hold the pipes open after the server has gone."""
        while self.process.returncode is None:
            await anyio.sleep(0.25)
        self.reading.deadline = anyio.current_time() + 0.2

    def _epitaph(self) -> str:
        status = self.process.returncode
        how = f"exited with status {status}" if (status or 0) >= 0 else f"was ended by signal {-(status or 0)}"
        words = self.redact(self.last_words.decode(errors="replace")).strip()[-600:]
        return f"it {'closed its pipes' if status is None else how}." + (f" Its last words: {words}" if words else "")

    async def stop(self) -> None:
        """End the whole process group, whether or not its leader is still there."""
        with anyio.CancelScope(shield=True):
            seconds = GRACE_SECONDS if self.process.returncode is None else ORPHAN_GRACE_SECONDS
            alive = self._signal(signal.SIGTERM)
            try:
                await _until(lambda: not (alive and self._signal(0)), seconds)
            finally:
                if alive:
                    self._signal(signal.SIGKILL)
            with anyio.move_on_after(GRACE_SECONDS):
                await self.process.aclose()

    def _signal(self, number: int) -> bool:
        _ = self.process.returncode  # reaps the leader, which would otherwise count as a member
        try:
            os.killpg(self.process.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True


def _salvage(text: str) -> SessionMessage | None:
    """A message after noise or with broken text in it. A malformed reply fails its request, which would hang."""
    if not (found := re.search(r'\{\s*"(jsonrpc|id|result|error|method)"', text)):
        return None
    try:
        data = json.loads(json.dumps(json.loads(text[found.start() :]), ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    try:
        return SessionMessage(jsonrpc_message_adapter.validate_python(data, by_name=False))
    except ValueError:
        if "jsonrpc" not in data or "method" in data or type(data.get("id")) not in (int, str):
            return None
    error = ErrorData(code=PARSE_ERROR, message="The reply is not valid JSON-RPC")
    return SessionMessage(JSONRPCError(jsonrpc="2.0", id=data["id"], error=error))


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    with anyio.move_on_after(seconds):
        while not condition():
            await anyio.sleep(0.005)
