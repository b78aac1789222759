"""What a request may reach: one agent, as one user of one tenant. Every route goes through it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Any
from urllib.parse import unquote

from anyio.abc import TaskGroup
from fastapi import Depends, Path, Query, Request
from pydantic import AfterValidator
from starlette.types import Scope

from seamline import Agent, ConfigError, suggest
from seamline.journal import Journal, SessionInfo
from seamline_sessions import NotFound, RunRow, Sessions, StoredRun, StoredSession
from seamline_web._access import Access
from seamline_web._attempt import Attempt
from seamline_web._guard import Caller
from seamline_web._protocols.declared import Declared
from seamline_web._refusals import Refusal
from seamline_web._runner import Key, Runner
from seamline_web._served import CHOSEN_MODEL, Served
from seamline_web._shapes import Limits, result_json, without_held_reply
from seamline_web._variants import Variants

SCOPE_KEY = "seamline_web"
FORKS_AGENT = "web_agent"  # in the metadata of a fork, which may have no run to tell it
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

    served: Mapping[str, Served]
    journals: Mapping[str, Journal]
    runner: Runner
    limits: Limits
    access: Access
    variants: Variants
    tasks: TaskGroup
    streams: int = 0
    descriptions: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class RequestContext:
    """The agent that a request names, and its caller.

    A plugin's route may use `agent`, `caller`, `tenant`, `user`, `staff`, `sessions`, `session` and `run`. The last
    three have only what the caller may see. `journal` has everybody's.
    """

    service: Service
    agent: Agent[Any]
    caller: Caller
    declared: Declared | None = None  # by an AG-UI client, for the runs that this request starts or resumes

    @property
    def tenant(self) -> str:
        return self.caller.tenant

    @property
    def user(self) -> str | None:
        return self.caller.user

    @property
    def staff(self) -> bool:
        return self.caller.staff

    @property
    def may_approve(self) -> bool:
        return self.service.access.may_approve(self.caller)

    @property
    def usual_model(self) -> str | None:
        """The model of the caller's runs, unless they choose one."""
        return self.caller.model or self.agent.model

    @property
    def _only_user(self) -> str | None:
        return None if self.staff else self.user

    @property
    def journal(self) -> Journal:
        return self.service.journals[self.agent.name]

    @property
    def sessions(self) -> Sessions:
        return Sessions(self.journal, self.tenant, user=self._only_user, agent=self.agent)

    def sessions_in(self, session_id: str) -> Sessions:
        """The same, with the agent that a session has, whose plugins are to hear of its fork or deletion."""
        return Sessions(self.journal, self.tenant, user=self._only_user, agent=self.served_in(session_id).agent)

    def key(self, id: str) -> Key:
        """Of a run or a session."""
        return self.agent.name, self.tenant, id

    def served_in(self, session_id: str) -> Served:
        """The agent, as commands have reconfigured it in one of the caller's sessions."""
        return self.service.variants.by_session.get(self.key(session_id)) or self.service.served[self.agent.name]

    def attempt(self, run_id: str, session_id: str, stored: StoredRun | None, ask: Any = None) -> Attempt:
        served, deps_for = self.served_in(session_id), self.service.access.deps_for
        attempt = Attempt(served, self.service.runner.readings, self.caller, run_id, session_id, stored, ask, deps_for)
        attempt.declared = self.declared
        return attempt

    async def run_options(self, session_id: str, model: str | None, settings: Mapping[str, Any]) -> dict[str, Any]:
        """A new run's model and settings: what the request chose, if that is allowed, over those of its caller."""
        self.service.access.check_model(model)
        self.service.access.check_settings(settings)
        await self.restore_choice(session_id)
        if model is None and not self.served_in(session_id).choice:
            model = self.caller.model
        return {"model": model, "settings": {**(self.caller.settings or {}), **settings} or None}

    def model_in(self, session_id: str) -> str | None:
        """That of the caller's next run there, unless its request names another."""
        choice = self.served_in(session_id).choice
        return choice["model"] if choice else self.usual_model

    async def restore_choice(self, session_id: str) -> None:
        """Give a session the model that was chosen in it before this server started, if that is still allowed."""
        variants, key = self.service.variants, self.key(session_id)
        if key in variants.by_session or not (session_id and session_id.isprintable()):
            return
        info = await self.journal.find_session(self.tenant, session_id)
        choice = info.metadata.get(CHOSEN_MODEL) if info and self._only_user in (None, info.user) else None
        if not (choice and (choice["by_staff"] or choice["model"] in self.service.access.models)):
            return
        try:
            served = await variants.changed(self.served_in(session_id), choice["model"], None, None)
        except ConfigError as error:
            problem = f"The model {choice['model']} was chosen for this session, and cannot be used. Choose another."
            raise ConfigError(f"{problem} {error}") from error
        variants.by_session.setdefault(key, replace(served, choice=choice))

    def forget(self, session_id: str) -> None:
        """Drop what this process keeps of a session that was deleted."""
        self.service.runner.forget(self.tenant, session_id)
        self.service.variants.by_session.pop(self.key(session_id), None)

    async def is_anothers(self, session_id: str) -> bool:
        """Whether the session is stored, and the caller may not see it."""
        if self.staff:
            return False
        info = await self.journal.find_session(self.tenant, session_id)
        return info is not None and info.user != self.user

    def visible_question(self, question: dict[str, Any]) -> dict[str, Any]:
        return question if self.may_approve else without_held_reply(question)

    def visible_result(self, result: dict[str, Any]) -> dict[str, Any]:
        return result | {"questions": [self.visible_question(question) for question in result["questions"]]}

    async def session(self, session_id: str) -> SessionInfo:
        if session_id.isprintable():
            with suppress(NotFound):
                return await self.sessions.session(session_id)
        raise Refusal(404, f"There is no session {session_id!r}. Check the id and the agent.")

    async def run(self, run_id: str) -> RunRow:
        if run_id.isprintable():
            with suppress(NotFound):
                return await self.sessions.run(run_id)
        raise Refusal(404, f"There is no run {run_id!r}. Check the id and the agent.")

    async def stored(self, session_id: str) -> StoredSession:
        """All of a session that the caller is known to be allowed. It is shared, so leave it as it is."""
        return await self.service.runner.readings.read(self.journal, self.tenant, session_id)

    async def last_run(self, session_id: str) -> RunRow | None:
        latest = await self.journal.runs(self.tenant, session_id=session_id, limit=1)
        if not latest:
            return None
        if latest[0].status == "running":
            with suppress(NotFound):
                return await self.sessions.run(latest[0].run_id)  # which may find it interrupted
        return RunRow(**vars(latest[0]))

    def of_all_agents(self) -> list[RequestContext]:
        return [replace(self, agent=served.agent) for served in self.service.served.values()]

    async def with_agent_of(self, session_id: str | None) -> RequestContext:
        """The context of the agent whose session this is, if that one is served from the same journal."""
        if not (session_id and session_id.isprintable()) or len(self.service.served) == 1:
            return self
        info = await self.journal.find_session(self.tenant, session_id)
        if info is None or await self.is_anothers(session_id):
            return self
        served = self.service.served.get(await self.agent_of(info) or "")
        if served is None or served.agent is self.agent:
            return self
        same = await self.service.journals[served.agent.name].find_session(self.tenant, session_id)
        return replace(self, agent=served.agent) if same and same.created == info.created else self

    async def agent_of(self, info: SessionInfo) -> str | None:
        """The name of the agent that had a session's last run. A fork's may be one that it copied."""
        latest = await self.journal.runs(self.tenant, session_id=info.session_id, limit=1)
        if latest:
            return latest[0].agent
        if isinstance(info.metadata.get(FORKS_AGENT), str):
            return str(info.metadata[FORKS_AGENT])
        return (await self.stored(info.session_id)).runs[-1].started.agent or None

    async def fork(self, session_id: str, keep: int | None, title: str | None) -> SessionInfo:
        """A fork that stays with its source's agent."""
        agent = await self.agent_of(await self.session(session_id))
        fork = await self.sessions_in(session_id).fork(session_id, keep=keep, title=title)
        await self.journal.annotate(self.tenant, fork.session_id, {FORKS_AGENT: agent})
        return await self.session(fork.session_id)

    async def result(self, run_id: str) -> dict[str, Any]:
        """The run as it stands, with its true status."""
        result = result_json(await self.sessions.inspect(run_id))
        if result["status"] == "running" and (await self.sessions.run(run_id)).status == "interrupted":
            result["status"] = "interrupted"
        return self.visible_result(result)

    async def root(self, run_id: str) -> tuple[RequestContext, RunRow]:
        """The run's root, with the context of the agent that began it, if that one is served from the same journal."""
        row = await self.run(run_id)
        if row.parent_run_id:
            row = await self.sessions.root(run_id)
        served = self.service.served.get(row.agent)
        owner = served.agent if served else self.agent
        if owner is not self.agent:
            same = await self.service.journals[owner.name].find_run(self.tenant, row.run_id)
            if same and (same.session_id, same.started) == (row.session_id, row.started):
                return replace(self, agent=owner), row
        return self, row


async def _context(
    request: Request, agent: Annotated[str | None, Query(description="Its name. Default: the first.")] = None
) -> RequestContext:
    service, caller = request.scope[SCOPE_KEY]
    return RequestContext(service, service.served[agent_name(service.served, agent)].agent, caller)


def agent_name(known: Mapping[str, object], given: str | None) -> str:
    name = given or next(iter(known))
    if name not in known:
        raise Refusal(404, f"There is no agent {name!r:.80}. {suggest(name, known)}")
    return name


Context = Annotated[RequestContext, Depends(_context)]
