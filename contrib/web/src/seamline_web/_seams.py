"""The seams through which a plugin adds to the server."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from seamline import Agent, Plugin, hookspec
from seamline_sessions import Sessions

if TYPE_CHECKING:
    from fastapi import APIRouter


class WebSeams(Protocol):
    """Mark each hook `optional`. They run outside any run."""

    @hookspec("collect")
    def web_routes(self) -> APIRouter | None:
        """Return a FastAPI router, to be served under /api for this agent alone.

        Runs once, when the app is created, and must not be async. If a method and path are already taken, the server
        does not start.

        The server authenticates the caller before a route runs. A parameter of type `seamline_web.Context` gives your
        route the agent and the caller. The route must itself limit access to that caller's tenant and, unless they are
        staff, to that user.
        """

    @hookspec("collect")
    def web_session(self, agent: Agent[Any], sessions: Sessions, session_id: str) -> Mapping[str, Any] | None:
        """Return extra JSON fields for the response to GET /api/sessions/ID.

        `sessions` is limited to what the caller may see. If names collide, the server's own fields win, and then the
        earlier plugin's. If the hook raises, that is logged, and its fields are left out.

        After a handoff, the holder's plugins are called too, with that agent and the id of its own session. Their
        fields replace the first agent's of the same name.
        """

    @hookspec("notify")
    def web_scheduler(self, agent: Agent[Any], deps: Callable[[Any], Any] | None) -> None:
        """Start the agent's runs on a schedule, for as long as the server is up.

        The hook is async and has its own task, which is cancelled when the server shuts down. It is not called under
        --no-schedules. `deps` builds a run's dependencies from its schedule, which must have a `tenant` and a `user`.
        An exception is logged.
        """


class Web(Plugin):
    """Declare the seams of the web server, which calls them without this being enabled."""

    seams: ClassVar[type | None] = WebSeams
