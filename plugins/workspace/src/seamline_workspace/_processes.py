"""One command's processes, from spawning them to seeing that none is left."""

import math
import os
import signal
import subprocess
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from io import FileIO

import anyio
from anyio.abc import Process

from seamline import ToolError
from seamline_workspace._executor import Command, Executor, Launch
from seamline_workspace._output import Output

_GRACE = 1.0
_PATIENCE = 5.0
_READ = 65_536
_LAST_READS = 16  # a pipe holds 1 MB at most
# Waits until its input closes, which also happens when this process is killed. It then kills the command's group and,
# where there is a /proc, whatever left the group but still has the command's mark ($1) in its environment.
_REAPER = """
read -r group; read -r _
[ -z "$group" ] || kill -s KILL -- "-$group"
for _ in 1 2 3 4 5; do
    left=$(grep -lasF -e "$1" /proc/[0-9]*/environ)
    [ -n "$left" ] || break
    for file in $left; do file=${file#/proc/}; kill -s KILL "${file%/environ}"; done
done
"""


class Job:
    """`run` has a task of its own, which nothing cancels. The other methods are for the tools."""

    def __init__(self, executor: Executor, command: Command, max_output: int, fed: bool) -> None:
        self._mark = os.urandom(12).hex()
        self.command = replace(command, environment={**command.environment, "SEAMLINE_COMMAND": self._mark})
        self._executor, self._max_output, self._fed = executor, max_output, fed
        self._input: FileIO | None = None
        self._watching = anyio.CancelScope()
        self.output = Output()
        self.started, self.ended = anyio.Event(), anyio.Event()
        self.status: int | None = None
        self.killed = self.explanation = ""
        self.error: Exception | None = None

    def stop(self, why: str = "Stopped") -> None:
        if self.status is None and not self.killed:
            self.killed = why
            self._watching.cancel()

    async def finish(self) -> None:
        self.stop()
        with anyio.CancelScope(shield=True):
            await self.ended.wait()

    async def feed(self, data: bytes, close: bool) -> None:
        pipe, sent = self._input, 0
        with anyio.move_on_after(_PATIENCE):
            while sent < len(data):
                try:
                    if pipe is None or pipe.closed:
                        raise BrokenPipeError
                    sent += os.write(pipe.fileno(), data[sent:])
                except BlockingIOError:
                    await anyio.sleep(0.02)
                except BrokenPipeError:
                    raise ToolError("The command's input is closed. Use shell_poll to see how it ended.") from None
        if sent < len(data):
            raise ToolError(f"The command is not reading its input: {sent:,} of {len(data):,} bytes were sent.")
        if close and pipe:
            pipe.close()

    async def run(self) -> None:
        try:
            with anyio.CancelScope(shield=True):
                async with self._executor.launch(self.command) as launch:
                    if not self.killed:
                        await self._supervise(launch)
                    if launch.explain:
                        status = -signal.SIGTERM if self.killed or self.status is None else self.status
                        self.explanation = await launch.explain(status) or ""
        except Exception as error:
            self.error = error
        finally:
            self.started.set()
            self.ended.set()

    async def _supervise(self, launch: Launch) -> None:
        # The pipes are our own, so that waiting for a process never waits for those that inherited its output.
        async with AsyncExitStack() as stack:
            reading, writing = _pipe(stack)
            os.set_blocking(reading.fileno(), False)
            stack.callback(self._drain, reading)
            orders, lifeline = _pipe(stack)
            reaper = await anyio.open_process(
                ["/bin/sh", "-c", _REAPER, "reaper", self._mark],
                stdin=orders,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={"PATH": os.defpath},
                start_new_session=True,
            )
            stack.push_async_callback(_collect, reaper)
            stack.callback(lifeline.close)
            stdin, self._input = _pipe(stack)
            os.set_blocking(self._input.fileno(), False)
            try:
                process = await anyio.open_process(
                    list(launch.argv),
                    stdin=stdin if self._fed else subprocess.DEVNULL,
                    stdout=writing,
                    stderr=writing,
                    cwd=launch.folder,
                    env=launch.environment,
                    pass_fds=launch.pass_fds,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                raise ToolError(f"The command could not be started: {error}.") from error
            stack.push_async_callback(_collect, process)
            stack.callback(_signal, process, signal.SIGKILL)
            lifeline.write(b"%d\n" % process.pid)
            stdin.close()
            writing.close()
            self.started.set()
            await self._watch(process, reading, min(launch.timeout or math.inf, self.command.timeout or math.inf))

    async def _watch(self, process: Process, reading: FileIO, seconds: float) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._pump, reading)
            with self._watching, anyio.move_on_after(seconds):
                self.status = await process.wait()
            if self.status is None:
                self.stop(f"Timed out after {seconds:g} s, and was killed")
                _signal(process, signal.SIGTERM)
                with anyio.move_on_after(_GRACE):
                    await process.wait()
            tasks.cancel_scope.cancel()

    async def _pump(self, reading: FileIO) -> None:
        while True:
            await anyio.wait_readable(reading)
            if (data := reading.read(_READ)) == b"":
                return
            self.output.add(data or b"")
            if self.output.total > self._max_output:
                self.stop(f"Printed over {self._max_output:,} bytes, and was killed")

    def _drain(self, reading: FileIO) -> None:
        for _ in range(_LAST_READS):
            if not (data := reading.read(_READ)):
                break
            self.output.add(data)


def _pipe(stack: AsyncExitStack) -> tuple[FileIO, FileIO]:
    reading, writing = os.pipe()
    return stack.enter_context(FileIO(reading, "r")), stack.enter_context(FileIO(writing, "w"))


def _signal(process: Process, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


async def _collect(process: Process) -> None:
    with anyio.move_on_after(_PATIENCE):
        await process.wait()
        await process.aclose()
