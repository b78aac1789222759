"""Checks that run the plugin's hooks."""

from __future__ import annotations

import gc
import json
import logging
import threading
from collections.abc import Callable
from datetime import timedelta
from itertools import pairwise, zip_longest
from typing import Any

import anyio
import time_machine

from seamline import Call, ConfigError, Message, Plugin, PluginError, Request, RunResult, Text, ToolResult
from seamline.entries import Compacted
from seamline_devkit._check.blocking import check_blocking
from seamline_devkit._check.replay import NO_LIFESPAN, check_replay
from seamline_devkit._check.report import Report, told
from seamline_devkit._check.rewriting import check_rewriting, report_failed_call
from seamline_devkit._check.scratch import Scratch
from seamline_devkit._check.sessions import check_sessions
from seamline_devkit._check.stage import MAX_PAUSES, Stage
from seamline_devkit._check.traces import held, remembered

TRIALS = ("requests", "blocking", "replay", "rewriting", "sessions", "prefix", "resume", "concurrency", "cancel")
_NEED_NO_NETWORK = ("blocking", "replay")  # an attempt to connect is what these look for
_LATER = timedelta(days=400, hours=13, minutes=7, seconds=7)  # so that every part of a date and a time changes
MAX_TRIAL_SECONDS = 60
GIVE_OPTIONS = "Give options that work here: in an agent file with -f FILE, or as options= to check_plugin."
_KEEP = "Keep a run's data in run.state and a session's in run.session_state, as JSON, and nothing on self or a module."
_CONTRACT = "Fix the hook: the seam's docstring in seamline.KernelSeams says what it gets and may return."
_CLEAN = (
    "Release it in `finally`, and let the cancellation pass. Put any await there inside "
    "`with anyio.CancelScope(shield=True)`. Start tasks in a task group, in `lifespan` if they outlive a run."
)


class Trials(logging.Handler):
    """`make` gives new instances: the plugin last, after those that it requires.

    It is a log handler since the kernel only logs the failures of gates, observers and closing lifespans.
    """

    def __init__(self, report: Report, make: Callable[[], list[Plugin]], scratch: Scratch, deps: Any) -> None:
        super().__init__(logging.WARNING)
        self.report, self.make, self.scratch, self.deps = report, make, scratch, deps
        self.current, self.abandoned = TRIALS[0], False
        self._latest: Stage | None = None

    def run(self) -> None:
        """In a thread of its own, so that a hook that blocks for ever is a finding."""
        thread = threading.Thread(target=self._loop, daemon=True, name="kernel check")
        logger = logging.getLogger("seamline")
        logger.addHandler(self)
        try:
            thread.start()
            watched = None
            while thread.is_alive() and watched != self.current:
                watched = self.current
                thread.join(MAX_TRIAL_SECONDS)
        finally:
            logger.removeHandler(self)
            self.abandoned = True
        if thread.is_alive():
            problem = f"A run did not end in {MAX_TRIAL_SECONDS} seconds."
            self.report.add(self.current, problem, "Never block in a hook, and let a cancellation pass.")
            self.report.skip("An earlier run never ended.", *TRIALS[TRIALS.index(self.current) :])

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "seamline" and record.exc_info and not self.scratch.refused:
            is_in_transform = any("transform_call" in note for note in getattr(record.exc_info[1], "__notes__", ()))
            if is_in_transform and (self.current != "replay" or self.report.status("rewriting") == "failed"):
                report_failed_call(self.report, record.getMessage())
            elif self.current == "replay":
                self.report.add("replay", f"In a replay: {record.getMessage()}", NO_LIFESPAN)
            else:
                self.report.add("hooks", record.getMessage(), _CONTRACT)

    def _loop(self) -> None:
        try:
            anyio.run(self._all)
        except BaseException as error:  # such as sys.exit in a hook, which ends the event loop
            self._failed(error)
            self.report.skip("An earlier run ended the event loop.", *TRIALS[TRIALS.index(self.current) :])

    async def _all(self) -> None:
        with self.scratch.offline():
            trials: tuple[str, ...] = TRIALS
            for self.current in TRIALS:
                if self.abandoned:
                    return
                if self.current not in trials:
                    continue
                try:
                    await getattr(self, f"_{self.current}")()
                except Exception as error:
                    self._failed(error)
                    if self.current == TRIALS[0]:
                        self.report.skip("A plain run fails.", *TRIALS)
                        trials = _NEED_NO_NETWORK if self.scratch.refused else ()

    def _failed(self, error: BaseException) -> None:
        text, first = told(error), self.current == TRIALS[0]
        # An error that came through a hook has a note which names the hook.
        by_the_kernel = isinstance(error, PluginError | ConfigError) and not getattr(error, "__notes__", None)
        if self.scratch.refused:
            self.report.skip("Its hooks need the network.", *(TRIALS if first else [self.current]))
        elif by_the_kernel and self._latest and self._latest.building:
            remedy = "Keep each call with its results, and give each tool a name of its own and types with a JSON form."
            self.report.add("requests", text, remedy)
        elif by_the_kernel and isinstance(error, PluginError):  # it refused what a hook returned, or kept as state
            self.report.add("hooks", f"A run fails: {text}", f"{_CONTRACT} {_KEEP}")
        elif first:
            check, remedy = ("options", GIVE_OPTIONS) if isinstance(error, ConfigError) else ("hooks", _CONTRACT)
            self.report.add(check, f"A run fails: {text}", remedy)
        else:
            remedy = _CLEAN if self.current == "cancel" else f"{_KEEP} Give each option the same default every time."
            self.report.add(self.current, f"A run fails: {text}", remedy)

    def _stage(self, plugins: list[Plugin] | None = None, *, pausing: bool = False) -> Stage:
        self.scratch.reset()
        self._latest = Stage(plugins or self.make(), self.scratch.folder, self.deps, pausing=pausing)
        return self._latest

    async def _requests(self) -> None:
        stage = self._stage()
        _sound(await stage.play("apples"))
        if not stage.model.requests:
            self.report.skip("It lets no request reach the model.", "requests", "prefix")
        for spec in (spec for request in stage.model.requests for spec in request.tools):
            schema = spec.schema
            unknown = set(schema.get("required", ())) - set(schema.get("properties", ()))
            if schema.get("type") != "object" or unknown:
                remedy = 'Give it "type": "object", and list all that is "required" under "properties".'
                self.report.add("requests", f"Providers refuse the schema of the tool '{spec.name}'.", remedy)

    async def _blocking(self) -> None:
        plugins = self.make()
        await check_blocking(self.report, self._stage(plugins), plugins[-1])

    async def _replay(self) -> None:
        plugins = self.make()
        await check_replay(self.report, self._stage(plugins), plugins[-1], self.scratch)

    async def _rewriting(self) -> None:
        plugins = self.make()
        await check_rewriting(self.report, self._stage(plugins), plugins[-1])

    async def _sessions(self) -> None:
        plugins = self.make()
        await check_sessions(self.report, self._stage(plugins), plugins[-1], self.scratch)

    async def _prefix(self) -> None:
        stage = self._stage()
        async with stage.agent:
            session = _sound(await stage.play("apples")).session_id
            with time_machine.travel(_LATER):
                _sound(await stage.play("pears", session))
            entries = await (await stage.agent.journal()).read("", session)
        compacted = any(isinstance(entry, Compacted) for entry in entries)
        for old, new in pairwise(stage.turns(session)):
            if old.instructions != new.instructions:
                remedy = "Give the same instructions each time, and send what changes with run.add_message."
                problem = f"The instructions change in a session: {_difference(old.instructions, new.instructions)}"
            elif old.tools != new.tools:
                remedy = "Offer the same tools in the same order each time. To forbid one, deny its calls."
                problem = "The tools change in a session."
            elif not compacted and _lines(old) != _lines(new)[: len(_lines(old))]:
                remedy = "Add with run.add_message, which lasts, and shorten in the `compact` seam."
                problem = "Messages that were sent are changed or dropped in the next request."
            else:
                continue
            self.report.add("prefix", f"{problem} That loses the provider's cache.", remedy)
            return

    async def _story(self, *, pausing: bool) -> tuple[str, int]:
        """All that the model saw and how the run ended, and the number of pauses."""
        stage = self._stage(pausing=pausing)
        result = _sound(await stage.play("apples"))
        while result.status == "paused" and result.questions and stage.pauses < MAX_PAUSES:
            result = _sound(await stage.resume(result, self.make()))
        lines = [line for request in stage.turns(result.session_id) for line in _lines(request)]
        lines.append(f"{result.status}: {result.output if result.status == 'completed' else result.stop_reason}")
        return "\n".join(lines).replace(result.run_id, "RUN").replace(result.session_id, "SESSION"), stage.pauses

    async def _resume(self) -> None:
        before, _ = await self._story(pausing=False)
        resumed, pauses = await self._story(pausing=True)
        if not pauses:
            self.report.skip("It lets no run reach a pause.", "resume")
        elif resumed != before:
            after, _ = await self._story(pausing=False)
            again, _ = await self._story(pausing=True)
            if (before, resumed) != (after, again):
                self.report.skip("What it says differs from run to run, so there is nothing to compare.", "resume")
                return
            self.report.add(
                "resume",
                f"A run goes differently when a new instance resumes it: {_difference(before, resumed)}",
                f"{_KEEP} A resume enters wrap_run and the paused hook again: put what happens once in run.step.",
            )

    async def _concurrency(self) -> None:
        stage, words = self._stage(plugins := self.make()), {"first": "quinces", "second": "damsons"}
        results: dict[str, RunResult[Any]] = {}
        waiting: list[anyio.Event] = []

        async def in_step() -> None:
            if waiting:
                waiting.pop().set()
                return
            waiting.append(arrival := anyio.Event())
            with anyio.move_on_after(2):  # the plugin may let only one run through at a time
                await arrival.wait()
            if arrival in waiting:
                waiting.remove(arrival)

        async def play(tenant: str) -> None:
            results[tenant] = await stage.play(words[tenant], tenant=tenant)

        async with stage.agent:
            _sound(await stage.play("apples"))  # which fills any cache
            before, stage.on_model = remembered(plugins[-1]), in_step
            async with anyio.create_task_group() as tasks:
                for tenant in words:
                    tasks.start_soon(play, tenant)
            after, journal = remembered(plugins[-1]), await stage.agent.journal()
            for tenant, other in zip(words, reversed(words), strict=True):
                session = _sound(results[tenant]).session_id
                seen = [(r.instructions, _lines(r)) for r in stage.turns(session)], await journal.read(tenant, session)
                if words[other] in repr((seen[0], list(seen[1]))):
                    self.report.add("concurrency", "One tenant's text turns up in another tenant's run.", _KEEP)
        if changed := [name for name, value in after.items() if before.get(name) != value]:
            self.report.add("concurrency", f"Runs change {', '.join(changed)}, which all runs share.", _KEEP)

    async def _cancel(self) -> None:
        for moment, label in (("on_model", "a model call"), ("on_tool", "a tool call")):
            stage = self._stage()
            if not await self._cancel_once(stage, moment, label):  # which also opens what is opened only once
                if moment == "on_model":
                    self.report.skip("It lets no run reach the model, where it would be cancelled.", "cancel")
                continue
            leaks = set(counts := held(self.scratch.temporary))
            for _ in range(2):  # a leak grows each time, which chance does not
                await self._cancel_once(stage, moment, label)
                for patience in (0.01, 0.1, 0.4, 1, 0):
                    now = held(self.scratch.temporary)
                    if not (leaks := {kind for kind in leaks if now.get(kind, 0) > counts.get(kind, 0)}):
                        break
                    gc.collect()
                    await anyio.sleep(patience)
                if not leaks:
                    break
                counts = now
            for kind in sorted(leaks):
                self.report.add("cancel", f"Each cancel during {label} leaves {kind}.", _CLEAN)
            if leaks:
                return
            _sound(await stage.play("pears"))

    async def _cancel_once(self, stage: Stage, moment: str, label: str) -> bool:
        """Whether the run got as far as that moment."""
        stream, reached = stage.start("apples"), []

        async def cancel() -> None:
            setattr(stage, moment, None)
            reached.append(True)
            stream.cancel()
            await anyio.sleep_forever()

        setattr(stage, moment, cancel)
        async with stream:
            result = _sound(await stream.wait())
        if reached and result.status != "cancelled":
            self.report.add("cancel", f"A run that is cancelled during {label} ends as {result.status}.", _CLEAN)
        return bool(reached)


def _sound(result: RunResult[Any]) -> RunResult[Any]:
    if result.status == "failed":
        error = result.exception
        raise error if isinstance(error, Exception) else RuntimeError(result.error)
    return result


def _lines(request: Request) -> list[str]:
    return [_line(message) for message in request.messages]


def _line(message: Message) -> str:
    """Without the calls' ids, which are random."""
    words = [
        f"{part.name}({json.dumps(part.arguments)})" if isinstance(part, Call) else part.text
        for part in message.parts
        if isinstance(part, Call | Text | ToolResult)
    ]
    return f"{message.role}: {' '.join(words)}"


def _difference(old: str, new: str) -> str:
    pairs = zip_longest(old.splitlines(), new.splitlines(), fillvalue="")
    was, now = next((pair for pair in pairs if pair[0] != pair[1]), (old, new))
    return f"{was!r:.160} becomes {now!r:.160}."
