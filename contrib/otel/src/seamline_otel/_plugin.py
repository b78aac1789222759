"""The plugin: its options and hooks."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, cast

import anyio

from seamline import (
    Agent,
    CallNext,
    ConfigError,
    Plugin,
    Request,
    Response,
    Run,
    RunResult,
    ToolCall,
    ToolResult,
    hookimpl,
)
from seamline.events import Event, Finished
from seamline_otel._addresses import address
from seamline_otel._options import Options

if TYPE_CHECKING:
    from seamline_otel._spans import RunTrace
    from seamline_otel._telemetry import Telemetry

# The run that some instance traces already. Ancestors' hooks come first, so the outermost that has a provider wins.
_TRACED: ContextVar[object] = ContextVar("seamline_otel.traced", default=None)


class Otel(Plugin, Options):
    """Export OpenTelemetry spans and metrics for runs, model calls, tools and children."""

    def diagnose(self, agent: Agent[Any]) -> None:
        """Raises ConfigError if nothing would be exported."""
        from seamline_otel._telemetry import application_providers

        tracers, meters = application_providers(self)
        if not (tracers or meters or address(self.endpoint, "traces") or address(self.endpoint, "metrics")):
            raise ConfigError("otel has nowhere to send to. Set its option 'endpoint', or OTEL_EXPORTER_OTLP_ENDPOINT.")

    @hookimpl
    async def lifespan(self, agent: Agent[Any], call_next: CallNext) -> None:
        from seamline_otel._telemetry import Telemetry

        telemetry = await anyio.to_thread.run_sync(Telemetry, self, agent.name)
        try:
            await call_next(telemetry if telemetry.active else None)
        finally:
            for trace in telemetry.runs.values():
                trace.end(None)
            if telemetry.pipelines:
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(telemetry.close, limiter=anyio.CapacityLimiter(1))

    @hookimpl(inherit=True, tryfirst=True)
    async def wrap_run(self, run: Run, call_next: CallNext) -> RunResult[Any]:
        telemetry: Telemetry | None = run.resource
        if telemetry is None or _TRACED.get() == _identity(run):
            return cast("RunResult[Any]", await call_next())
        from seamline_otel._spans import RunTrace

        trace = telemetry.runs[_identity(run), run.owner.id] = RunTrace(self, telemetry, run)
        token = _TRACED.set(_identity(run))
        try:
            return await trace.attempt(call_next)
        finally:
            _TRACED.reset(token)

    @hookimpl(inherit="innermost", trylast=True)  # inside retry and routing, so that each attempt has a span
    async def wrap_model_call(self, run: Run, request: Request, call_next: CallNext) -> Response:
        trace = _trace(run)
        return cast(Response, await (trace.model_call(request, call_next) if trace else call_next()))

    @hookimpl(inherit=True)
    async def wrap_tool_call(self, run: Run, call: ToolCall, call_next: CallNext) -> ToolResult:
        trace = _trace(run)
        return cast(ToolResult, await (trace.tool_call(call, call_next) if trace else call_next()))

    @hookimpl(inherit=True, tryfirst=True)
    def on_event(self, run: Run, event: Event) -> None:
        if trace := _trace(run):
            if isinstance(event, Finished):
                del run.resource.runs[_identity(run), run.owner.id]
                trace.end(event.result)
            else:
                trace.observe(event)


def _identity(run: Run) -> object:
    return id(run.agent), run.tenant, run.session_id, run.id


def _trace(run: Run) -> RunTrace | None:
    """None in a replay, with nowhere to send to, and where another instance traces the run."""
    telemetry: Telemetry | None = run.resource
    return telemetry.runs.get((_identity(run), run.owner.id)) if telemetry else None
