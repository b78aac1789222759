"""The plugin: its options and hooks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, cast

import anyio.to_thread
from pydantic import BeforeValidator

from seamline import (
    Agent,
    Ask,
    CallNext,
    Deny,
    File,
    JournalError,
    Message,
    Plugin,
    PolicyChanged,
    Request,
    Response,
    Run,
    Text,
    ToolCall,
    ToolResult,
    hookimpl,
)
from seamline_attachments import text_to_check
from seamline_guardrails._checks import Check, load, verdict
from seamline_guardrails._finding import listed
from seamline_guardrails._judge import is_judging, only_the_verdict, require_whole
from seamline_guardrails._redaction import Redact, Redactor


def _tables(given: Any) -> Any:
    return [{"function": item} if isinstance(item, str) or callable(item) else item for item in listed(given)]


if TYPE_CHECKING:
    Checks = Sequence[Check | Callable[..., Any] | str]
else:  # each becomes a Check, and an error speaks of that alone
    Checks = Annotated[tuple[Check, ...], BeforeValidator(_tables)]


class Guardrails(Plugin):
    """Check input and output, and redact tool results."""

    input: Checks = ()
    output: Checks = ()
    redact: Redact | None = None

    @property
    def _checks(self) -> Sequence[Check]:
        return cast("Sequence[Check]", [*self.input, *self.output])

    def required(self) -> Iterable[str]:
        return [f"{check.model.partition(':')[0]}:" for check in self._checks if check.model]

    @hookimpl(when=lambda self: any(isinstance(check.function, str) for check in self._checks))
    async def lifespan(self, agent: Agent[Any], call_next: CallNext) -> None:
        """A wrong import path is an error before the first model call."""
        for check in self._checks:
            if check.function:
                load(check.function, agent.folder)
        await call_next(None)

    @hookimpl(when=lambda self: self.input)
    async def file_text(self, file: File) -> str | Deny:
        return await text_to_check(file)

    @hookimpl(when=lambda self: self.input)
    async def input_guardrail(self, run: Run, message: Message) -> Deny | Ask | None:
        return await verdict(run, cast("Sequence[Check]", self.input), "input", message.parts)

    @hookimpl(when=lambda self: self.output)
    async def output_guardrail(self, run: Run, text: str) -> Deny | Ask | None:
        return await verdict(run, cast("Sequence[Check]", self.output), "output", [Text(text)])

    @hookimpl(when=lambda self: any(check.judge for check in self._checks), inherit=True, tryfirst=True)
    async def wrap_model_call(self, request: Request, call_next: CallNext) -> Response:
        response: Response = await call_next()
        return only_the_verdict(response) if is_judging(request) else response

    @hookimpl(
        specname="wrap_model_call",
        when=lambda self: any(check.judge for check in self._checks),
        inherit="innermost",
        trylast=True,
    )
    async def check_judges_request(self, request: Request, call_next: CallNext) -> Response:
        if is_judging(request):
            require_whole(request)
        return cast(Response, await call_next())

    @hookimpl(when=lambda self: self.redact, inherit=True, tryfirst=True)
    async def wrap_tool_call(self, run: Run, call: ToolCall, call_next: CallNext) -> ToolResult:
        """The mask covers what the tool gives and says. The second pass covers what other wrappers have added."""
        assert self.redact
        redactor = Redactor(self.redact, call, run.view)
        try:
            result = await redactor.files(await _result(call_next, redactor.mask))
            return await anyio.to_thread.run_sync(redactor.result, result, abandon_on_cancel=True)
        finally:
            if redactor.counts:
                run.record("redacted", {"call": call.id, "counts": dict(redactor.counts)})


async def _result(call_next: CallNext, mask: Callable[[str], str]) -> ToolResult:
    try:
        return cast(ToolResult, await call_next(mask=mask))
    except (JournalError, PolicyChanged):
        raise
    except Exception as error:  # an inner wrapper's, whose message would reach the model as it is
        problem = f"The tool may have run, and a plugin failed: {type(error).__name__}: {error}"
        return ToolResult.of(problem, is_error=True)
