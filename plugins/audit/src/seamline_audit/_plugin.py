"""The plugin: its options, and the hooks that feed the log, the notices, the command hooks and the metrics."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import anyio
from pydantic import Field, SecretStr, field_validator

from seamline import (
    Agent,
    Ask,
    CallNext,
    ConfigError,
    Deny,
    Plugin,
    Question,
    Run,
    RunResult,
    SessionChange,
    ToolCall,
    ToolResult,
    agent_folder,
    gather,
    home,
    hookimpl,
    import_object,
)
from seamline.entries import Entry, RunEnded, RunResumed
from seamline.events import ChildFinished, Event, Finished
from seamline_audit._hooks import CommandHook, consult, label, matches, tell, words
from seamline_audit._masking import Masker
from seamline_audit._scribe import Scribe
from seamline_audit._subscriptions import check_pattern, publish
from seamline_audit._trail import TIMINGS, Trail, question_fields
from seamline_audit._webhook import Webhook

Occasion = Literal["question", "completed", "stopped", "failed", "cancelled", "paused"]
logger = logging.getLogger("seamline.audit")


class Audit(Plugin):
    """Keep a hash-chained log, send notices, run command hooks and measure plugins."""

    log: bool | Path = Field(default=True, union_mode="left_to_right")
    """The log's file. True is `audit.jsonl` in SEAMLINE_HOME, and False keeps none."""
    key: SecretStr | None = Field(default=None, min_length=16)
    """Makes the hashes HMACs, so that nobody without it can rewrite the log unnoticed."""
    sync: bool = False
    """Flush each write to the disk, against a power cut."""
    content: bool = True
    """Whether the log and notices hold texts, arguments and results."""
    max_chars: int = Field(default=4000, ge=200, le=1_000_000)
    """Where a text in the log or in a notice is cut."""
    webhook: Webhook | None = None
    """Where notices are posted."""
    desktop: bool = False
    """Show notices on the desktop."""
    notify_on: tuple[Occasion, ...] = ("question", "completed", "stopped", "failed", "cancelled")
    """What causes a notice."""
    hooks: tuple[CommandHook, ...] = ()
    """Programs to run before or after a tool, on stop or on a notice."""
    subscribe: dict[str, Callable[[Any], object]] = {}
    """Functions, or their import paths, by the pattern of the names of the events that they get."""
    timings: bool = True
    """Record the time spent in each plugin."""

    @field_validator("subscribe", mode="before")
    @classmethod
    def _subscribers(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for pattern in given:
            check_pattern(str(pattern))
        return {name: import_object(f, agent_folder()) if isinstance(f, str) else f for name, f in given.items()}

    def log_path(self, agent: Agent[Any]) -> Path | None:
        """The file that this agent's runs are logged to."""
        if isinstance(self.log, bool):
            return home() / "audit.jsonl" if self.log else None
        return (agent.folder / self.log.expanduser()).resolve()

    @classmethod
    def storage_options(cls) -> tuple[str, ...]:
        return ("log", "key", "sync")

    def diagnose(self, agent: Agent[Any]) -> None:
        from seamline_audit._notices import desktop_program

        if self.desktop and not desktop_program():
            raise ConfigError("audit.desktop needs notify-send on PATH. Install libnotify, or turn the option off.")
        for hook in self.hooks:
            program = words(hook)[0]
            if not shutil.which(agent.folder / program if os.path.dirname(program) else program):
                raise ConfigError(f"There is no executable {program} for {label(hook)}. Check its path and mode.")

    @hookimpl(when=lambda self: self.log)
    async def lifespan(self, agent: Agent[Any], call_next: CallNext) -> None:
        if os.name != "posix":
            raise ConfigError("The audit log needs POSIX file locks. Set audit.log to false on this system.")
        from seamline_audit._log import Log

        path = self.log_path(agent)
        assert path
        log = Log(path, self.key.get_secret_value() if self.key else None, self.sync)
        try:
            await log.flush()
            scribe = Scribe(log, lingers=not self.sync)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(scribe.watch)
                await call_next(scribe)
                tasks.cancel_scope.cancel()
            await scribe.write()
        finally:
            await log.close()

    @hookimpl(inherit=True, when=lambda self: self.log)
    async def on_commit(self, run: Run, entries: Sequence[Entry]) -> None:
        scribe: Scribe = run.resource
        if run not in scribe.trails:
            mine = not self._logged_above(run, scribe.log.path)
            scribe.trails[run] = Trail(run, Masker.of(run, self.max_chars), self.content) if mine else None
            if mine and isinstance(entries[0], RunResumed):
                await self._recover(run, len(entries))
        trail = scribe.trails.pop(run) if isinstance(entries[-1], RunEnded) else scribe.trails[run]
        if trail:
            await scribe.take(trail, entries)

    async def _recover(self, run: Run, just_committed: int) -> None:
        """Log what a crash kept from the log. If that fails, the new lines are still written."""
        from seamline_audit._recovery import missing_records

        scribe: Scribe = run.resource
        trail = Trail(run, Masker.of(run, self.max_chars), self.content)
        try:
            await scribe.write()  # lines that only wait are not missing
            scribe.log.add(await missing_records(run, just_committed, trail, scribe.log), trail.common)
        except Exception:
            logger.warning("audit: cannot tell whether the log lacks lines of run %s.", run.id, exc_info=True)

    @hookimpl(when=lambda self: self.log)
    async def on_session(self, agent: Agent[Any], change: SessionChange) -> None:
        if change.kind != "created":  # the first run's lines say that
            await agent.resource(self).record_change(change)

    @hookimpl(optional=True, when=lambda self: self.log)
    async def erase_sessions(self, agent: Agent[Any], changes: Sequence[SessionChange]) -> None:
        await agent.resource(self).record_deletions(changes)

    @staticmethod
    def _logged_above(run: Run, path: Path) -> bool:
        ancestor = run.owner.parent
        while ancestor:
            agent = ancestor.agent
            if any(isinstance(other, Audit) and other.log_path(agent) == path for other in agent.plugins.values()):
                return True
            ancestor = ancestor.parent
        return False

    @hookimpl(inherit=True, tryfirst=True, when=lambda self: self.timings)
    async def wrap_run(self, run: Run, call_next: CallNext) -> Any:
        if run.replaying:
            return await call_next()
        _ = run.timings  # starts the clock
        try:
            return await call_next()
        finally:
            run.record(TIMINGS, {plugin: round(max(seconds, 0), 6) for plugin, seconds in run.timings.items()})

    @hookimpl(when=lambda self: self._hooks("before_tool"))
    async def before_tool_call(self, run: Run, call: ToolCall) -> Deny | Ask | None:
        reasons = []
        for hook in self._hooks("before_tool", call.name):
            if run.replaying and not hook.pure:
                run.record("abstained", call.id)
                if label(hook) not in (skipped := run.state.setdefault("skipped", [])):
                    skipped.append(label(hook))
                    logger.warning("audit: the replay skips %s. If it only reads, give it pure = true.", label(hook))
            elif isinstance(verdict := await consult(hook, run, _about(call)), Deny):
                return verdict
            elif verdict:
                reasons.append(verdict.reason)
        return Ask("; ".join(reasons)) if reasons else None

    @hookimpl(inherit=True, when=lambda self: self._hooks("after_tool"))
    async def wrap_tool_call(self, run: Run, call: ToolCall, call_next: CallNext) -> ToolResult:
        result: ToolResult = await call_next()
        for hook in () if run.replaying else self._hooks("after_tool", call.name):
            await tell(hook, run, {**_about(call), "result": result.text, "is_error": result.is_error})
        return result

    @hookimpl(inherit="innermost", trylast=True, when=lambda self: self._notifies("question"))
    def answer(self, run: Run, question: Question) -> None:
        """Comes last, so it sees only the questions that no plugin answered."""
        try:
            masker = Masker.of(run, self.max_chars)
            fields = {**question_fields(question, masker, self.content), "path": question.path}
            self._announce(run.owner, "question", {"question": fields}, masker)
        except Exception as error:
            logger.warning("audit: a notice could not be queued: %s.", type(error).__name__, exc_info=True)

    @hookimpl(inherit=True, when=lambda self: self._hooks("stop") or self._notifies(*self.notify_on))
    async def on_event(self, run: Run, event: Event) -> None:
        if not isinstance(event, Finished) or run.owner is not run:
            return
        result, masker = event.result, Masker.of(run, self.max_chars)
        fields = self._ending(result, masker)
        if self._notifies(result.status):
            self._announce(run, result.status, fields, masker)
        await gather([partial(tell, hook, run, fields) for hook in self._hooks("stop")])

    @hookimpl(specname="on_event", inherit=True, when=lambda self: self.subscribe)
    async def on_subscribed_event(self, run: Run, event: Event) -> None:
        if isinstance(event, Finished) and run.owner is not run:  # as in a stream, "finished" comes once
            speaker = {name: value for name, value in vars(event).items() if name != "result"}
            event = ChildFinished(event.result, **speaker)
        await publish(self.subscribe, event)

    def _hooks(self, on: str, tool: str | None = None) -> list[CommandHook]:
        return [hook for hook in self.hooks if hook.on == on and (tool is None or matches(hook, tool))]

    def _notifies(self, *occasions: str) -> bool:
        return bool((self.webhook or self.desktop or self._hooks("notice")) and set(occasions) & set(self.notify_on))

    def _announce(self, run: Run, event: str, fields: dict[str, Any], masker: Masker) -> None:
        from seamline_audit._notices import announce

        hooks = self._hooks("notice")
        announce(run, event, fields, masker, webhook=self.webhook, desktop=self.desktop, hooks=hooks)

    def _ending(self, result: RunResult[Any], masker: Masker) -> dict[str, Any]:
        return {
            "status": result.status,
            "stop_kind": result.stop_kind,
            **masker.json({"stop_reason": result.stop_reason, "error": result.error}),
            "usage": vars(result.usage),
            "questions": [question_fields(question, masker, self.content) for question in result.questions],
        }


def _about(call: ToolCall) -> dict[str, Any]:
    """Unmasked and whole, since a guard must see what will run."""
    return {"call_id": call.id, "tool": call.name, "arguments": call.arguments}
