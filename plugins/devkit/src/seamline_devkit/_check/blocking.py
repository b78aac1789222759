"""The check that no hook holds up the event loop, which all runs share."""

from __future__ import annotations

import _socket
import builtins
import inspect
import os
import subprocess
import sys
import time
from types import CodeType, FrameType
from typing import Any

from seamline import Plugin, hooks_of
from seamline_devkit._check.frames import culprit
from seamline_devkit._check.report import Report
from seamline_devkit._check.stage import Stage

MAX_STALL_SECONDS = 0.25
_ROUNDS = 3  # a first run may import or fill a cache, and a busy machine may stall any one run
_IN_A_THREAD = "Make the hook async, and move that work to `await anyio.to_thread.run_sync(...)` or `run.step`."
_NETWORK = ("uses the network without awaiting", "Use an async client, such as the `http` plugin's, in an async hook.")
_PROGRAM = ("waits for a program", "Use `await anyio.run_process(...)` in an async hook.")
_BLOCKING_BUILTINS = {
    time.sleep: ("calls time.sleep", "Use `await anyio.sleep(...)` in an async hook."),
    builtins.input: ("calls input()", "Use `await run.ask(...)`, which works in every front end."),
    os.system: _PROGRAM,
    _socket.getaddrinfo: _NETWORK,
    _socket.gethostbyname: _NETWORK,
}
_WAITS_FOR_A_PROGRAM = (subprocess.Popen.wait.__code__, subprocess.Popen.communicate.__code__)


async def check_blocking(report: Report, stage: Stage, plugin: Plugin) -> None:
    """Calls that are known to block are found at once. Any other stall must come in every round."""
    slow = {inspect.unwrap(getattr(plugin, hook.method)).__code__ for hook in hooks_of(plugin)}
    for _ in range(_ROUNDS):
        profile = _Profile(report, type(plugin), slow)
        sys.setprofile(profile)  # for this thread only, so work in a thread is not seen
        try:
            await stage.play("apples")
        finally:
            sys.setprofile(None)
        slow = profile.slow
        if not slow or report.status("blocking") == "failed":
            return
    for name in sorted(code.co_qualname for code in slow):
        problem = f"{name} holds up every other run for more than {MAX_STALL_SECONDS} seconds at a time."
        report.add("blocking", problem, _IN_A_THREAD)


class _Profile:
    """Python calls it as each function begins and ends, and as a coroutine is resumed and suspended."""

    def __init__(self, report: Report, cls: type[Plugin], timed: set[CodeType]) -> None:
        self.slow: set[CodeType] = set()
        self._report = report
        self._cls = cls
        self._timed = {id(code) for code in timed}  # hashing a code object is slow
        self._began: dict[FrameType, float] = {}

    def __call__(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            owner = getattr(function, "__self__", None)
            if function in _BLOCKING_BUILTINS:
                self._found(frame, *_BLOCKING_BUILTINS[function])
            elif isinstance(owner, _socket.socket) and function.__name__ == "connect" and owner.getblocking():
                self._found(frame, *_NETWORK)
        elif event == "call":
            if frame.f_code in _WAITS_FOR_A_PROGRAM:
                self._found(frame, *_PROGRAM)
            elif id(frame.f_code) in self._timed:
                self._began[frame] = time.monotonic()
        elif event == "return" and frame in self._began:
            seconds = time.monotonic() - self._began.pop(frame)
            if seconds > MAX_STALL_SECONDS:
                self.slow.add(frame.f_code)

    def _found(self, frame: FrameType, what: str, remedy: str) -> None:
        place = culprit(frame, self._cls)
        if place:
            self._report.add("blocking", f"{place} {what} on the event loop, which holds up every other run.", remedy)
