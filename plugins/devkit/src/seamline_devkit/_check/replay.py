"""The check that a replay works, and leaves the outside world alone."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from seamline import Message, ModelInfo, Plugin, Request, Response, Run, RunResult, Text, ToolCall, ToolResult
from seamline import entries as e
from seamline.journal import MemoryJournal, Recording
from seamline.testing import say
from seamline_devkit._check.frames import culprit
from seamline_devkit._check.report import Report, told
from seamline_devkit._check.scratch import NETWORK_EVENTS, Scratch
from seamline_devkit._check.stage import Stage, agree, script_for

_LEAVE_ALONE = "Do that inside `await run.step(...)`, which a replay does not repeat, or only `if not run.replaying`."
NO_LIFESPAN = "While `run.replaying` no lifespan is open, so `run.resource` is None. Use it in a step, or do without."
_PROGRAM_EVENTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.exec")
_FILE_EVENTS = ("os.remove", "os.rename", "os.rmdir", "os.truncate", "os.symlink", "os.link", "shutil.rmtree")
_WRITING = os.O_WRONLY | os.O_RDWR


async def check_replay(report: Report, stage: Stage, plugin: Plugin, scratch: Scratch) -> None:
    entries: Sequence[e.Entry] = ()
    with suppress(Exception):  # if its hooks need the network, a replay can still show that it uses it too
        async with stage.agent:
            live = await stage.play("apples")
            entries = await (await stage.agent.journal()).read("", live.session_id)
    recording = _Recording(entries)

    def on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        effect = _effect(event, arguments, scratch)
        place = effect and culprit(sys._getframe(1), type(plugin))
        if place:
            report.add("replay", f"{place} {effect} in a replay, as under `kernel replay`.", _LEAVE_ALONE)

    before = scratch.stamps()
    with scratch.listening(on_audit_event):
        result: RunResult[Any] = await stage.play("apples", recording=recording, approver=agree)
    after = scratch.stamps()
    if report.status("replay") == "failed":
        return
    # This finds what no audit event tells of, such as a write to a database or to a file that was already open.
    changed = sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))
    if changed:
        report.add("replay", f"A replay, as under `kernel replay`, changes the file {changed[0].name}.", _LEAVE_ALONE)
    elif result.exception and recording.is_whole:
        report.add("replay", f"A replay fails: {told(result.exception)}", NO_LIFESPAN)


def _effect(event: str, arguments: tuple[Any, ...], scratch: Scratch) -> str | None:
    if event in NETWORK_EVENTS:
        return "uses the network"
    if event in _PROGRAM_EVENTS:
        return "starts a program"
    changes_a_file = event in _FILE_EVENTS or (event == "open" and arguments[2] & _WRITING)
    if not changes_a_file or isinstance(arguments[0], int):
        return None
    path = Path(os.fsdecode(arguments[0]))
    # A relative path is in the scratch folder, where a change shows anyway, or in a folder that is being removed.
    if not path.is_absolute() and event != "open":
        return None
    if path == Path(os.devnull) or path.is_relative_to(scratch.temporary):
        return None
    return f"changes the file {path.name}"


class _Recording(Recording):
    """The stage's script, with the calls' ids and the steps' values of a run that followed it."""

    def __init__(self, entries: Sequence[e.Entry]) -> None:
        self.journal = MemoryJournal()
        self.is_whole = any(isinstance(entry, e.RunEnded) and entry.status != "failed" for entry in entries)
        self._values = {entry.key: entry.value for entry in entries if isinstance(entry, e.StepFinished)}
        self._replies = [entry.message for entry in entries if isinstance(entry, e.Replied)]
        if not self.is_whole:
            self._replies = [Message("assistant", (call,)) for call in script_for("apples")[:-1]]

    async def reply(self, run: Run, request: Request, key: str | None) -> Response:
        if key is None and self._replies:
            return Response(self._replies.pop(0))
        return say("Done.")

    async def model_info(self, model: str) -> ModelInfo:
        return ModelInfo()

    async def result(self, run: Run, call: ToolCall) -> ToolResult:
        return ToolResult((Text("It says apples."),))

    async def value(self, run: Run, key: str) -> Any:
        self.is_whole = self.is_whole and key in self._values
        return self._values.get(key)

    def tools(self, run_id: str, plugin: str) -> Iterable[Any]:
        return ()
