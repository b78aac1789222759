"""From a client's call to a run, and from the run's end to a result."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any
from uuid import uuid4

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from seamline import (
    Agent,
    Answer,
    ConfigError,
    PolicyChanged,
    Question,
    RunResult,
    SessionBusy,
    SessionPaused,
    Stream,
    ToolError,
    events,
)
from seamline.cli import printable, question_text
from seamline_mcp._serving import _questions as questions
from seamline_mcp._serving._offers import AgentTools, Prompt, WholeAgent, new_session

MAX_WAITING = 10_000
MAX_RUNNING = 64
ANSWER_SECONDS = 24 * 3600
Context = ServerRequestContext[Any, Any]
Approver = Callable[[Question], Awaitable[Answer | None]]


class Service:
    def __init__(
        self, agent: Agent[Any], offer: WholeAgent | AgentTools, tenant: str, flags: str | None, client_answers: bool
    ) -> None:
        self.agent, self._offer, self._tenant = agent, offer, tenant
        self._flags, self._client_answers = flags, client_answers
        self._waiting: dict[str, tuple[str, str]] = {}
        """The run and session of each call that was told to come again, by the digest of that call."""
        self._running = 0
        self.closing = False
        """Set when the server ends, or its client has left. Open calls then stop, and can be resumed."""

    def server(self) -> Server[Any]:
        server = Server(
            self.agent.name, version=version("seamline-mcp"), on_list_tools=self._list, on_call_tool=self._call
        )
        security = RequestStateSecurity.ephemeral(ttl=ANSWER_SECONDS)
        server.middleware.append(RequestStateBoundary(security, default_audience=self.agent.name))
        return server

    async def _list(self, context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(self._offer.tools.values()))

    async def _call(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if params.name not in self._offer.tools:
            known = ", ".join(self._offer.tools)
            raise MCPError(types.INVALID_PARAMS, f"There is no tool '{params.name[:200]}'. There are: {known}.")
        self._running += 1
        try:
            if self._running > MAX_RUNNING:
                raise ToolError(f"{MAX_RUNNING} calls are running already. Call again when one has finished.")
            return await self._outcome(context, params)
        except ToolError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        finally:
            self._running -= 1

    async def _outcome(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        call = [params.name, params.arguments or {}]
        prompt, session = self._offer.input(params.name, params.arguments or {})
        continues = session is not None
        key = hashlib.sha256(json.dumps(call, sort_keys=True).encode()).hexdigest()
        if params.request_state:  # sealed by the boundary, and bound to this very call
            run_id, session = json.loads(params.request_state)
        else:
            run_id, session = self._waiting.get(key) or (uuid4().hex[:16], session or new_session())
        assert session
        known = bool(params.request_state) or key in self._waiting
        approver = self._approver(context, params)
        options: dict[str, Any] = {"tenant": self._tenant, "approver": approver, "by": questions.CLIENT}
        result = await self._follow(
            context,
            self.agent.resume_stream(run_id, **options)
            if known
            else self.agent.stream(prompt, run_id=run_id, session_id=session, **options),
        )
        if isinstance(result.exception, SessionPaused):
            result = await self._take_up(context, result.exception, prompt, {**options, "session_id": session})
            run_id = result.run_id
        if isinstance(result.exception, SessionBusy):
            raise ToolError("This call or its session is still running. Repeat the call in a moment.")
        if result.status == "paused":
            replies = params.input_responses or {}
            dismissed = any(getattr(replies.get(q.id), "action", "") == "cancel" for q in result.questions)
            in_band = approver and context.protocol_version in MODERN_PROTOCOL_VERSIONS and not dismissed
            if continues or not in_band:  # a conversation must go on even if the client loses the request's state
                self._waiting[key] = run_id, session
                if len(self._waiting) > MAX_WAITING:
                    del self._waiting[next(iter(self._waiting))]
            if in_band:
                return types.InputRequiredResult(
                    input_requests={q.id: types.ElicitRequest(params=questions.form(q)) for q in result.questions},
                    request_state=json.dumps([run_id, session]),
                )
            raise ToolError(questions.how_to_answer(result, self._flags))
        if self._waiting.get(key) == (run_id, session):
            del self._waiting[key]
        if result.status != "completed":
            why = result.error or result.stop_reason
            raise ToolError(f"Run {run_id} ended as {result.status}" + (f": {why}" if why else "."))
        return await self._offer.output(result, self._tenant)

    async def _take_up(
        self, context: Context, paused: SessionPaused, prompt: Prompt, options: dict[str, Any]
    ) -> RunResult[Any]:
        """Go on with the session's waiting run if this is its call again, as after a restart of the server."""
        result = await self._follow(context, self.agent.stream(prompt, run_id=paused.run_id, **options))
        if isinstance(
            result.exception, PolicyChanged
        ):  # the server came back as another agent, so the call starts over
            return await self._follow(context, self.agent.stream(prompt, on_paused="deny", **options))
        if isinstance(result.exception, ConfigError):  # the waiting run has another input
            waiting = [printable(question_text(question)) for question in paused.questions]
            advice = "Repeat the call that asked, or leave session_id out to begin another conversation."
            raise ToolError("\n".join(["That session is waiting for an answer.", *waiting, advice]))
        return result

    def _approver(self, context: Context, params: types.CallToolRequestParams) -> Approver | None:
        """Newer clients bring their answers when they call again. Older ones are asked while the call waits."""
        forms = types.ClientCapabilities(
            elicitation=types.ElicitationCapability(form=types.FormElicitationCapability())
        )
        if not (self._client_answers and context.session.check_client_capability(forms)):
            return None

        async def brought(question: Question) -> Answer | None:
            return questions.answer(question, (params.input_responses or {}).get(question.id))

        async def asked(question: Question) -> Answer | None:
            form = questions.form(question)
            try:
                reply = await context.session.elicit_form(form.message, form.requested_schema, context.request_id)
            except (MCPError, ValidationError, anyio.BrokenResourceError, anyio.ClosedResourceError):
                return None
            return questions.answer(question, reply)

        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return brought
        return asked if context.session.can_send_request else None

    async def _follow(self, context: Context, stream: Stream[Any]) -> RunResult[Any]:
        """Report progress until the run ends. A call that the client cancels cancels its run."""
        count = 0
        async with stream:
            try:
                async for event in stream:
                    if isinstance(event, events.ToolStarted | events.ToolProgress):
                        count += 1
                        text = event.text if isinstance(event, events.ToolProgress) else f"Calling {event.name}"
                        await context.session.report_progress(count, message=text)
                return await stream.wait()
            except anyio.get_cancelled_exc_class():
                if not self.closing:
                    stream.cancel()
                raise
