"""Following a run to its end, whatever becomes of the terminal.

Ctrl-C cancels the run for good. SIGTERM, SIGHUP and an output that can no longer be written all mean that the caller
has left: tools that have started are awaited, and the run stops so that it can be resumed.
"""

from __future__ import annotations

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from typing import Any, Self, TextIO, cast

import anyio
from anyio.abc import TaskStatus

from seamline import RunResult, Stream
from seamline.cli._output import discard_output, print_json, stdout_reserved
from seamline.cli._results import EXIT_STATUS, event_json
from seamline.cli._screen import Screen
from seamline.cli._user import on_terminal


class Follower:
    """One run on the terminal. Inside its `with` block, printing to a closed output raises nothing."""

    def __init__(self, as_json: bool, events: bool = False) -> None:
        self.screen = Screen(live=sys.stdout.isatty() and not as_json and not events)
        self._prints_events = events
        self._stdout = _WatchedOutput(sys.stdout, self._output_closed)
        self._stderr = _WatchedOutput(sys.stderr, self._output_closed)
        self._redirections = ExitStack()
        self._watching: tuple[asyncio.AbstractEventLoop, anyio.CancelScope] | None = None

    def __enter__(self) -> Self:
        self._redirections.enter_context(redirect_stdout(cast(TextIO, self._stdout)))
        self._redirections.enter_context(redirect_stderr(cast(TextIO, self._stderr)))
        return self

    def __exit__(self, *_: object) -> None:
        self._redirections.close()

    def follow(self, start: Callable[[Any], Stream[Any]]) -> RunResult[Any]:
        """Show the run that `start` gives, and give its result. `start` takes the approver, or None."""
        try:
            with stdout_reserved():
                return anyio.run(self._follow, start)
        finally:
            self._watching = None

    def raise_if_answer_was_lost(self) -> None:
        if self._stdout.error:
            raise self._stdout.error

    async def _follow(self, start: Callable[[Any], Stream[Any]]) -> RunResult[Any]:
        approver = self.screen.ask if on_terminal() else None
        stream = start(approver)
        watching = anyio.CancelScope()
        self._watching = (asyncio.get_running_loop(), watching)
        async with anyio.create_task_group() as tasks:
            if sys.platform != "win32":
                await tasks.start(_obey_signals, stream, watching)
            async with stream:  # leaving it before the run's end is what stops the run
                with watching:
                    await self._show(stream)
            await self._show(stream)  # what has happened since we left
            tasks.cancel_scope.cancel()
        return await stream.wait()

    async def _show(self, stream: Stream[Any]) -> None:
        async for event in stream:
            if self._prints_events:
                print_json(event_json(event))
            await self.screen.show(event)

    def _output_closed(self) -> None:
        """Stop watching the run. This may be called from a tool's thread."""
        if self._watching:
            loop, watching = self._watching
            loop.call_soon_threadsafe(watching.cancel)


async def _obey_signals(stream: Stream[Any], watching: anyio.CancelScope, *, task_status: TaskStatus[None]) -> None:
    wanted = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # under nohup, the run is meant to go on
        wanted.append(signal.SIGHUP)
    with anyio.open_signal_receiver(*wanted) as received:
        task_status.started()
        was_interrupted = False
        async for number in received:
            if number != signal.SIGINT:
                watching.cancel()
            elif was_interrupted:
                os._exit(EXIT_STATUS["cancelled"])  # the second Ctrl-C does not wait for plugins to close
            else:
                was_interrupted = True
                stream.cancel()


class _WatchedOutput:
    """A standard stream that reports a failed write to `on_closed`. Raising would cut short a tool that prints."""

    def __init__(self, stream: TextIO, on_closed: Callable[[], None]) -> None:
        self.error: OSError | None = None
        self._stream = stream
        self._on_closed = on_closed

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _attempt(self, method: Callable[..., object], *arguments: str) -> None:
        try:
            method(*arguments)
        except OSError as error:
            self.error = error
            discard_output(self._stream)
            self._on_closed()
