"""The plugin: its options and hooks."""

from __future__ import annotations

import re
from contextvars import ContextVar
from typing import TYPE_CHECKING, Annotated, Any, cast

import anyio
from pydantic import Field, SecretStr, field_validator
from pydantic.json_schema import SkipJsonSchema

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
from seamline_otel._addresses import address, url_problem

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from seamline_otel._spans import RunTrace
    from seamline_otel._telemetry import Telemetry
else:  # so that importing the plugin does not import OpenTelemetry
    MeterProvider = TracerProvider = Any

# The run that some instance traces already. Ancestors' hooks come first, so the outermost that has a provider wins.
_TRACED: ContextVar[object] = ContextVar("seamline_otel.traced", default=None)


class Otel(Plugin):
    """Export OpenTelemetry spans and metrics for runs, model calls, tools and children."""

    endpoint: str | None = None
    headers: dict[str, SecretStr] = {}
    service_name: str | None = None
    content: bool = False
    max_content_chars: int = Field(default=32_000, ge=100)
    flush_timeout: float = Field(default=3, gt=0, le=300)
    set_global: bool = False
    tracer_provider: Annotated[TracerProvider | None, SkipJsonSchema()] = Field(default=None, exclude=True)
    meter_provider: Annotated[MeterProvider | None, SkipJsonSchema()] = Field(default=None, exclude=True)

    @field_validator("endpoint")
    @classmethod
    def _base_url(cls, endpoint: str | None) -> str | None:
        if endpoint and (problem := url_problem(endpoint)):
            raise ValueError(f"it {problem}")
        if endpoint and re.search(r"[?#]|/v1/(traces|metrics)/?$", endpoint):
            raise ValueError("give the collector's base URL, with no query: /v1/traces and /v1/metrics are appended")
        return endpoint or None

    @field_validator("headers")
    @classmethod
    def _sendable(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        """The HTTP client would refuse these later, and quote the value in the log."""
        for name, value in headers.items():
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
                raise ValueError("a header's name may hold only letters, digits, '-', '_' and '.'")
            if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", value.get_secret_value()):
                raise ValueError(
                    f"the value of '{name}' must be printable ASCII, with no space or line break at its ends"
                )
        return headers

    @field_validator("tracer_provider", "meter_provider")
    @classmethod
    def _provider(cls, provider: Any, info: Any) -> Any:
        kind = info.field_name.partition("_")[0]
        if provider is not None and not hasattr(provider, f"get_{kind}"):
            raise ValueError(f"pass an OpenTelemetry {kind.title()}Provider from Python, or set 'endpoint' instead")
        return provider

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
