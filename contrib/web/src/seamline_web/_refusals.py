"""From an exception to a status and a body that names the cause."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from seamline import ConfigError, PolicyChanged, SeamlineError, SessionBusy, SessionPaused, WrongUser
from seamline_sessions import Ambiguous, NotFound

log = logging.getLogger("seamline.web")
CODES = {
    400: "invalid",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    409: "conflict",
    413: "too_large",
    422: "invalid",
    429: "too_many",
    500: "internal",
    503: "unavailable",
}


class Refusal(HTTPException):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None, **more: str | None) -> None:
        super().__init__(status, message, headers)
        self.more = more


def refusal_of(error: BaseException) -> HTTPException:
    match error:
        case HTTPException():
            return error
        case RequestValidationError():
            return Refusal(422, " ".join(map(_problem, error.errors()[:5])))
        case SessionBusy():
            return Refusal(409, f"{error} To reach a run that is in progress, steer or cancel it.", code="busy")
        case SessionPaused():
            remedy = 'Answer it, or send the message with "on_paused": "queue" or "deny".'
            return Refusal(409, f"Run {error.run_id} is paused. {remedy}", code="paused", run_id=error.run_id)
        case PolicyChanged():
            listed = "".join(f"\n  - {difference}" for difference in error.differences)
            remedy = 'Restore it, or accept the change with "allow_changed": true.'
            return Refusal(409, f"The agent has changed since this run began:{listed}\n{remedy}", code="policy_changed")
        case NotFound() | WrongUser():
            return Refusal(404, str(error))
        case Ambiguous():
            return Refusal(409, f"Give a whole question_id, one of: {', '.join(error.candidates)}.")
        case ConfigError():
            return Refusal(400, str(error))
        case SeamlineError():
            return Refusal(503, str(error))
    log.error("A request failed: %r", error, exc_info=error)
    return Refusal(500, f"The server failed with {type(error).__name__}. Its log says more.")


def response_to(error: BaseException) -> Response:
    refusal = refusal_of(error)
    body = {"error": str(refusal.detail), "code": CODES.get(refusal.status_code, "invalid")}
    body |= getattr(refusal, "more", {})
    return Response(json.dumps(body), refusal.status_code, refusal.headers, "application/json")


def _problem(problem: Mapping[str, Any]) -> str:
    """The input is left out: it may be large, or a secret."""
    if problem["type"] == "json_invalid":
        cause = problem["ctx"]["error"].removesuffix(" at")
        return f"The body is not valid JSON: {cause} at character {problem['loc'][-1]}."
    if tuple(problem["loc"]) == ("body",):
        return "The body must be a JSON object, sent with Content-Type: application/json."
    return f"{'.'.join(str(step)[:80] for step in problem['loc'][1:])}: {problem['msg']}."
