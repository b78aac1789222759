"""Serving on the standard streams, or on loopback behind a bearer token."""

from __future__ import annotations

import hmac
import os
import re
import secrets
import signal
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

import anyio
import uvicorn
from mcp.server.stdio import stdio_server
from starlette.responses import PlainTextResponse

from seamline import ConfigError, home
from seamline.cli import AgentOptions, print_json, say
from seamline_mcp._serving import ServedCall
from seamline_mcp._serving._offers import AgentTools, WholeAgent
from seamline_mcp._serving._server import Service

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

MAX_REQUEST_BYTES = 20_000_000


def serve(
    options: AgentOptions,
    port: int | None,
    patterns: Sequence[str],
    description: str | None,
    no_client_answers: bool,
    tenant: str,
) -> None:
    if patterns and description:
        raise ConfigError("--description describes the agent as one tool. Leave it out with --tools or --only.")
    streams = _take_standard_streams() if port is None else None
    if patterns:  # as a flag, so that runs record it and `kernel approve` builds the same agent
        options.plugins = [*options.plugins, f"{ServedCall.__module__}:{ServedCall.__name__}"]
    with redirect_stdout(sys.stderr):
        agent = options.agent()
    if patterns and agent.output_type not in (None, str):
        raise ConfigError("A tool's result would not fit the agent's output_type. Serve the tools from a file without.")
    offer = AgentTools(agent, patterns) if patterns else WholeAgent(agent, description)
    durable = bool(agent.wiring.filling("journal"))
    service = Service(agent, offer, tenant, options.flags(tenant) if durable else None, not no_client_answers)
    if streams:
        anyio.run(_until_signal, service, partial(_on_streams, service, *streams))
        return
    token, source = _token()
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ConfigError(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another.") from None
    with listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        say(f"Serving {', '.join(offer.tools)} at {url}\nThe bearer token is in {source}")
        if options.as_json:
            print_json({"url": url, "token_in": source, "tools": list(offer.tools)})
        anyio.run(_until_signal, service, partial(_on_http, service, listener, token))


async def _until_signal(service: Service, work: Callable[[anyio.Event], Awaitable[None]]) -> None:
    stop = anyio.Event()

    async def watch() -> None:
        with suppress(NotImplementedError), anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async for _ in signals:
                service.closing = True
                stop.set()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch)
        async with service.agent:
            await work(stop)
        tasks.cancel_scope.cancel()


def _take_standard_streams() -> tuple[BinaryIO, TextIO]:
    """For good, and before any plugin is imported: what else prints goes to standard error, and reads nothing."""
    reader, writer = (
        os.fdopen(os.dup(0), "rb", closefd=False),
        os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n"),
    )
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return reader, writer


async def _lines(service: Service, reader: BinaryIO) -> AsyncIterator[str]:
    while line := await anyio.to_thread.run_sync(reader.readline, MAX_REQUEST_BYTES + 1, abandon_on_cancel=True):
        if len(line) > MAX_REQUEST_BYTES:
            raise ConfigError(f"The client sent a message of more than {MAX_REQUEST_BYTES:,} bytes. Send less at once.")
        yield line.decode(errors="replace")
    service.closing = True


async def _on_streams(service: Service, reader: BinaryIO, writer: TextIO, stop: anyio.Event) -> None:
    server, lines = service.server(), _lines(service, reader)

    async def run() -> None:
        async with stdio_server(lines, anyio.wrap_file(writer)) as (incoming, outgoing):  # type: ignore[arg-type]
            await server.run(incoming, outgoing, server.create_initialization_options())
        stop.set()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
        await stop.wait()
        tasks.cancel_scope.cancel()


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn would raise the signal again, before the agent has closed


async def _on_http(service: Service, listener: socket.socket, token: str, stop: anyio.Event) -> None:
    server = service.server()
    app = _guarded(server.streamable_http_app(max_request_body_size=MAX_REQUEST_BYTES), token)
    web = _Uvicorn(uvicorn.Config(app, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=1))
    async with anyio.create_task_group() as tasks, server.session_manager.run():
        tasks.start_soon(web.serve, [listener])
        await stop.wait()
        web.should_exit = True


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers: dict[bytes, Any] = dict(scope["headers"])
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token.encode()):
            await app(scope, receive, send)
        else:
            text = "Send the server's token in the header Authorization: Bearer TOKEN.\n"
            await PlainTextResponse(text, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    return guarded


def _token() -> tuple[str, str]:
    """The token, and where the user finds it."""
    source = "SEAMLINE_MCP_TOKEN"
    if (token := os.environ.pop(source, None)) is None:  # so that no tool's command inherits it
        source = str(path := home() / "mcp-serve-token")
        try:
            if not path.exists():
                home().mkdir(0o700, parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile("w", dir=home()) as file, suppress(FileExistsError):
                    print(secrets.token_urlsafe(32), file=file, flush=True)
                    os.link(file.name, path)  # whole or not at all, and the first of two servers wins
            token = path.read_text("ascii", "replace")
        except OSError as error:
            raise ConfigError(f"Cannot keep a token in {path}: {error.strerror}. Set SEAMLINE_MCP_TOKEN.") from error
    if not re.fullmatch(r"[!-~]{16,}", token := token.strip()):
        raise ConfigError(f"The token in {source} must be at least 16 ASCII characters, with no spaces.")
    return token, source
