"""The protocol's methods."""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, cast
from uuid import uuid4

import acp
import anyio
from acp import Client, RequestError, schema
from acp.core import AgentSideConnection
from anyio.abc import TaskGroup

from seamline import ConfigError, SeamlineError, SessionBusy, __version__
from seamline_acp._agents import Agents, McpServer
from seamline_acp._content import Block, message_of
from seamline_acp._session import Session
from seamline_acp._wire import Wire
from seamline_sessions import Sessions

PAGE = 100
OFFER_SECONDS = 0.05


async def serve(agents: Agents, user: str | None, incoming: int, outgoing: int) -> None:
    """Until the input ends, or a signal asks for the same."""
    wire = Wire(incoming, outgoing)
    async with agents.store, anyio.create_task_group() as tasks:
        if sys.platform != "win32":
            await tasks.start(_obey_signals, wire)
        server = Server(agents, Sessions(await agents.store.journal(), user=user), tasks)
        connection = AgentSideConnection(cast(acp.Agent, server), wire, listening=False)
        try:
            await connection.listen()
        finally:
            await server.leave()
            await connection.close()
        tasks.cancel_scope.cancel()


async def _obey_signals(wire: Wire, *, task_status: anyio.abc.TaskStatus[None]) -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        task_status.started()
        async for _ in signals:
            wire.end()


async def _offer_commands_soon(session: Session) -> None:
    """Once `session/new` is answered, since until then the editor does not know the session's id."""
    await anyio.sleep(OFFER_SECONDS)
    await session.offer_commands()


@contextmanager
def _reported() -> Iterator[None]:
    """Editors show an error's message and seldom its data, so the cause goes there."""
    try:
        yield
    except SeamlineError as error:
        text = "\n".join([str(error), *getattr(error, "__notes__", ())])
        raise RequestError(-32602 if isinstance(error, ConfigError) else -32603, text) from error


class Server:
    def __init__(self, agents: Agents, store: Sessions, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._agents = agents
        self._store = store
        self._capabilities = schema.ClientCapabilities()
        self._sessions: dict[str, Session] = {}
        self._opening = anyio.Lock()

    def on_connect(self, client: Client) -> None:
        self._client = client

    async def initialize(
        self, protocol_version: int, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        self._capabilities = client_capabilities or schema.ClientCapabilities()
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="seamline", title=self._agents.name, version=__version__),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, audio=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(), close=schema.SessionCloseCapabilities()
                ),
            ),
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[McpServer] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        with _reported():
            async with self._opening:
                session = await self._open(uuid4().hex[:16], cwd, mcp_servers)
        self._tasks.start_soon(_offer_commands_soon, session)
        return schema.NewSessionResponse(
            session_id=session.id, modes=session.menus.mode_state, config_options=session.menus.options
        )

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[McpServer] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with _reported():
            async with self._opening:
                if session_id not in self._sessions and not await self._stored(session_id):
                    raise RequestError(-32002, f"There is no session {session_id!r:.200}. session/list gives them all.")
                session = await self._open(session_id, cwd, mcp_servers)
                await session.replay()
        return schema.LoadSessionResponse(modes=session.menus.mode_state, config_options=session.menus.options)

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> schema.SetSessionModeResponse:
        with _reported():
            await self._session(session_id).choose(None, mode_id)
        return schema.SetSessionModeResponse()

    async def set_config_option(
        self, config_id: str, session_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        session = self._session(session_id)
        with _reported():
            await session.choose(config_id, value)
        return schema.SetSessionConfigOptionResponse(config_options=session.menus.options)

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        """A session that no editor has worked on has no folder, and is listed in every one."""
        with _reported():
            if cursor and not (cursor.isdecimal() and len(cursor) < 10):
                raise ConfigError(f"{cursor!r:.80} is not a cursor. Pass on the last answer's nextCursor.")
            start, here = int(cursor or 0), os.path.normpath(cwd or os.getcwd())
            found = [
                (info, str(info.metadata.get("cwd", here)))
                for info in await self._store.journal.sessions("")
                if not info.root
                and self._store.user in (None, info.user)
                and (cwd is None or info.metadata.get("cwd", here) == here)
            ]
            page = [
                schema.SessionInfo(
                    session_id=info.session_id,
                    cwd=folder,
                    title=(await self._store.session(info.session_id)).metadata["title"] or None,
                    updated_at=datetime.fromtimestamp(info.updated, UTC).isoformat(),
                )
                for info, folder in found[start : start + PAGE]
            ]
        return schema.ListSessionsResponse(
            sessions=page, next_cursor=str(start + PAGE) if start + PAGE < len(found) else None
        )

    async def prompt(self, session_id: str, prompt: Sequence[Block], **_: Any) -> schema.PromptResponse:
        with _reported():
            return await self._session(session_id).prompt(message_of(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            await session.cancel()

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        session = self._session(session_id)
        del self._sessions[session_id]
        try:
            await session.leave()  # an editor also closes its sessions when it quits, so the run stays resumable
        finally:
            await session.agent.__aexit__()
        return schema.CloseSessionResponse()

    async def leave(self) -> None:
        await anyio.lowlevel.checkpoint()  # lets the last requests begin
        async with self._opening:
            async with anyio.create_task_group() as tasks:
                for session in self._sessions.values():
                    tasks.start_soon(session.leave)
            while self._sessions:
                await self._sessions.popitem()[1].agent.__aexit__()

    async def _open(self, session_id: str, cwd: str, servers: Sequence[McpServer] | None) -> Session:
        cwd = os.path.normpath(cwd)
        flags = self._agents.flags_at(cwd, servers or ())
        agent = await self._agents.of(flags).__aenter__()
        if (old := self._sessions.get(session_id)) and old.busy:
            await agent.__aexit__()
            raise SessionBusy("This session is still answering a prompt. Wait for it, or cancel it.")
        session = Session(
            self._client, self._agents.options, flags, agent, self._store, session_id, cwd, self._capabilities
        )
        await session.collect()
        self._sessions[session_id] = session
        if old:
            await old.leave()
            await old.agent.__aexit__()
        return session

    async def _stored(self, session_id: str) -> bool:
        try:
            return not (await self._store.session(session_id)).root
        except ConfigError:  # there is none, or that is no id
            return False

    def _session(self, session_id: str) -> Session:
        if session_id not in self._sessions:
            raise RequestError(-32002, f"Session {session_id!r:.200} is not open. Use session/new or session/load.")
        return self._sessions[session_id]
