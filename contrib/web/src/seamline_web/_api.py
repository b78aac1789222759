"""The routes as one FastAPI app, with its OpenAPI document."""

from __future__ import annotations

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from seamline import SeamlineError
from seamline_web._docs import STYLE, docs_html
from seamline_web._refusals import Refusal, response_to
from seamline_web._routes import agents, memory, runs, schedules, sessions
from seamline_web._shapes import Error

_HANDLED = (HTTPException, RequestValidationError, SeamlineError, Exception)
_REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "The request is refused: 400, 401, 403, 404, 409, 413, 422 or 429."},
    "503": {"model": Error, "description": "A store cannot be reached, or the server is shutting down."},
}


class Api(FastAPI):
    def __init__(self, *, docs: bool, bearer: bool) -> None:
        super().__init__(
            title="Seamline",
            description="Talk to agents, answer their questions, and manage their sessions, notes and schedules.",
            version=version("seamline-web"),
            openapi_url="/openapi.json" if docs else None,
            docs_url=None,  # FastAPI's own pages load their scripts from a CDN
            redoc_url=None,
            redirect_slashes=False,
            generate_unique_id_function=lambda route: route.name,
            exception_handlers=dict.fromkeys(_HANDLED, _refuse),
        )
        self._bearer = bearer
        for module in (runs, sessions, memory, schedules, agents):
            self.include_router(module.router, prefix="/api", responses=_REFUSALS)
        if docs:
            self.add_route("/docs", lambda _: Response(docs_html(self.openapi()), media_type="text/html"))
            self.add_route("/docs.css", lambda _: Response(STYLE, media_type="text/css"))

    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        if self._bearer:
            document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            document["security"] = [{"token": []}]
        return document


async def _refuse(request: Request, error: Exception) -> Response:
    if type(error) is HTTPException and error.status_code in (404, 405):
        message = f"There is no route {request.method} {request.scope['path']!r:.200}. /docs lists them."
        error = Refusal(error.status_code, message, error.headers)
    elif isinstance(error, HTTPException) and isinstance(error.__cause__, RecursionError | ValueError):
        error = Refusal(400, "The body cannot be read as JSON. Send UTF-8, without deep nesting or huge numbers.")
    return response_to(error)
