"""What a request may reach: one agent, as one tenant. Every route goes through it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any
from urllib.parse import unquote

from anyio.to_thread import run_sync
from fastapi import Depends, Path, Query, Request
from pydantic import AfterValidator
from starlette.types import Scope

from seamline import Agent, ConfigError, Stream
from seamline.cli import AgentOptions
from seamline.journal import Journal, RunInfo, SessionInfo
from seamline_sessions import Sessions
from seamline_web._attempt import Attempt
from seamline_web._guard import Caller
from seamline_web._refusals import Refusal
from seamline_web._runner import Key, Runner
from seamline_web._shapes import Limits

SCOPE_KEY = "seamline_web"
_SLASH = "\0"  # in no id, since ids are printable

Id = Annotated[str, Path(min_length=1, max_length=200), AfterValidator(lambda id: id.replace(_SLASH, "/"))]


def routable_path(scope: Scope) -> str:
    """The path, with each slash that is part of an id hidden from the router. `Id` puts them back."""
    raw: bytes = scope.get("raw_path") or b""
    if b"%2f" not in raw.lower() or unquote(raw) != scope["path"]:
        return str(scope["path"])
    return "/".join(unquote(step).replace("/", _SLASH) for step in raw.split(b"/"))


@dataclass
class Service:
    """What is open while the app runs. The mappings are by agent's name."""

    agents: Mapping[str, Agent[Any]]
    journals: Mapping[str, Journal]
    runner: Runner
    limits: Limits
    flags: Mapping[str, AgentOptions]
    """Of the agents that `kernel serve` built from files."""
    streams: int = 0
    descriptions: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Desk:
    service: Service
    agent: Agent[Any]
    caller: Caller

    @property
    def tenant(self) -> str:
        return self.caller.tenant

    @property
    def journal(self) -> Journal:
        return self.service.journals[self.agent.name]

    @property
    def sessions(self) -> Sessions:
        return Sessions(self.journal, self.tenant)

    def key(self, run_id: str) -> Key:
        return self.agent.name, self.tenant, run_id

    async def begin(self, start: Callable[[], Stream[Any]]) -> Attempt:
        return await self.service.runner.begin(self.agent, self.journal, self.tenant, start)

    async def as_it_began(self, run_id: str) -> Agent[Any] | None:
        """This agent with the options that another front end gave a run, such as an editor's folder. Never another."""
        flags, mine = self.service.flags.get(self.agent.name), self.agent.origin or {}
        origin = (await self.sessions.started(run_id)).origin
        if not (flags and origin) or any(origin.get(key) != mine.get(key) for key in ("file", "preset", "folder")):
            return None
        try:
            return await run_sync(flags.rebuild, origin)
        except ConfigError:
            return None

    async def session(self, session_id: str) -> SessionInfo:
        """Ids are exact here: a repeated DELETE must not find another session whose id starts alike."""
        if session_id.isprintable():
            for info in await self.journal.sessions(self.tenant, prefix=session_id):
                if info.session_id == session_id:
                    return info
        raise Refusal(404, f"There is no session {session_id!r}. Check the id and the agent.")

    async def run(self, run_id: str) -> RunInfo:
        if run_id.isprintable() and (info := await self.journal.find_run(self.tenant, run_id)):
            return info
        raise Refusal(404, f"There is no run {run_id!r}. Check the id and the agent.")

    async def root(self, run_id: str) -> tuple[Desk, RunInfo]:
        """The run's root, with the desk of the agent that began it, if that one is served from the same journal."""
        info = await self.run(run_id)
        info = await self.sessions.root(run_id) if info.parent_run_id else info
        if (owner := self.service.agents.get(info.agent, self.agent)) is not self.agent:
            same = await self.service.journals[owner.name].find_run(self.tenant, info.run_id)
            if same and (same.session_id, same.started) == (info.session_id, info.started):
                return replace(self, agent=owner), info
        return self, info


async def _desk(
    request: Request, agent: Annotated[str | None, Query(description="Its name. Default: the first.")] = None
) -> Desk:
    service, caller = request.scope[SCOPE_KEY]
    if (name := agent or next(iter(service.agents))) not in service.agents:
        raise Refusal(404, f"There is no agent {name!r:.80}. Choose from: {', '.join(service.agents)}.")
    return Desk(service, service.agents[name], caller)


AtDesk = Annotated[Desk, Depends(_desk)]
