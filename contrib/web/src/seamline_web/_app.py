"""`WebApp`: agents as an ASGI app."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable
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
from seamline_schedules import Schedule, Scheduler, Schedules
from seamline_web import _claims as claims
from seamline_web._api import Api
from seamline_web._context import SCOPE_KEY, Service, routable_path
from seamline_web._guard import LOOPBACK, Identify, Sites, by_token, caller_of, hardened, limited
from seamline_web._recovery import Recovery
from seamline_web._refusals import Refusal, log, response_to
from seamline_web._runner import Runner
from seamline_web._shapes import Limits

_DOCS = ("/docs", "/docs.css", "/openapi.json")


class WebApp:
    """Serve it as it is, or mount it in an app whose lifespan enters `lifespan`.

    Args:
        agents: One or several, with different names. The first is the default.
        token: What every request to the API must send as its bearer token.
        identify: In place of a token, a function (sync or async) from the request to a `Caller`, or None for a 401.
        page: Whether to serve the page. The default is to do so with a token.
        docs: Whether to serve /docs and /openapi.json, which need no token.
        hosts: The names that Host may have. The default is the loopback names with a token, and any with `identify`.
        origins: Other sites whose pages may call the API.
        drain_seconds: How long runs may go on at a shutdown before they are stopped.
        max_resumes: How often a run that a crash or a shutdown cut short is resumed unasked. 0 is never.
        schedules: Whether this process fires the agents' schedules.
        schedule_deps: A function (sync or async) from a schedule to the `deps` of its runs.
    """

    def __init__(
        self,
        agents: Agent[Any] | Iterable[Agent[Any]],
        *,
        token: str | None = None,
        identify: Identify | None = None,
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
        schedule_deps: Callable[[Schedule], Any] | None = None,
    ) -> None:
        if (token is None) == (identify is None):
            raise ConfigError("The API is never open to all. Give either token= or identify=.")
        if min(max_body_bytes, max_runs, max_streams) < 1 or max_resumes < 0 or not drain_seconds >= 0:
            raise ConfigError("Each limit must be at least 1, and drain_seconds and max_resumes at least 0.")
        bearer = identify is None
        self._agents = _by_name([agents] if isinstance(agents, Agent) else list(agents))
        self._identify = identify or by_token(token or "", user_name())
        self._sites = Sites(LOOPBACK if hosts is None and bearer else hosts, origins)
        self._limits = Limits(max_body_bytes=max_body_bytes, max_runs=max_runs, max_streams=max_streams)
        self._drain_seconds, self._schedules, self._schedule_deps = drain_seconds, schedules, schedule_deps
        self._max_resumes = max_resumes
        self._has_tenants = not bearer
        self._api = Api(docs=docs, bearer=bearer)
        with_page = bearer if page is None else page
        self._page = StaticFiles(directory=Path(__file__).with_name("page"), html=True) if with_page else None
        self._flags: dict[str, AgentOptions] = {}  # filled by `kernel serve`
        self._service: Service | None = None
        self._background: anyio.CancelScope | None = None  # of all that starts runs unasked

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Hold the agents open, fire their schedules and resume their interrupted runs. Leaving it drains."""
        if self._service:
            raise ConfigError("This WebApp is running already. Enter its lifespan once.")
        async with AsyncExitStack() as stack:
            for agent in self._agents.values():
                await stack.enter_async_context(agent)
            journals = {name: await agent.journal() for name, agent in self._agents.items()}
            scheduled = [agent for agent in self._agents.values() if self._schedules and await _can_schedule(agent)]
            tasks = await stack.enter_async_context(anyio.create_task_group())
            runner = Runner(tasks, self._limits.max_runs)
            self._service = Service(self._agents, journals, runner, self._limits, self._flags)
            self._background = anyio.CancelScope()
            tasks.start_soon(self._work_unasked, self._service, scheduled, self._background)
            try:
                yield
            finally:
                with anyio.CancelScope(shield=True):
                    await self.drain()
                self._service = None

    async def drain(self, seconds: float | None = None, *, resume_later: bool = True) -> None:
        """Refuse new runs, and return once the others have ended or, after some seconds, were stopped.

        Without `resume_later`, no server resumes those unasked.
        """
        if not (self._service and self._background):
            return
        self._background.cancel()
        runner = self._service.runner
        runner.closing = True
        if not resume_later:
            for attempt in runner.attempts():
                await claims.give_up(await attempt.conversation.sessions(), attempt.session_id)
        await runner.drain(self._drain_seconds if seconds is None else seconds)

    async def _work_unasked(self, service: Service, scheduled: list[Agent[Any]], scope: anyio.CancelScope) -> None:
        with scope:
            async with anyio.create_task_group() as tasks:
                if scheduled:
                    tasks.start_soon(_fire, Scheduler(scheduled, deps=self._schedule_deps))
                if self._max_resumes:
                    options: dict[str, Any] = {"any_tenant": self._has_tenants, "max_resumes": self._max_resumes}
                    for name, agent in service.agents.items():
                        tasks.start_soon(Recovery(agent, service.journals[name], service.runner, **options).run)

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
        except Exception as error:
            return await response_to(error)(scope, receive, send)
        if self._page is None or SCOPE_KEY in scope or path in _DOCS:
            return await self._api(scope, receive, send)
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


async def _can_schedule(agent: Agent[Any]) -> bool:
    """One that cannot is still served, and says why to whoever gives it a schedule."""
    try:
        await Schedules(agent).check()
    except ConfigError:
        return False
    return True


async def _fire(scheduler: Scheduler) -> None:
    try:
        await scheduler.run()
    except Exception as error:
        log.error("Schedules no longer fire: %s", error, exc_info=error)
