"""The plugin: its options, its seam, and when it acts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol, Self

from pydantic import Field, model_validator

from seamline import (
    CallNext,
    File,
    Image,
    Message,
    ModelError,
    Plugin,
    PluginError,
    Request,
    Response,
    Run,
    Tool,
    ToolResult,
    Transcript,
    hookimpl,
    hookspec,
    tool,
)
from seamline_compaction import _recall as recall
from seamline_compaction import _size as size
from seamline_compaction._gauge import Gauge
from seamline_compaction._ladder import Ladder, Limits
from seamline_compaction._summary import SummaryFailed, summarise
from seamline_compaction._view import SUMMARY_FRAME, View, total

_TOO_SHORT_TO_CUT = 200
_MARGIN = 0.95  # for the error of an estimate
_USUAL_PAGE, _SMALLEST_PAGE, _LARGEST_PAGE = 2000, 50, 8000


class CompactionSeams(Protocol):
    @hookspec("collect")
    def keep_after_compaction(self, run: Run) -> str | None:
        """Return a text that the model must still see after the conversation is compacted, or None.

        Runs at each compaction, and when the model recalls "kept", so it should have no side effects. The texts are
        placed near the start of the compacted conversation, in plugin order, and replace those of the last compaction.
        Together they may fill `max_kept` of the context window. Beyond that the longest are cut, with a note on how to
        read the rest. If the hook raises, the run fails and nothing is compacted.
        """


class Compaction(Plugin):
    """Keep a long session within the model's window: set results aside, clear them, then summarise."""

    seams: ClassVar[type | None] = CompactionSeams

    threshold: float = Field(default=0.75, gt=0, le=1)
    """The share of the window at which to compact."""
    target: float = Field(default=0.4, gt=0, lt=1)
    """The share of the window to cut down to."""
    context_window: int | None = Field(default=None, ge=256)
    """The window in tokens. By default, what the provider says or an overflow reveals."""
    keep_turns: int = Field(default=4, ge=1)
    """How many of the latest turns stay as they are, where they fit."""
    protect: tuple[str, ...] = ()
    """Tools whose results stay as they are, where they fit."""
    large_result: float = Field(default=0.1, gt=0, le=0.5)
    """The share of the window beyond which a result is cut to an excerpt; also the size of a recalled page."""
    max_kept: float = Field(default=0.2, gt=0, le=0.5)
    """The share of the window for the texts of `keep_after_compaction`."""
    summarise: bool = True
    """If false, the last step drops old turns and calls no model."""
    summary_model: str | None = Field(default=None, min_length=1)
    """The model that summarises. By default, the agent's."""

    @model_validator(mode="after")
    def _target_is_lower(self) -> Self:
        if self.target >= self.threshold:
            raise ValueError(f"target ({self.target}) must be less than threshold ({self.threshold})")
        return self

    def required(self) -> Sequence[str]:
        return [f"{self.summary_model.partition(':')[0]}:"] if self.summary_model else []

    @hookimpl
    def tools(self) -> list[Tool[..., Any]]:
        return [self.recall_tool_result]

    @tool(effects=["read"], replay="idempotent")
    async def recall_tool_result(self, run: Run, call_id: str, offset: int = 0, search: str = "") -> ToolResult:
        """Bring back text marked as cleared or set aside, by the call_id in its note."""
        attached: Sequence[File | Image] = ()
        if call_id == recall.KEPT:
            text = "\n\n".join(await _kept_texts(run))
        else:
            text, attached = await recall.look_up(call_id, run.messages)
        window = await self._gauge(run).window()
        units = int(window * self.large_result * 0.8) if window else _USUAL_PAGE
        return recall.page(call_id, text, attached, offset, search, min(max(units, _SMALLEST_PAGE), _LARGEST_PAGE))

    @hookimpl(trylast=True)
    async def wrap_model_call(self, run: Run, request: Request, call_next: CallNext) -> Response:
        """Innermost, to learn from the request as it is sent, and from the model that routing really chose."""
        if request.purpose != "turn":
            return await call_next()  # type: ignore[no-any-return]
        if request.model != run.state.get("model", run.agent.model):
            run.state["model"] = request.model
        await size.measure_files(request.messages, self._gauge(run).info)
        try:
            response: Response = await call_next()
        except ModelError as error:
            if error.kind == "overflow":
                await self._gauge(run).refused(size.of_request(request), error)
                run.state["refusal"] = str(error)
            raise
        usage = response.usage
        is_a_sum = usage.web_searches or usage.code_executions  # over the service's own steps, which says nothing here
        self._gauge(run).accepted(size.of_request(request), 0 if is_a_sum else usage.input_tokens)
        return response

    def _gauge(self, run: Run) -> Gauge:
        return Gauge(run, run.state.get("model") or run.agent.model or "", self.context_window)

    @hookimpl
    async def compact(self, run: Run, request: Request, overflow: bool) -> Sequence[Message] | None:
        await size.measure_files(request.messages, self._gauge(run).info)
        sizes = size.of_each(request.messages)
        before = sum(sizes)
        if not overflow and (len(sizes) == 1 or before < _TOO_SHORT_TO_CUT):
            return None
        gauge, preamble = self._gauge(run), size.of_preamble(request)
        known = await gauge.window()
        if known is None and not overflow:
            return None
        window = known or preamble + before
        if overflow:  # whatever the estimate says, this much is too much
            window = min(window, preamble + before)
        limits = self._limits(window, preamble, int((request.settings.max_tokens or 0) / gauge.rate))
        if not overflow and before <= max(limits.trigger, run.state.get("not before", 0)):
            return None

        view = View(request.messages, sizes)
        ladder = Ladder(view, limits, run.messages, await run.accept_input(), self.protect)
        failure = None
        hopeless = known is not None and preamble + total(ladder.tasks) > known * (1 if overflow else 1.2)
        if overflow and any(size.attachments(turn.messages[0]) for turn in ladder.tasks):
            hopeless = False  # once the rest is out of the way, they can be sent in a smaller form
        if hopeless:
            after = before
        else:
            view.keep(await _kept_texts(run), min(int(window * self.max_kept), limits.target * 2 // 3))
            failure = await self._shorten(run, view, ladder, limits, window)
            after = view.size
        # A view that stays large is left alone for half of the remaining room, or each turn would compact.
        pause = after + max((window - preamble - after) // 2, window // 20)
        run.state["not before"] = pause if after > limits.target else 0
        if not hopeless and after < before * (0.98 if overflow else 0.9):
            _report(run, ladder.steps, int((preamble + before) * gauge.rate), int((preamble + after) * gauge.rate))
            return view.messages
        if overflow:
            raise _too_long(run, gauge.rate, preamble, total(ladder.tasks), before, failure) from failure
        return None

    @hookimpl(optional=True)
    def chat_commands(self) -> dict[str, Any]:
        from seamline_compaction._on_demand import commands

        return commands(self, self._shorten_now)

    async def _shorten_now(self, run: Run, messages: Transcript) -> tuple[Sequence[Message] | None, str]:
        """Aim at a quarter of the present size, however much room there is."""
        await size.measure_files(messages, self._gauge(run).info)
        sizes = size.of_each(messages)
        before = sum(sizes)
        window = await self._gauge(run).window() or max(2 * before, _USUAL_PAGE)
        usual = self._limits(window, 0, 0)
        target = min(usual.target, max(before // 4, _TOO_SHORT_TO_CUT))
        limits, view = Limits(usual.trigger, target, min(usual.large, target // 2)), View(messages, sizes)
        ladder = Ladder(view, limits, run.messages, await run.accept_input(), self.protect)
        view.keep(await _kept_texts(run), min(int(window * self.max_kept), usual.target * 2 // 3))
        failure = await self._shorten(run, view, ladder, limits, window)
        if view.size >= before * 0.9:
            return None, f"The summary failed: {failure}." if failure else "There is too little to shorten."
        return view.messages, _report(run, ladder.steps, before, view.size)

    def _limits(self, window: int, preamble: int, reply: int) -> Limits:
        """Long instructions or many tools leave less room, but the same proportions of it to work with."""
        room = max(window - preamble, 0)
        trigger = min(window * self.threshold, (window - min(reply, window / 2)) * _MARGIN) - preamble
        trigger = max(trigger, room * self.threshold / 2)
        proportion = self.target / self.threshold
        target = min(max(window * self.target - preamble, trigger * proportion * 0.75), trigger * proportion)
        return Limits(int(trigger), int(target), int(min(window * self.large_result, target / 2)))

    async def _shorten(self, run: Run, view: View, ladder: Ladder, limits: Limits, window: int) -> SummaryFailed | None:
        ladder.choose(self.keep_turns)
        if not ladder.done:
            ladder.set_aside()
        uncleared = [message for turn in ladder.removable for message in turn.messages]
        if not ladder.done:
            ladder.clear()
        replaced = total(ladder.removable) + size.of_text(view.summary)
        if ladder.done or not ladder.removable or replaced <= limits.summary + SUMMARY_FRAME:
            return None
        summary = view.summary
        if self.summarise:
            gauge = Gauge(run, self.summary_model) if self.summary_model else self._gauge(run)
            try:
                summary = await summarise(
                    run,
                    uncleared,
                    task="\n".join(turn.messages[0].text for turn in ladder.tasks_under_way),
                    earlier=summary,
                    units=limits.summary,
                    model=self.summary_model or run.agent.model or "",
                    window=await gauge.window() or window,
                    rate=gauge.rate,
                )
            except SummaryFailed as failure:
                run.state["failures"] = run.state.get("failures", 0) + 1
                data = {"text": f"The summary failed, so no turn was removed: {failure}."}
                run.record("summary_failed", data)
                run.emit("summary_failed", data)
                return failure
        view.replace(ladder.removable, summary)
        ladder.steps.append("summarised" if self.summarise else "dropped")
        return None


async def _kept_texts(run: Run) -> list[str]:
    texts = await run.seams.keep_after_compaction()
    for text in texts:
        if not isinstance(text, str):
            raise PluginError(f"A keep_after_compaction hook returned {type(text).__name__}. Return text or None.")
    return [text for text in texts if text.strip()]


def _report(run: Run, steps: Sequence[str], before: int, after: int) -> str:
    text = f"Shortened the conversation from about {before:,} to {after:,} tokens."
    data = {"text": text, "before": before, "after": after, "steps": steps}
    run.record("compacted", data)
    run.emit("compacted", data)
    return text


def _too_long(run: Run, rate: float, preamble: int, task: int, view: int, failure: Exception | None) -> ModelError:
    if failure:
        cause = f"The conversation is too long for the model, and its summary failed: {failure}. Nothing was lost."
        remedy = "Resume the run to try again, or set compaction.summary_model or compaction.summarise=false."
    elif preamble > view:
        cause = f"The instructions and tools take about {int(preamble * rate):,} tokens, which leaves too little room."
        remedy = "Enable fewer tools, shorten the instructions, or use a model with a larger window."
    elif task * 2 > view:
        cause = f"The message takes about {int(task * rate):,} tokens, more than the model's window has room for."
        remedy = "Send it in parts, put it in a file for the agent to read, or use a model with a larger window."
    else:
        cause = (
            f"The conversation cannot be cut below about {int((preamble + view) * rate):,} tokens, which is too long."
        )
        remedy = "Start a new session, or use a model with a larger window."
    said = f" The provider said: {refusal}" if (refusal := run.state.get("refusal")) else ""
    return ModelError(f"{cause} {remedy}{said}", "overflow")
