"""The spans and measurements of one attempt at a run.

A span starts in a wrapper, so that it is current for the work inside. A run's or tool's span ends at its event, since
only that has the final outcome, after every guardrail and redaction. Its end time is still the wrapper's.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from time import time_ns
from typing import Any, cast

import anyio
from opentelemetry import context, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from seamline import (
    CallNext,
    Message,
    ModelError,
    Paused,
    Request,
    Response,
    Run,
    RunResult,
    Stopped,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from seamline.events import Event, QuestionAnswered, QuestionAsked, Reply, ToolFinished, UsageCounted
from seamline_otel._content import Content
from seamline_otel._options import Options
from seamline_otel._routed import CURRENT
from seamline_otel._telemetry import Telemetry

_W3C = TraceContextTextMapPropagator()
_TOOL_OUTCOMES = {
    "ok": "completed",
    "error": "failed",
    "timeout": "failed",
    "denied": "denied",
    "invalid": "not_run",
    "not_run": "not_run",
    "interrupted": "interrupted",
}
# The conventions' names for services, where they differ from the model's prefix.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "vertex-anthropic": "gcp.vertex_ai",
    "xai": "x_ai",
}


@dataclass
class _Timed:
    """A span, with what its measurement needs even if the span is not sampled."""

    span: Span
    labels: dict[str, Any]
    began: int
    ended: int = 0

    @contextmanager
    def current(self) -> Iterator[None]:
        token = context.attach(trace.set_span_in_context(self.span))
        try:
            yield
        finally:
            self.ended = time_ns()
            context.detach(token)

    def label(self, name: str, value: str) -> None:
        self.labels[name] = value
        self.span.set_attribute(name, value)

    def fail(self, kind: str, description: str | None = None) -> None:
        self.label("error.type", kind)
        self.span.set_status(StatusCode.ERROR, description)

    def seconds(self) -> float:
        return max(0, (self.ended or time_ns()) - self.began) / 1e9

    def end(self) -> float:
        """Gives its length in seconds."""
        self.ended = self.ended or time_ns()
        self.span.end(self.ended)
        return self.seconds()


class RunTrace:
    def __init__(self, options: Options, telemetry: Telemetry, run: Run) -> None:
        self._telemetry, self._run = telemetry, run
        self._content = Content(run, options.max_content_chars) if options.content else None
        self._ids = {"gen_ai.conversation.id": run.session_id, "seamline.run.id": run.id}
        self._tools: dict[str, _Timed] = {}
        self._held: list[tuple[_Timed, Response]] = []  # model calls whose reply awaits the output guardrails
        self._checks_output = _filling(run, "output_guardrail")
        self._guardrails = self._checks_output | _filling(run, "input_guardrail")
        stored = _W3C.extract(run.state.get("span", {}), context.get_current()) if "span" in run.state else None
        parent = None
        if not trace.get_current_span().get_span_context().is_valid:
            inherited = {key: os.environ[key.upper()] for key in _W3C.fields if key.upper() in os.environ}
            parent = stored or _W3C.extract(inherited, context.get_current())
        links = (
            [Link(trace.get_current_span(stored).get_span_context(), {"seamline.link": "resumes"})] if stored else []
        )
        self._whole = self._start(
            "invoke_agent",
            run.agent.name,
            {"gen_ai.agent.name": run.agent.name, **_model(run.agent.model)},
            {"seamline.tenant": run.tenant or None, "seamline.run.parent_id": run.parent and run.parent.id},
            context=parent,
            links=links,
        )
        if run.is_act:  # a label, so that commands can be kept out of a chart of the agent's runs
            self._whole.label("seamline.run.kind", "act")
        self._inside = trace.set_span_in_context(self._whole.span)
        carrier: dict[str, str] = {}
        _W3C.inject(carrier, self._inside)
        if carrier:
            run.state["span"] = carrier

    def _start(self, operation: str, name: str, labels: dict[str, Any], more: dict[str, Any], **how: Any) -> _Timed:
        labels, began = {"gen_ai.operation.name": operation, **labels}, time_ns()
        attributes = _present({**labels, **self._ids, **more})
        span = self._telemetry.tracer.start_span(f"{operation} {name}", attributes=attributes, start_time=began, **how)
        return _Timed(span, labels, began)

    def _text(self, text: str | None) -> str | None:
        """Errors and reasons quote prompts and arguments, so they are content too."""
        return self._content.text(text) if self._content and text else None

    def _raised(self, timed: _Timed, error: BaseException) -> None:
        """A pause, a stop or a cancel is no error."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cancelled = anyio.get_cancelled_exc_class()
        signals: dict[type, str] = {Paused: "paused", Stopped: "stopped", cancelled: "cancelled"}
        outcome = next((name for kind, name in signals.items() if isinstance(error, kind)), "failed")
        timed.label("seamline.outcome", outcome)
        if outcome == "failed":
            timed.fail(_kind(error), self._text(str(error)))

    # The run

    async def attempt(self, call_next: CallNext) -> RunResult[Any]:
        token = CURRENT.set(self._telemetry.tracer_provider)
        try:
            with self._whole.current():
                return cast("RunResult[Any]", await call_next())
        finally:
            CURRENT.reset(token)

    def observe(self, event: Event) -> None:
        match event:
            case Reply():
                self._release(event.message)
            case ToolFinished():
                self._tool_finished(event.result)
            case UsageCounted(usage=usage):
                labels = {"gen_ai.agent.name": self._run.agent.name, **_model(event.model)}
                if usage.cost_usd:
                    self._telemetry.cost.add(usage.cost_usd, labels)
                elif usage.is_unpriced:
                    self._telemetry.unpriced.add(1, labels)
            case QuestionAsked() | QuestionAnswered():
                question = event.question
                about = {
                    "seamline.question.id": question.id,
                    "gen_ai.tool.name": question.tool,
                    "seamline.question.reason": self._text(question.reason),
                    "seamline.question.approved": bool(event.answer) if isinstance(event, QuestionAnswered) else None,
                }
                self._whole.span.add_event(f"seamline.{event.type}", _present(about))

    def end(self, result: RunResult[Any] | None) -> None:
        """There is no result if the run's last event never came."""
        for unfinished in self._tools.values():
            self._telemetry.tool_time.record(unfinished.end(), unfinished.labels)
        for refused, _ in self._held:
            refused.end()
        whole = self._whole
        if result:
            whole.label("seamline.outcome", result.status)
            # Not under gen_ai.usage, where a backend would add them to the model calls' own.
            totals = {
                "seamline.run.input_tokens": result.usage.input_tokens,
                "seamline.run.output_tokens": result.usage.output_tokens,
                "seamline.run.cost_usd": result.usage.cost_usd,
                "seamline.run.stop_kind": result.stop_kind,
                "seamline.run.stop_reason": self._text(result.stop_reason),
            }
            whole.span.set_attributes(_present(totals))
            if result.status == "failed":
                whole.fail(_kind(result.exception) if result.exception else "_OTHER", self._text(result.error))
            elif result.status == "completed" and self._content and not self._run.is_act:
                answer = Message("assistant", (Text(_output(result.output)),))
                whole.span.set_attribute("gen_ai.output.messages", self._content.reply(answer, "stop"))
        self._telemetry.run_time.record(whole.end(), whole.labels)

    # Model calls

    async def model_call(self, request: Request, call_next: CallNext) -> Response:
        labels = {**_model(request.model), "seamline.purpose": request.purpose}
        name = labels.get("gen_ai.request.model", request.model)
        timed = self._start("chat", name, labels, _settings(request), kind=SpanKind.CLIENT)
        content = self._content
        # A guardrail's own side call is about text that it may deny.
        if request.purpose in self._guardrails or not timed.span.is_recording():
            content = None
        is_held = False
        spent, first_chunk = Usage(), 0

        def watch(event: Event) -> None:
            nonlocal spent, first_chunk
            if isinstance(event, UsageCounted):
                spent += event.usage
            elif not first_chunk:
                first_chunk = time_ns()

        try:
            if content:
                timed.span.set_attributes(content.request(request))
            with timed.current():
                response: Response = await call_next(on_delta=watch)
            finish = _finish_reason(response)
            timed.span.set_attribute("gen_ai.response.finish_reasons", [finish])
            if content and request.purpose == "turn" and self._checks_output:
                is_held = True
                self._held.append((timed, response))
            elif content:
                timed.span.set_attribute("gen_ai.output.messages", content.reply(response.message, finish))
            return response
        except BaseException as error:
            self._raised(timed, error)
            raise
        finally:
            self._measure_model_call(timed, spent, first_chunk)
            if not is_held:
                timed.end()

    def _release(self, admitted: Message) -> None:
        """End the span of a reply that has passed the guardrails, with the reply as they let it through."""
        for index, (timed, response) in enumerate(self._held):
            if self._content and _gist(response.message) == _gist(admitted):
                shown = self._content.reply(admitted, _finish_reason(response))
                timed.span.set_attribute("gen_ai.output.messages", shown)
                timed.end()
                del self._held[index]
                return

    def _measure_model_call(self, timed: _Timed, spent: Usage, first_chunk: int) -> None:
        telemetry, labels = self._telemetry, timed.labels
        if spent.total_tokens:
            timed.span.set_attributes(_usage(spent))
            telemetry.tokens.record(spent.input_tokens, {**labels, "gen_ai.token.type": "input"})
            telemetry.tokens.record(spent.output_tokens, {**labels, "gen_ai.token.type": "output"})
        if first_chunk:
            wait = max(0, first_chunk - timed.began) / 1e9
            timed.span.set_attribute("gen_ai.response.time_to_first_chunk", wait)
            telemetry.first_chunk.record(wait, labels)
        if spent.requests:  # else a limit refused the call before it was sent
            telemetry.model_time.record(timed.seconds(), labels)

    # Tools

    def _start_tool(self, name: str, call_id: str, arguments: Mapping[str, Any] | None, **how: Any) -> _Timed:
        more = {"gen_ai.tool.call.id": call_id, "gen_ai.tool.type": "function"}
        if self._content and arguments is not None:
            more["gen_ai.tool.call.arguments"] = self._content.arguments(arguments)
        return self._start("execute_tool", name, {"gen_ai.tool.name": name}, more, **how)

    async def tool_call(self, call: ToolCall, call_next: CallNext) -> ToolResult:
        if earlier := self._tools.pop(call.id, None):  # an outer wrapper is trying again
            self._telemetry.tool_time.record(earlier.end(), earlier.labels)
        timed = self._tools[call.id] = self._start_tool(call.name, call.id, call.arguments)
        about = {"seamline.tool.plugin": call.tool.plugin, "gen_ai.tool.description": self._text(call.tool.description)}
        timed.span.set_attributes(_present(about))
        try:
            with timed.current():
                return cast(ToolResult, await call_next())
        except BaseException as error:
            self._raised(timed, error)
            raise

    def _tool_finished(self, result: ToolResult) -> None:
        call_id = result.call_id
        outcome = _TOOL_OUTCOMES[result.outcome]
        if (timed := self._tools.pop(call_id, None)) is None:
            # A name that the model made up is content, and would be a new time series each time.
            real = outcome != "not_run" or any(spec.name == result.name for spec in self._run.tools)
            written = (call for message in reversed(self._run.view) for call in message.calls)
            arguments = next((c.arguments for c in written if c.id == call_id), None) if self._content else None
            timed = self._start_tool(result.name if real else "unknown", call_id, arguments, context=self._inside)
            timed.began = timed.ended = time_ns()
        timed.label("seamline.outcome", outcome)
        if result.is_error:
            timed.fail("tool_error" if outcome == "failed" else outcome, self._text(result.text))
        if self._content:
            timed.span.set_attribute("gen_ai.tool.call.result", self._content.text(result.text))
        self._telemetry.tool_time.record(timed.end(), timed.labels)


def _present(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _filling(run: Run, seam: str) -> set[str]:
    """The plugins on a gate's seam for this run, which include its ancestors'."""
    inherited = _filling(run.parent, seam) if run.parent else set()
    return inherited | run.agent.wiring.filling(seam).keys()


def _gist(message: Message) -> object:
    """What a reply keeps on its way into the conversation, where its calls get ids and it may lose its reasoning."""
    return message.text.strip(), [call.name for call in message.calls]


def _kind(error: BaseException) -> str:
    return error.kind if isinstance(error, ModelError) else type(error).__qualname__


def _output(value: Any) -> str:
    try:
        return ToolResult.of(value).text
    except (ValueError, RecursionError):
        return f"<{type(value).__name__}>"


def _model(model: str | None) -> dict[str, Any]:
    prefix, _, name = (model or "").partition(":")
    provider = _PROVIDERS.get(prefix, prefix)
    return {"gen_ai.provider.name": provider, "gen_ai.request.model": name or prefix} if model else {}


def _settings(request: Request) -> dict[str, Any]:
    settings = request.settings
    return {
        "gen_ai.request.max_tokens": settings.max_tokens,
        "gen_ai.request.temperature": settings.temperature,
        "gen_ai.request.top_p": settings.top_p,
        "gen_ai.request.seed": settings.seed,
        "gen_ai.request.stop_sequences": settings.stop or None,
        "gen_ai.output.type": "json" if request.output_schema else None,
    }


def _usage(usage: Usage) -> dict[str, Any]:
    parts = {
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens or None,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        "seamline.usage.web_searches": usage.web_searches or None,
        "seamline.usage.code_executions": usage.code_executions or None,
    }
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        **_present(parts),
    }


def _finish_reason(response: Response) -> str:
    if response.finish == "stop" and response.message.calls:
        return "tool_call"
    return "content_filter" if response.finish == "refusal" else response.finish
