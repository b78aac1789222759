"""The routes as one FastAPI app, with its OpenAPI document."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from seamline import Agent, ConfigError, SeamlineError
from seamline_web._docs import STYLE, docs_html
from seamline_web._refusals import Refusal, response_to
from seamline_web._routes import agents, markdown, overview, protocols, runs, sessions, users, visits
from seamline_web._served import addresses
from seamline_web._shapes import Error

_OWN = [module.router for module in (runs, overview, protocols, sessions, users, visits, agents, markdown)]
_HANDLED = (HTTPException, RequestValidationError, SeamlineError, Exception)
_REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "The request is refused: 400, 401, 403, 404, 409, 413, 422 or 429."},
    "503": {"model": Error, "description": "A store cannot be reached, or the server is shutting down."},
}


class Api(FastAPI):
    def __init__(self, added: Sequence[APIRouter], *, docs: bool, bearer: bool) -> None:
        super().__init__(
            title="Seamline",
            description="Talk to agents, answer their questions, manage their sessions, and use their plugins.",
            version=version("seamline-web"),
            openapi_url="/openapi.json" if docs else None,
            docs_url=None,  # FastAPI's own pages load their scripts from a CDN
            redoc_url=None,
            redirect_slashes=False,
            generate_unique_id_function=lambda route: route.name,
            exception_handlers=dict.fromkeys(_HANDLED, _refuse),
        )
        self._bearer = bearer
        for router in [*_OWN, *added]:
            self.include_router(router, prefix="/api", responses=_REFUSALS)
        if docs:
            self.add_route("/docs", lambda _: Response(docs_html(self.openapi()), media_type="text/html"))
            self.add_route("/docs.css", lambda _: Response(STYLE, media_type="text/css"))

    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        if self._bearer:
            document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            document["security"] = [{"token": []}]
        return document


def routers_of(host: Agent[Any]) -> dict[type, APIRouter]:
    """What an agent's plugins add to the API, by the plugin's class."""
    owners = {address: "the server" for router in _OWN for address in addresses(router)}
    routers: dict[type, APIRouter] = {}
    for hook in host.wiring.hooks("web_routes"):
        router = hook.function()
        if router is None:
            continue
        if not isinstance(router, APIRouter):
            raise ConfigError(f"web_routes of '{hook.plugin}' must be a plain function that gives a fastapi.APIRouter.")
        for address in addresses(router):
            owner = owners.setdefault(address, f"'{hook.plugin}'")
            if owner != f"'{hook.plugin}'":
                raise ConfigError(f"Both {owner} and '{hook.plugin}' have the route {address}. Give it another path.")
        routers[type(host.plugins[hook.plugin])] = router
    return routers


async def _refuse(request: Request, error: Exception) -> Response:
    # The router's own refusals have no detail but the status's name.
    if isinstance(error, HTTPException) and error.detail in ("Not Found", "Method Not Allowed"):
        error = Refusal(error.status_code, _no_route(request, error), error.headers)
    elif isinstance(error, HTTPException) and isinstance(error.__cause__, RecursionError | ValueError):
        error = Refusal(400, "The body cannot be read as JSON. Send UTF-8, without deep nesting or huge numbers.")
    return response_to(error)


def _no_route(request: Request, error: HTTPException) -> str:
    path, allowed = request.scope["path"], (error.headers or {}).get("Allow")
    if allowed:
        return f"{path!r:.200} does not take {request.method}. It takes {allowed}."
    return (
        f"There is no route {request.method} {path!r:.200}. "
        f"Unless the app has docs=False, {request.scope.get('root_path', '')}/docs lists them. "
        "A plugin's routes are there only for an agent that has the plugin."
    )
