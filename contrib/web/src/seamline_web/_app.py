"""`WebApp`: agents as an ASGI app."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from seamline import Agent, ConfigError
from seamline.cli import AgentOptions, user_name
from seamline_frontend import Variant
from seamline_web import _claims as claims
from seamline_web import _visits as visits
from seamline_web._access import Access, Approvers, DepsFor
from seamline_web._api import Api, routers_of
from seamline_web._context import SCOPE_KEY, Service, agent_name, routable_path
from seamline_web._guard import LOOPBACK, Identify, Sites, by_token, caller_of, hardened, limited
from seamline_web._recovery import Recovery
from seamline_web._refusals import Refusal, log, response_to
from seamline_web._runner import Runner
from seamline_web._served import Served, host_of
from seamline_web._shapes import Limits
from seamline_web._variants import Variants

_DOCS = ("/docs", "/docs.css", "/openapi.json")


class WebApp:
    """Serve it as it is, or mount it in an app whose lifespan enters `lifespan`.

    Args:
        agents: One or several, with different names. The first is the default.
        token: What every request to the API must send as its bearer token.
        identify: In place of a token, a function (sync or async) from the request to a `Caller`, or None for a 401.
        deps_for: A function (sync or async) from a tenant and a user to the `deps` of that user's runs. It serves
            whenever the owner's own request gives none, as when staff approve. The user is "" for no owner.
        approvers: With "staff", other callers cannot approve, even in their own sessions.
        allowed_models: Those that a request may name for its run.
        allowed_settings: For each setting that a request may give, the values that it may choose from.
        page: Whether to serve the page. The default is to do so with a token.
        docs: Whether to serve /docs and /openapi.json, which need no token.
        hosts: The names that Host may have. The default is the loopback names with a token, and any with `identify`.
        origins: Other sites whose pages may call the API.
        drain_seconds: How long runs may go on at a shutdown before they are stopped.
        max_resumes: How often a run that a crash or a shutdown cut short is resumed unasked. 0 is never.
        schedules: Whether plugins may start runs by the clock in this process, through the seam `web_scheduler`.
        schedule_deps: A function (sync or async) from a schedule to the `deps` of its runs. Default: `deps_for`.
    """

    def __init__(
        self,
        agents: Agent[Any] | Iterable[Agent[Any]],
        *,
        token: str | None = None,
        identify: Identify | None = None,
        deps_for: DepsFor | None = None,
        approvers: Approvers = "anyone",
        allowed_models: Iterable[str] = (),
        allowed_settings: Mapping[str, Iterable[Any]] | None = None,
        page: bool | None = None,
        docs: bool = True,
        hosts: Iterable[str] | None = None,
        origins: Iterable[str] = (),
        max_body_bytes: int = 30_000_000,
        max_runs: int = 256,
        max_streams: int = 1_000,
        drain_seconds: float = 10,
        max_resumes: int = 3,
        schedules: bool = True,
        schedule_deps: Callable[[Any], Any] | None = None,
    ) -> None:
        if (token is None) == (identify is None):
            raise ConfigError("The API is never open to all. Give either token= or identify=.")
        if min(max_body_bytes, max_runs, max_streams) < 1 or max_resumes < 0 or not drain_seconds >= 0:
            raise ConfigError("Each limit must be at least 1, and drain_seconds and max_resumes at least 0.")
        bearer = identify is None
        self._agents = _by_name([agents] if isinstance(agents, Agent) else list(agents))
        self._identify = identify or by_token(token or "", user_name())
        self._access = Access(approvers, allowed_models, allowed_settings or {}, deps_for)
        if deps_for and not schedule_deps:
            schedule_deps = _of_the_owner(deps_for)
        self._sites = Sites(LOOPBACK if hosts is None and bearer else hosts, origins)
        self._limits = Limits(max_body_bytes=max_body_bytes, max_runs=max_runs, max_streams=max_streams)
        self._drain_seconds, self._schedules, self._schedule_deps = drain_seconds, schedules, schedule_deps
        self._max_resumes = max_resumes
        self._has_tenants = not bearer
        self._hosts = {name: host_of(agent) for name, agent in self._agents.items()}
        routers = {name: routers_of(host) for name, host in self._hosts.items()}
        self._apis = {name: Api(list(added.values()), docs=False, bearer=bearer) for name, added in routers.items()}
        # The documentation covers all the agents, and has each kind of plugin once.
        documented = {kind: router for added in routers.values() for kind, router in added.items()}
        self._docs = Api(list(documented.values()), docs=docs, bearer=bearer)
        self._visits = visits.Visits(max_streams)
        with_page = bearer if page is None else page
        self._page = StaticFiles(directory=Path(__file__).with_name("page"), html=True) if with_page else None
        self._flags: dict[str, AgentOptions] = {}  # filled by `kernel serve`
        self._service: Service | None = None
        self._background: anyio.CancelScope | None = None  # of all that starts runs unasked

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Hold the agents open, start their timed runs and resume their interrupted runs. Leaving it drains."""
        if self._service:
            raise ConfigError("This WebApp is running already. Enter its lifespan once.")
        async with AsyncExitStack() as stack:
            for agent in self._agents.values():
                await stack.enter_async_context(agent)
            journals = {name: await agent.journal() for name, agent in self._agents.items()}
            served = {}
            for name, agent in self._agents.items():
                variant = Variant(self._flags[name]) if name in self._flags else None
                served[name] = await Served.of(agent, self._hosts[name], variant)
            variants = Variants()
            stack.push_async_callback(variants.close)
            tasks = await stack.enter_async_context(anyio.create_task_group())
            runner = Runner(tasks, self._limits.max_runs)
            self._service = Service(served, journals, runner, self._limits, self._access, variants, tasks)
            self._background = anyio.CancelScope()
            tasks.start_soon(self._work_unasked, self._service, self._background)
            try:
                yield
            finally:
                with anyio.CancelScope(shield=True):
                    await self.drain()
                self._service = None
                tasks.cancel_scope.cancel()  # what is left is plugins' work for visits that have ended

    async def drain(self, seconds: float | None = None, *, resume_later: bool = True) -> None:
        """Refuse new runs, and return once the others have ended or, after some seconds, were stopped.

        Without `resume_later`, no server resumes those unasked.
        """
        if not (self._service and self._background):
            return
        self._background.cancel()
        runner = self._service.runner
        runner.closing = True
        await self._visits.close_idle(0)  # first, since a command's run may be waiting for a page's answer
        if not resume_later:
            for attempt in runner.attempts():
                await claims.give_up(await attempt.conversation.sessions(), attempt.session_id)
        await runner.drain(self._drain_seconds if seconds is None else seconds)

    async def _work_unasked(self, service: Service, scope: anyio.CancelScope) -> None:
        with scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._visits.expire)
                if self._schedules:
                    for served in service.served.values():
                        for hook in served.hooks("web_scheduler"):
                            tasks.start_soon(_run_scheduler, hook, served.agent, self._schedule_deps)
                if self._max_resumes:
                    options: dict[str, Any] = {"any_tenant": self._has_tenants, "max_resumes": self._max_resumes}
                    options["deps_for"] = self._access.deps_for
                    for name, served in service.served.items():
                        tasks.start_soon(Recovery(served, service.journals[name], service.runner, **options).run)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await Starlette(lifespan=self.lifespan)(scope, receive, send)
        elif scope["type"] == "http":
            await self._answer(scope, receive, hardened(send))
        else:
            await send({"type": "websocket.close"})

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, path = Request(scope), scope["path"].removeprefix(scope.get("root_path", ""))
        try:
            self._sites.check(request.headers)
            if path.startswith("/api/"):
                caller = await caller_of(request, self._identify)
                if self._service is None:
                    raise Refusal(503, "The agents are not open. Enter WebApp.lifespan in the lifespan of your app.")
                receive = limited(receive, request.headers, self._limits.max_body_bytes)
                scope = {**scope, "path": routable_path(scope), SCOPE_KEY: (self._service, caller)}
                scope[visits.SCOPE_KEY] = self._visits
                api = self._apis[agent_name(self._agents, request.query_params.get("agent"))]
        except Exception as error:
            return await response_to(error)(scope, receive, send)
        if SCOPE_KEY in scope:
            return await api(scope, receive, send)
        if path in _DOCS:
            return await self._docs(scope, receive, send)
        if self._page is None:
            return await response_to(Refusal(404, "There is no such route. The API is under /api/."))(
                scope, receive, send
            )
        try:
            return await self._page(scope, receive, send)
        except HTTPException as error:
            refusal = Refusal(error.status_code, "There is no such file of the page. The API is under /api/.")
            return await response_to(refusal)(scope, receive, send)


def _by_name(agents: list[Agent[Any]]) -> dict[str, Agent[Any]]:
    if not agents or not all(isinstance(agent, Agent) for agent in agents):
        raise ConfigError("WebApp takes an Agent, or a list of at least one.")
    named: dict[str, Agent[Any]] = {}
    for agent in agents:
        if agent.name in named:
            raise ConfigError(f"Two agents are named '{agent.name}'. Give each a `name` of its own.")
        named[agent.name] = agent
    return named


def _of_the_owner(deps_for: DepsFor) -> Callable[[Any], Any]:
    return lambda schedule: deps_for(schedule.tenant, schedule.user or "")


async def _run_scheduler(hook: Any, agent: Agent[Any], deps: Callable[[Any], Any] | None) -> None:
    try:
        await hook.call({"agent": agent, "deps": deps})
    except Exception as error:
        log.error("'%s' no longer starts runs of '%s': %s", hook.plugin, agent.name, error, exc_info=error)
