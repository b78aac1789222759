"""A call's way to its server and back, through the server's questions.

A pause enters the tool again from the top. What the server was waiting for is kept in `run.state` under the call's id,
so the call goes on from there, and nothing is sent twice unless the tool is idempotent or a person agrees.
"""

from __future__ import annotations

from typing import Any

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import TypeAdapter

from seamline import Run, ToolError, ToolResult, ToolSpec
from seamline_mcp._catalogue import Entry, pages
from seamline_mcp._connection import Connection, Link
from seamline_mcp._failures import Unreachable
from seamline_mcp._forms import fill
from seamline_mcp._interruptions import OpenCall, sender
from seamline_mcp._pool import Pool
from seamline_mcp._results import to_listing, to_result

MAX_ROUNDS = 10
MAX_QUESTIONS = 20
UNKNOWN = "The outcome is unknown: it may have had effects."
_REQUEST: TypeAdapter[types.ElicitRequestParams] = TypeAdapter(types.ElicitRequestParams)


class Caller:
    """The function behind a declaration. It serves every tenant, each through their own connection."""

    def __init__(self, pool: Pool, server: str, spec: ToolSpec) -> None:
        self._pool = pool
        self._server = server
        self._spec = spec

    async def call(self, /, _seamline_run: Run, **arguments: Any) -> ToolResult:
        try:
            connection = await self._pool.connection(_seamline_run, self._server)
        except Unreachable as error:
            raise ToolError(f"The call was not sent. {error}") from error
        call = _Call(connection, self._spec, _seamline_run, arguments)
        try:
            result = await call.perform()
        except Exception:
            call.forget()
            raise
        call.forget()
        return result


class _Call:
    def __init__(self, connection: Connection, spec: ToolSpec, run: Run, arguments: dict[str, Any]) -> None:
        self.connection, self.spec, self.run, self.arguments = connection, spec, run, arguments
        self.who, self.key = f"MCP server '{connection.name}'", f"waiting {run.call_id}"
        self.answered = bool(run.answers(run.call_id or ""))
        self.waiting: dict[str, Any] = run.state.get(self.key, {})
        self.questions = 0

    def remember(self, **facts: Any) -> None:
        self.waiting = self.run.state[self.key] = self.waiting | facts

    def forget(self) -> None:
        if self.waiting:
            self.run.state.pop(self.key, None)

    async def perform(self) -> ToolResult:
        if "interrupted" in self.waiting:
            await self._agree_to_repeat()
        while True:
            responses = await self._responses()
            reply = await self._send(responses)
            if isinstance(reply, ToolResult):
                return reply
            self._await_input(reply)

    def _await_input(self, reply: types.InputRequiredResult) -> None:
        requests, rounds = reply.input_requests or {}, self.waiting.get("round", 0) + 1
        if rounds > MAX_ROUNDS or len(requests) > MAX_QUESTIONS:
            limits = f"{MAX_ROUNDS} rounds of {MAX_QUESTIONS} questions"
            raise ToolError(f"{self.who} keeps asking for input, past the limit of {limits}. {UNKNOWN}")
        forms = {}
        for key, request in requests.items():
            if not isinstance(request, types.ElicitRequest):
                raise ToolError(f"{self.who} needs {request.method}, which this client does not offer. {UNKNOWN}")
            forms[key] = _dump(request.params)
        self.remember(round=rounds, requests=forms, state=reply.request_state)

    async def _responses(self) -> dict[str, Any] | None:
        if not (rounds := self.waiting.get("round")):
            return None
        responses = {
            key: await fill(self.run, f"round {rounds} {key}", self.connection.name, _REQUEST.validate_python(request))
            for key, request in self.waiting["requests"].items()
        }
        self.answered = self.answered or bool(responses)
        if not responses:  # the server only wants to be asked again
            await anyio.sleep(0.05 * rounds)
        return responses or None

    async def _interruption(self, request: types.ElicitRequestParams) -> types.ElicitResult:
        self.questions += 1
        if self.questions > MAX_QUESTIONS:
            raise ToolError(f"{self.who} keeps asking for input, past the limit of {MAX_QUESTIONS}. {UNKNOWN}")
        key = f"question {self.questions}"
        request = _REQUEST.validate_python(self.connection.echoes.hide_in(_dump(request)))
        self.remember(interrupted=[key, _dump(request)])
        return await fill(self.run, key, self.connection.name, request)

    async def _agree_to_repeat(self) -> None:
        """The pause cancelled the request, so the answer can reach the server only in a new one."""
        key, request = self.waiting["interrupted"]
        cancelled = f"{self.who} asked a question, and the call was cancelled while the run waited for the answer."
        if (await fill(self.run, key, self.connection.name, _REQUEST.validate_python(request))).action != "accept":
            raise ToolError(f"{cancelled} No answer was given, so it was not sent again. {UNKNOWN}")
        repeats = self.waiting.get("repeats", 0)
        if self.spec.replay != "idempotent":
            text = f"{cancelled} Call '{self.spec.name}' again? What it did before asking may happen twice."
            if not await self.run.ask(f"repeat {repeats}", text, approval=True):
                raise ToolError(f"{cancelled} Sending it again was refused. {UNKNOWN}")
        self.remember(repeats=repeats + 1)

    async def _send(self, responses: dict[str, Any] | None) -> ToolResult | types.InputRequiredResult:
        link, entry = await self._checked()
        try:
            try:
                return await self._exchange(link, entry, responses)
            except SessionNotFoundError:  # refused at the door, so sending it again repeats nothing
                link.end("it lost the session.")
                link, entry = await self._checked()
                return await self._exchange(link, entry, responses)
        except _Unwinding as unwinding:
            raise unwinding.raised from None
        except ToolError:
            raise
        except Exception as error:
            return self._failed(link, error)

    async def _checked(self) -> tuple[Link, Entry]:
        """A person's answer takes time, so after one the server is asked for the definition again."""
        unsent = "The call was not continued" if self.waiting else "The call was not sent"
        try:
            link = await self.connection.link(recheck=self.answered)
        except Unreachable as error:
            raise ToolError(f"{unsent}. {error}") from error
        entry = link.entries.get(self.spec.name)
        if entry is None or entry.spec.version != self.spec.version:
            self.run.record("tool_changed", {"tool": self.spec.name})
            raise ToolError(
                f"{unsent}: {self.who} has {'changed' if entry else 'withdrawn'} '{self.spec.name}' since it was "
                "declared. The user can load its current tools in a new session, or with mcp.refresh = true."
            )
        return link, entry

    async def _exchange(
        self, link: Link, entry: Entry, responses: dict[str, Any] | None
    ) -> ToolResult | types.InputRequiredResult:
        seconds = self.connection.server.timeout
        call = OpenCall((self.run.tenant, self.run.session_id, self.run.id), self._interruption, seconds)
        link.switchboard.calls.append(call)
        self.connection.clocks.add(call.clock)
        token = sender.set(call)
        try:
            with call.clock.scope:
                reply = await self._request(link, entry, responses)
        except Exception:
            if not call.unwinding:
                raise
        finally:
            sender.reset(token)
            self.connection.clocks.discard(call.clock)
            link.switchboard.calls.remove(call)
            if call.asking:
                await call.stop_asking()
        if call.unwinding:
            raise _Unwinding(call.unwinding)
        if call.clock.scope.cancelled_caught:
            raise ToolError(f"{self.who} did not answer within {seconds:g} s, and the call was cancelled. {UNKNOWN}")
        return reply if isinstance(reply, ToolResult | types.InputRequiredResult) else to_result(reply)

    async def _request(self, link: Link, entry: Entry, responses: dict[str, Any] | None) -> Any:
        session, name, arguments = link.session, self.connection.name, self.arguments
        more: dict[str, Any] = {"allow_input_required": True}
        if session.discover_result:
            more |= {"input_responses": responses, "request_state": self.waiting.get("state")}
        match entry.kind:
            case "tool":
                return await session.call_tool(entry.original, arguments, progress_callback=self._progress, **more)
            case "read_resource":
                return await session.read_resource(arguments["uri"], **more)
            case "get_prompt":
                values = {key: str(value) for key, value in (arguments.get("arguments") or {}).items()}
                return await session.get_prompt(arguments["name"], values, **more)
            case "list_prompts":
                return to_listing(await pages(name, session.list_prompts, "prompts"))
        resources = await pages(name, session.list_resources, "resources")
        return to_listing(resources + await pages(name, session.list_resource_templates, "resource_templates"))

    async def _progress(self, progress: float, total: float | None, message: str | None) -> None:
        count = f"{progress:g} of {total:g}" if total else f"{progress:g}"
        text = self.connection.echoes.hide(message or count)
        self.run.progress(text[:1000], min(1.0, max(0.0, progress / total)) if total else None)

    def _failed(self, link: Link, error: Exception) -> types.InputRequiredResult:
        """Raise what the model is told, unless the server merely wants a page visited first."""
        if visits := _visits(error):
            return types.InputRequiredResult(input_requests={str(i): v for i, v in enumerate(visits)})
        link.doubts += 1  # the next call checks the connection first
        cause = self.connection.tell(link.problem or self.connection.explain(link, error))
        if isinstance(error, ConnectionClosedError):
            raise ToolError(f"{self.who} was lost during the call. {UNKNOWN} The cause: {cause}") from error
        refused = isinstance(error, MCPError) and error.code != types.PARSE_ERROR and link.status < 500
        raise ToolError(f"{self.who} failed: {cause}" + ("" if refused else f" {UNKNOWN}")) from error


class _Unwinding(Exception):
    """Carries what was raised while asking past the handling of the server's failures."""

    def __init__(self, raised: BaseException) -> None:
        self.raised = raised


def _visits(error: Exception) -> list[types.ElicitRequest]:
    """Revision 2025-11-25 refuses a call, unperformed, with the pages that the user must visit before it."""
    if not (isinstance(error, MCPError) and error.code == types.URL_ELICITATION_REQUIRED):
        return []
    try:
        listed = error.data["elicitations"]
        return [types.ElicitRequest(params=types.ElicitRequestURLParams.model_validate(item)) for item in listed]
    except (LookupError, TypeError, ValueError):
        return []


def _dump(request: types.ElicitRequestParams) -> dict[str, Any]:
    return request.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta"})
