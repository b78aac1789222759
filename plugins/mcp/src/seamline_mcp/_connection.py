"""A connection to one server, made on first use and again after a loss."""

from __future__ import annotations

import logging
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import mcp_types as types
from anyio.abc import TaskGroup
from mcp import Client, ClientSession
from mcp.shared.exceptions import SessionNotFoundError

from seamline import __version__
from seamline.cli import printable
from seamline_mcp._catalogue import Entry, Kind, catalogue, extras, pages
from seamline_mcp._clock import Clock
from seamline_mcp._echoes import Echoes
from seamline_mcp._failures import Unreachable, cause_of, redact
from seamline_mcp._interruptions import Switchboard
from seamline_mcp._options import Server
from seamline_mcp._stdio import child_process
from seamline_mcp._tolerance import Tolerance

CLOSING_SECONDS = 5
SILENCE_REMEMBERED_SECONDS = 60
_CLOSED = "the connection has been closed."
_QUIET = logging.NullHandler()


class Link:
    """One life of a connection. The SDK's contexts are entered and left in the one task that hosts it."""

    session: ClientSession

    def __init__(self, seconds: float) -> None:
        self.clock = Clock(seconds)
        self.settled, self.over = anyio.Event(), anyio.Event()
        self.problem = ""
        self.exited = False
        self.status = 0
        """Of the last HTTP reply."""
        self.authorization = ""
        """The header that its request had."""
        self.http: Any = None
        """The HTTP client, for a remote server."""
        self.switchboard = Switchboard()
        self.listed: list[types.Tool] | None = None
        self.kinds: list[Kind] = []
        self.entries: dict[str, Entry] = {}
        self.doubts, self.checked = 0, 0
        """How many times the entries were put in doubt, and how many of those came before the last listing."""

    def end(self, problem: str) -> None:
        self.problem = self.problem or problem
        self.over.set()

    def exit(self, problem: str) -> None:
        self.exited = True
        self.end(problem)

    def answered(self, status: int, authorization: str) -> None:
        self.status, self.authorization = status, authorization

    async def hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.doubts += 1


class Connection:
    def __init__(self, name: str, server: Server, tenant: str, user: str, folder: Path, tasks: TaskGroup) -> None:
        self.name, self.server = name, server
        self._tenant, self._user = tenant, user
        self.clocks: set[Clock] = set()
        """Those that stand still while a person signs in."""
        self._folder, self._tasks = folder, tasks
        self._link: Link | None = None
        self._retry_at = -math.inf
        self._closed = False
        self._listing = anyio.Lock()

    async def link(self, *, recheck: bool = False) -> Link:
        """A live link whose entries are current, or Unreachable. With `recheck`, the server is asked in any case."""
        link = self._link
        if link and link.settled.is_set() and not link.problem:
            link.doubts += recheck
            if link.checked < link.doubts:
                await self._relist(link)
        if self._closed:
            raise self._unavailable(_CLOSED)
        link = self._link
        if link is None or (link.problem and link.settled.is_set() and anyio.current_time() >= self._retry_at):
            link = self._link = Link(self.server.connect_timeout)
            self._tasks.start_soon(self._host, link)
        if not link.settled.is_set():
            await link.settled.wait()
        if link.problem:
            raise self._unavailable(link.problem)
        return link

    @property
    def busy(self) -> bool:
        return bool(self._link and self._link.switchboard.calls)

    @property
    def is_connecting(self) -> bool:
        return bool(self._link and not self._link.settled.is_set())

    def renew(self, server: Server) -> None:
        """Go on with other headers."""
        from seamline_mcp._remote import replace_headers

        if self._link and self._link.http:
            replace_headers(self._link.http, self.server, server)
        self.server = server

    def close(self) -> None:
        self._closed = True
        if link := self._link:
            link.end(_CLOSED)
            if not link.settled.is_set():
                link.clock.scope.cancel()

    def tell(self, text: str) -> str:
        """A server's words, fit for a terminal, a log and the model."""
        return printable(self.echoes.hide(redact(self.server, text))[:2000])

    @property
    def echoes(self) -> Echoes:
        return Echoes(self.server, self._link.authorization if self._link else "")

    async def _hide_echoes(self, message: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
        reply = await call_next(message)
        echoes = self.echoes
        return echoes.hide_in(reply) if echoes else reply

    def explain(self, link: Link, error: BaseException) -> str:
        cause = cause_of(error)
        if link.status in (401, 403) and not self.server.oauth:
            return f"it answered HTTP {link.status}. Check its headers, or set oauth = true."
        if link.status in (404, 405) and not link.settled.is_set():
            return f"it answered HTTP {link.status}. Check its url, and its transport (now {self.server.kind})."
        return f"it answered HTTP {link.status}: {cause}" if link.status >= 400 else cause

    async def _host(self, link: Link) -> None:
        logging.getLogger("mcp").addHandler(_QUIET)  # or Python prints the SDK's logs, and servers' text in them, raw
        self.clocks.add(link.clock)
        try:
            with link.clock.scope:
                legacy = self.server.protocol == "legacy" or self.server.kind == "sse"
                await self._serve(link, "legacy" if legacy else "auto")
                if not legacy and link.exited and not link.settled.is_set() and not link.clock.scope.cancel_called:
                    link.problem, link.over = "", anyio.Event()  # some older servers exit at a request they do not know
                    await self._serve(link, "legacy")
            if not link.problem:
                self._retry_at = anyio.current_time() + SILENCE_REMEMBERED_SECONDS
                link.end(
                    f"it did not answer within {self.server.connect_timeout:g} s. Check it, or raise connect_timeout."
                )
        finally:
            self.clocks.discard(link.clock)
            link.end(_CLOSED)
            link.settled.set()

    async def _serve(self, link: Link, mode: str) -> None:
        try:
            client = Client(
                self._transport(link),
                mode=mode,
                client_info=types.Implementation(name="seamline", version=__version__),
                elicitation_callback=link.switchboard.elicit,
                message_handler=link.hear,
                validate_tool_results=False,  # the tool has run by then, and the model can still read what it gave
                cache=None,
                middleware=[Tolerance(self.name, self.tell), self._hide_echoes],
            )
            async with client, anyio.create_task_group() as tasks:
                link.session = client.session
                link.kinds = await extras(self.server, link.session)
                if client.session.discover_result and (can := client.server_capabilities.tools) and can.list_changed:
                    tasks.start_soon(_listen, client, link)
                await self._list(link)
                self.clocks.discard(link.clock)
                link.clock.scope.deadline = math.inf
                link.settled.set()
                await link.over.wait()
                link.clock.scope.deadline = anyio.current_time() + CLOSING_SECONDS
                tasks.cancel_scope.cancel()
        except Exception as error:
            link.end(self.explain(link, error))

    def _transport(self, link: Link) -> AbstractAsyncContextManager[Any]:
        server = self.server
        if not server.url:
            return child_process(server, self._folder, partial(redact, server), link.exit)
        from seamline_mcp._remote import remote

        auth = None
        if server.oauth:
            from seamline_mcp._oauth import authenticator

            auth = authenticator(self.name, self._tenant, self._user, server.url, server.oauth, self._signing_in)
        return remote(server, auth, partial(setattr, link, "http"), link.answered, link.end)

    @contextmanager
    def _signing_in(self) -> Iterator[None]:
        with ExitStack() as stack:
            for clock in self.clocks:
                stack.enter_context(clock.held())
            yield

    async def _list(self, link: Link) -> None:
        doubts = link.doubts
        listed = await pages(self.name, link.session.list_tools, "tools")
        if listed != link.listed:
            link.entries, link.listed = catalogue(self.name, self.server, listed, link.kinds), listed
        link.checked = doubts

    async def _relist(self, link: Link) -> None:
        """A link that cannot list is ended, unless that would cut off open calls that may yet succeed."""
        wanted, hopeless = link.doubts, False
        problem = f"it did not list its tools within {self.server.connect_timeout:g} s."
        self.clocks.add(clock := Clock(self.server.connect_timeout))
        try:
            with clock.scope:
                async with self._listing:
                    if link.checked < wanted and not link.problem:
                        await self._list(link)
                return
        except Exception as error:
            problem, hopeless = self.explain(link, error), isinstance(error, SessionNotFoundError)
        finally:
            self.clocks.discard(clock)
        if link.switchboard.calls and not hopeless and not link.problem:
            raise self._unavailable(problem)
        link.end(problem)

    def _unavailable(self, problem: str) -> Unreachable:
        return Unreachable(f"MCP server '{self.name}' is unavailable: {self.tell(problem)}")


async def _listen(client: Client, link: Link) -> None:
    """Without this stream, a change is still seen at the next run, approval or reconnection."""
    with suppress(Exception):
        async with client.listen(tools_list_changed=True) as changes:
            async for _ in changes:
                link.doubts += 1
    link.doubts += 1
