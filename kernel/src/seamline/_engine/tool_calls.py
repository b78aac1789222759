"""A call's way: validate, gate, answer, commit "started", wrap and run, commit the result."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import anyio
from pydantic import ValidationError

from seamline import entries as e
from seamline._engine import steps
from seamline._engine.execution import Execution
from seamline._engine.questions import judge
from seamline._engine.state import INTERRUPTED, result_entry
from seamline._engine.tasks import call_anything, gather, gravest
from seamline._plugins.dispatch import Hook, Values, around, log
from seamline._run import Run
from seamline._schemas import problems
from seamline._tools import Tool, ToolCall
from seamline._values.errors import (
    JournalError,
    Paused,
    PluginError,
    PolicyChanged,
    Stopped,
    ToolError,
    explain,
    suggest,
)
from seamline._values.messages import Call, Text, ToolResult
from seamline._values.models import ToolSpec
from seamline._values.records import map_text, plain
from seamline._values.verdicts import Ask, Finish
from seamline.events import ToolFinished, ToolStarted

Offer = tuple[Tool[..., Any], ToolSpec]
Mask = Callable[[str], str]
_NOT_FOR_THE_MODEL = (JournalError, PolicyChanged)


def _error(text: str) -> ToolResult:
    return ToolResult.of(text, is_error=True)


async def run_calls(ex: Execution) -> None:
    """Give each call of the open turn its result. Those that may run do so, even if others must wait for an answer."""
    for batch in _batches(ex, ex.state.unanswered()):
        cleared, paused = [], False
        for call in batch:
            try:
                outcome = await _clear(ex, call, (ex.tools or {}).get(call.name))
            except Paused:
                paused = True
                continue
            if isinstance(outcome, ToolResult):
                await _finish(ex, call, outcome, "kernel")
            else:
                cleared.append(partial(_perform_and_finish, ex, outcome))
        if cleared:
            await gather(cleared, ex.agent.max_parallel_calls)
        if paused:
            raise Paused


def _batches(ex: Execution, calls: Sequence[Call]) -> Iterator[list[Call]]:
    """A batch is gated only when the one before it is done, so that gates judge the world as the call will find it."""
    batch: list[Call] = []
    for call in calls:
        if (offer := (ex.tools or {}).get(call.name)) and not offer[0].parallel:
            yield from (batch, [call])
            batch = []
        else:
            batch.append(call)
    yield batch


async def nested_call(ex: Execution, call: Call, offer: Offer | None) -> ToolResult:
    """A plugin's call: its id is a step's key, and its result that step's value."""
    async with steps.lock(ex, call.id):
        if (known := ex.state.run.steps.get(call.id)) and known.phase == "finished":
            return ToolResult.from_json(known.value)
        outcome = await _clear(ex, call, offer, nested=True)
        result = outcome if isinstance(outcome, ToolResult) else await _perform(ex, outcome)
        result = result.replace(call_id=call.id, name=call.name)
        ex.note(e.StepFinished(call.id, result.to_json()))
        await ex.commit()
        ex.emit(ToolFinished(result))
        return result


@dataclass(slots=True)
class _Cleared:
    written: Call
    call: ToolCall
    tool: Tool[..., Any]
    values: dict[str, Any]


async def _clear(ex: Execution, written: Call, offer: Offer | None, nested: bool = False) -> _Cleared | ToolResult:
    """The call, ready to run, or the result that it gets instead."""
    earlier = ex.state.run.steps.get(written.id)
    unfinished = earlier is not None and earlier.phase == "started"
    if unfinished and (offer is None or offer[1].replay == "never"):
        return _error(INTERRUPTED)
    if written.error:
        return _error(written.error)
    if offer is None:
        return _error(f"There is no tool '{written.name[:200]}'. {suggest(written.name, ex.tools or ())}")
    tool, spec = offer
    try:
        asked = [q.arguments for q in ex.state.run.questions.values() if q.subject == written.id]
        values, shown = tool._validate(written.arguments, asked[-1] if asked else None)
    except Exception as error:
        problem = problems(error) if isinstance(error, ValidationError) else explain(error)
        takes = ", ".join(spec.schema["properties"]) or "no arguments"
        return _error(f"Invalid arguments: {problem}. '{spec.name}' takes: {takes}. Mend them and call it again.")
    call, hooks = ToolCall(written.id, written.name, shown, spec), ex.hooks("before_tool_call")
    if tool.needs_approval:
        own = partial(_needs_approval, tool.needs_approval, values)
        run = Run(ex, spec.plugin, ex, call.id)
        hooks = [*hooks, Hook("needs_approval", "before_tool_call", own, ("run", "call"), False, run, len(ex.path))]
    content = (written.name, written.arguments)
    if refusal := await judge(ex, hooks, {"call": call}, call.id, content, written if nested else None):
        return _error(f"{refusal}\nAn earlier attempt may have had effects." if earlier else refusal)
    if unfinished and not await steps.may_start(ex, call.id, spec.replay, call.name, shown):
        return _error(INTERRUPTED)
    return _Cleared(written, call, tool, values)


async def _needs_approval(needed: Any, values: Mapping[str, Any], run: Run, call: ToolCall) -> Ask | None:
    if callable(needed):
        offered = {"run": run, "call": call, **values}
        wanted = inspect.signature(needed).parameters.values()
        everything = values if any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted) else {}
        needed = needed(**{**everything, **{p.name: offered[p.name] for p in wanted if p.name in offered}})
        needed = await needed if inspect.isawaitable(needed) else needed
    return Ask(f"{call.name} needs approval") if needed else None


async def _perform_and_finish(ex: Execution, cleared: _Cleared) -> None:
    await _finish(ex, cleared.written, await _perform(ex, cleared), cleared.call.tool.plugin)


async def _finish(ex: Execution, call: Call, result: ToolResult, author: str) -> None:
    ex.note(entry := result_entry(call, result, author))
    await ex.commit()
    ex.emit(ToolFinished(entry.message.parts[0]))  # type: ignore[arg-type]


async def _perform(ex: Execution, cleared: _Cleared) -> ToolResult:
    call, kept_key = cleared.call, f"{cleared.call.id} result"
    entered, given = False, None

    async def innermost(values: Values) -> ToolResult:
        nonlocal entered, given
        if kept := ex.state.run.steps.get(kept_key):
            return ToolResult.from_json(kept.value)
        if entered and call.tool.replay != "idempotent":
            raise PluginError(f"A wrapper called '{call.name}' a second time, but the tool is not idempotent.")
        entered = True
        given = await _invoke(ex, cleared, values["fill"], values["masks"])
        return given

    earlier = ex.state.run.steps.get(call.id)
    await steps.start(ex, call.id, call.tool.replay)
    ex.emit(ToolStarted(call.id, call.name, call.arguments))
    try:
        result = await around(
            ex.hooks("wrap_tool_call"), {"call": call, "fill": {}, "masks": ()}, innermost, _descend, ToolResult
        )
    except BaseException as raised:
        error = gravest(raised)
        if isinstance(error, Exception) and not isinstance(error, _NOT_FOR_THE_MODEL):
            log.warning("A wrapper of tool '%s' failed: %s", call.name, explain(error), exc_info=True)
            return _error(
                f"The tool {'may have run' if entered else 'did not run'}, and a plugin failed: {explain(error)}"
            )
        if given and isinstance(error, Paused | Stopped):  # the wrappers will be entered again, but not the tool
            ex.note(e.StepFinished(kept_key, given.to_json()))
        untouched = not entered and (earlier is None or earlier.phase == "suspended")
        if untouched or steps.suspends(error) or (given and isinstance(error, Stopped)):
            ex.note(e.StepSuspended(call.id))
        raise
    if recording := ex.tree.recording:  # a recorded result has been cut already
        return recording.outcome(ex.id, call.id, _cut(result, cleared.tool.max_chars) if cleared.tool.pure else result)
    return _cut(result, cleared.tool.max_chars)


def _descend(
    hook: Hook, values: Values, call: object = None, *, fill: Mapping[str, str] | None = None, mask: Mask | None = None
) -> Values:
    if call is not None and call is not values["call"]:
        raise PluginError(f"Plugin '{hook.plugin}' tried to change a call that has passed the gates.")
    masks = [*([_masker(fill)] if fill else ()), *([mask] if mask else ()), *values["masks"]]
    return {**values, "fill": {**(fill or {}), **values["fill"]}, "masks": masks}


async def _invoke(ex: Execution, cleared: _Cleared, fill: Mapping[str, str], masks: Sequence[Mask]) -> ToolResult:
    """Run the tool, with its timeout and retries. What goes wrong becomes a result, masked like any other."""
    tool, call, values = cleared.tool, cleared.call, cleared.values
    mask = partial(reduce, lambda text, each: each(text), masks) if masks else None
    run = Run(ex, call.tool.plugin, ex, call.id, mask)
    if ex.tree.recording and not tool.pure:
        return _masked(await ex.tree.recording.result(run, call), mask)
    for attempt in range(tool.retries + 1):
        try:
            if fill or attempt:
                values = tool._validate(map_text(cleared.written.arguments, _replacer(fill)), call.arguments)[0]
            with anyio.move_on_after(tool.timeout) as timer:
                value = await call_anything(
                    tool.function, **values, **dict.fromkeys(tool._signature.run_parameters, run)
                )
        except (Exception, SystemExit, BaseExceptionGroup) as raised:
            error = gravest(raised)
            if isinstance(error, _NOT_FOR_THE_MODEL) or not isinstance(error, Exception | SystemExit):
                raise
            # pydantic shortens the values that it quotes, and a part of a secret cannot be masked
            result = _error(problems(error) if isinstance(error, ValidationError) else explain(error))
            if isinstance(error, ToolError):
                break
        else:
            if not timer.cancelled_caught:
                result = _to_result(value)
                break
            result = _error(f"Timed out after {tool.timeout:g} s. The outcome is unknown: it may have had effects.")
            if call.tool.replay != "idempotent":
                break
    return _masked(result, mask)


def _masked(result: ToolResult, mask: Mask | None) -> ToolResult:
    if mask:
        content = tuple(Text(mask(part.text)) if isinstance(part, Text) else part for part in result.content)
        return result.replace(
            content=content, output=map_text(result.output, mask), opaque=map_text(result.opaque, mask)
        )
    return result


def _to_result(value: Any) -> ToolResult:
    try:
        if isinstance(value, Finish):
            return ToolResult.of(value.output).replace(final=True, output=plain(value.output))
        return ToolResult.of(value)
    except (ValueError, RecursionError):
        return _error(f"The tool ran, but its result, a {type(value).__name__}, has no JSON form.")


def _replacer(table: Mapping[str, str]) -> Callable[[str], str]:
    """Replaces in one pass, the longest first, so that no replacement is replaced again."""
    pattern = "|".join(map(re.escape, sorted(filter(None, table), key=len, reverse=True)))
    return partial(re.compile(pattern).sub, lambda match: table[match[0]]) if pattern else str


def _masker(fill: Mapping[str, str]) -> Callable[[str], str]:
    from urllib.parse import quote, quote_plus

    def spellings(value: str) -> list[str]:
        quoted = json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value)
        return [value, quote(value), quote(value, safe=""), quote_plus(value), *(text[1:-1] for text in quoted)]

    return _replacer({spelling: placeholder for placeholder, value in fill.items() for spelling in spellings(value)})


def _cut(result: ToolResult, limit: int) -> ToolResult:
    if len(text := result.text) <= limit:
        return result
    notice = f"\n[Cut: this is the first {limit:,} of {len(text):,} characters. Ask for less.]"
    return result.replace(
        content=(Text(text[:limit] + notice), *(p for p in result.content if not isinstance(p, Text)))
    )
