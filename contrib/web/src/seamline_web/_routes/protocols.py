"""The routes for front ends that speak AG-UI or the AI SDK's protocol."""

from dataclasses import replace
from functools import cache
from typing import Any

from fastapi import APIRouter, Response

from seamline_web._context import Context, Id, RequestContext
from seamline_web._following import Chunks, EventStream, check_room
from seamline_web._protocols.ag_ui_request import AgUiRequest
from seamline_web._protocols.ai_sdk_encoder import AiSdkEncoder, ui_messages
from seamline_web._protocols.ai_sdk_request import AiSdkRequest
from seamline_web._protocols.encoder import Encoder
from seamline_web._protocols.request import ClientRequest
from seamline_web._protocols.serving import from_journal, last_run, serve
from seamline_web._refusals import log

router = APIRouter(tags=["front ends"])
_STREAMS: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"description": "Server-sent events.", "content": {"text/event-stream": {}}}},
}


@router.post("/ag-ui", **_STREAMS)
async def ag_ui(context: Context, body: AgUiRequest) -> Response:
    """AG-UI. The thread is the session. A request with nothing new gets the thread as it stands."""
    declared = body.declared
    declared.used.update(f"tools.{tool.name}" for tool in context.agent.tools if tool.spec.external)
    if declared.unused and not context.agent.wiring.with_role("ag_ui"):
        _warn_once(context.agent.name)
    return await _serve(replace(context, declared=declared), body)


@cache
def _warn_once(agent: str) -> None:
    message = "An AG-UI client declares tools, context or state, which agent '%s' does not take. Add [plugins.ag_ui]."
    log.warning(message, agent)


@router.post("/ai-sdk", **_STREAMS)
async def ai_sdk(context: Context, body: AiSdkRequest) -> Response:
    """The AI SDK's UI message stream, for `useChat`. The chat is the session."""
    return await _serve(context, body)


@router.get("/ai-sdk/{session_id}/stream", **_STREAMS)
async def rejoin_ai_sdk(context: Context, session_id: Id) -> Response:
    """For `resumeStream`: the chat's last run from its beginning, or 204 if it has had none."""
    check_room(context.service)
    run = await last_run(context, session_id)
    if run is None:
        return Response(status_code=204)
    encoder = AiSdkEncoder(may_approve=context.may_approve)
    return _response(context, from_journal(context, run, encoder), encoder)


@router.get("/ai-sdk/{session_id}/messages")
async def list_ai_sdk_messages(context: Context, session_id: Id) -> list[dict[str, Any]]:
    """The chat as `useChat` takes it in `messages`."""
    await context.session(session_id)
    run = await last_run(context, session_id)
    return ui_messages(await context.sessions.messages(session_id), run.run_id if run else "")


async def _serve(context: RequestContext, request: ClientRequest) -> Response:
    check_room(context.service)
    encoder = request.encoder(may_approve=context.may_approve)
    return _response(context, await serve(context, request, encoder), encoder)


def _response(context: RequestContext, body: Chunks, encoder: Encoder) -> Response:
    response = EventStream(body, context.service)
    response.headers.update(encoder.headers)
    return response
