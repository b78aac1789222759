"""Running the app under uvicorn, which needs asyncio."""

from __future__ import annotations

import errno
import os
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from types import FrameType

import anyio
import uvicorn

from seamline import ConfigError
from seamline.cli import say
from seamline_web._app import WebApp

LINGER_SECONDS = 3  # for clients to read their last events, once the runs have ended


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=2048)
    except OSError as error:
        cause = "is taken" if error.errno == errno.EADDRINUSE else f"cannot be used ({os.strerror(error.errno or 0)})"
        raise ConfigError(
            f"Port {port} {cause}. Choose another with --port N, or any free one with --port 0."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own making
    return listener


def run(app: WebApp, listener: socket.socket, announce: Callable[[], Awaitable[None]]) -> None:
    async def main() -> None:
        async with app.lifespan():  # here and not in uvicorn, so that a plugin that cannot start gives its own error
            await _Server(app, announce).serve([listener])

    anyio.run(main)


class _Server(uvicorn.Server):
    def __init__(self, app: WebApp, announce: Callable[[], Awaitable[None]]) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                log_level="warning",
                access_log=False,
                server_header=False,
                timeout_graceful_shutdown=LINGER_SECONDS,
            )
        )
        self._app, self._announce, self._interrupted = app, announce, False

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:  # nohup ignores it
            signal.signal(signal.SIGHUP, self.handle_exit)  # or closing the terminal would orphan tools' processes
        await self._announce()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig == signal.SIGINT and self.should_exit:
            os._exit(130)  # the second Ctrl-C waits for nothing
        self.should_exit, self._interrupted = True, sig == signal.SIGINT

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Runs end first, since uvicorn waits for the connections and those wait for the runs."""
        with suppress(OSError):  # the terminal may be gone
            say("Stopping, once replies and tools that are under way have had their time. Ctrl-C exits at once.")
        if self._interrupted:  # a person wants these runs to stop, so the next start leaves them alone
            await self._app.drain(0, resume_later=False)
        else:
            await self._app.drain()
        await super().shutdown(sockets)
