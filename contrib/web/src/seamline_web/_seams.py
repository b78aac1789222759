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
        """Give a FastAPI router, which is served under /api for this agent alone.

        It is a plain function, not async, and runs once, when the app is made. The server has checked the caller
        before a route runs. A parameter of the type `seamline_web.Context` gives the agent and the caller, and keeping
        to that caller's tenant and, unless they are staff, to that user is the route's job. A method and path that are
        taken stop the server from starting.
        """

    @hookspec("collect")
    def web_session(self, agent: Agent[Any], sessions: Sessions, session_id: str) -> Mapping[str, Any] | None:
        """Give more fields, as JSON, for the answer to GET /api/sessions/ID. `sessions` are the caller's.

        The server's own fields win, and then the earlier plugin's. An exception is logged, and the fields are left out.
        """

    @hookspec("notify")
    def web_scheduler(self, agent: Agent[Any], deps: Callable[[Any], Any] | None) -> None:
        """Start the agent's runs by the clock, for as long as the server runs.

        It is async, has a task of its own, and is cancelled when the server drains. It is not called under
        --no-schedules. `deps` gives a run's deps from its schedule, which must have a `tenant` and a `user`. An
        exception is logged.
        """


class Web(Plugin):
    """Declare the seams of the web server, which calls them without this being enabled."""

    seams: ClassVar[type | None] = WebSeams
