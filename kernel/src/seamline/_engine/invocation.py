"""A call that has passed the gates, on its way through the wrappers to its tool."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from seamline import entries as e
from seamline._engine import steps
from seamline._engine.blueprint import BaseTool
from seamline._engine.execution import Execution
from seamline._engine.external import note_unchanged_result
from seamline._seams.dispatch import Around, Hook, Values, log
from seamline._values.errors import JournalError, Paused, PluginError, PolicyChanged, Stopped, explain, most_severe
from seamline._values.json_values import map_text
from seamline._values.messages import ToolResult, failure, masked
from seamline._values.models import ToolCall
from seamline._values.records import digest
from seamline._values.secrets import NO_SECRETS, Mask, Secrets, mask_json, replacer
from seamline.events import ToolStarted


class Invocation(Around):
    """One attempt at a call. Once it has run, `author` is the tool's plugin, or a wrapper that gave another result."""

    expected = ToolResult

    def __init__(
        self,
        ex: Execution,
        call: ToolCall,
        tool: BaseTool,
        arguments: Mapping[str, Any],  # before validation
        validated: Mapping[str, Any],
        announced: dict[str, Any],  # as events show them
    ) -> None:
        super().__init__(ex.hooks("wrap_tool_call"))
        self.call = call
        self.author = call.tool.plugin
        self.based_on = ""
        self._ex = ex
        self._arguments = arguments
        self._announced = announced
        self.tool = tool
        self.given: ToolResult | None = None  # an external tool's result
        self._unused_values = [validated]
        self._entered = False
        self._result: ToolResult | None = None
        # A wrapper may pause after the tool has run. Its result then waits under this key.
        self._kept_key = f"{call.id} result"

    def as_effect(self) -> AbstractContextManager[None]:
        return self._ex.control.effect(not steps.is_repeatable(self.call.tool.replay, self.tool.pure))

    async def run(self) -> ToolResult:
        ex, call = self._ex, self.call
        was_in_doubt = ex.state.run.phase_of(call.id) == "started"
        await steps.start(ex, call.id, call.tool.replay)
        ex.broadcast.emit(ToolStarted(call.id, call.name, self._announced, call.defaults))
        try:
            result = await self.enter({"call": call, "fill": {}, "masks": ()})
        except BaseException as raised:
            error = most_severe(raised)
            if isinstance(error, Exception) and not isinstance(error, JournalError | PolicyChanged):
                return self._wrapper_failed(error)
            is_between_acts = self._result is not None and isinstance(error, Paused | Stopped)
            if self._result and is_between_acts:
                ex.writer.note(e.StepFinished(self._kept_key, self._result.to_json()))
            if is_between_acts or steps.suspends(error) or not (self._entered or was_in_doubt):
                ex.writer.note(e.StepSuspended(call.id))
            raise
        if ex.mask and self.author != call.tool.plugin:
            result = result.replace(content=masked(result.content, ex.mask))
        if self.given and result.content == self.given.content:
            note_unchanged_result(ex, call.id)
        return ex.shared.source.result_to_store(self.tool, ex.id, call.id, result)

    def _wrapper_failed(self, error: Exception) -> ToolResult:
        problem = self._ex.hide(explain(error))
        log.warning("A wrapper of tool '%s' failed: %s", self.call.name, problem, exc_info=True)
        if self._entered or self._kept_key in self._ex.state.run.steps:
            return failure("error", f"The tool may have run, and a plugin failed: {problem}")
        return failure("not_run", f"The tool did not run, and a plugin failed: {problem}")

    def inward(
        self,
        hook: Hook,
        values: Values,
        call: object = None,
        *,
        fill: Mapping[str, str] | None = None,
        mask: Mask | None = None,
    ) -> Values:
        if call is not None and call is not self.call:
            raise PluginError(f"Plugin '{hook.plugin}' tried to change a call that has passed the gates.")
        inner = dict(values)
        if fill:
            inner["fill"] = {**fill, **values["fill"]}
        if mask:
            inner["masks"] = (mask, *values["masks"])
        return inner

    def outward(self, hook: Hook, result: ToolResult, received: list[ToolResult]) -> ToolResult:
        if result not in received:
            self.based_on = self.call.tool.plugin if received else ""
            self.author = hook.plugin
        return result

    async def innermost(self, values: Values) -> ToolResult:
        ex, call = self._ex, self.call
        if self._kept_key in ex.state.run.steps:
            return ToolResult.from_json(ex.state.run.steps[self._kept_key].value)
        if self._entered and call.tool.replay != "idempotent":
            raise PluginError(f"A wrapper called '{call.name}' a second time, but the tool is not idempotent.")
        self._entered = True

        def fresh_values() -> Mapping[str, Any]:
            """The function may change what it is given, so no two attempts share their values."""
            if self._unused_values and not values["fill"]:
                return self._unused_values.pop()
            return self.tool.validate(map_text(self._arguments, replacer(values["fill"])), call.arguments)[0]

        secrets = NO_SECRETS
        if values["fill"] or values["masks"]:
            secrets = Secrets(values["fill"], values["masks"], salt=digest(ex.session_id, ex.id, call.id))
        run = ex.run_for(call.tool.plugin, call_id=call.id, secrets=secrets)
        with steps.to_its_end(call.tool.replay, self.tool.pure):
            result = self.given or await ex.shared.source.result(self.tool, run, call, fresh_values)
        if secrets.is_needed:
            content = masked(result.content, secrets.hide)
            output = mask_json(result.output, secrets.hide)
            result = result.replace(content=content, output=output, opaque=mask_json(result.opaque, secrets.hide))
        self._result = result
        return result
