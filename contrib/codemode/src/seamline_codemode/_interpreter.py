"""One script's Monty process. Monty's calls block, so each is made in a thread."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import anyio
import pydantic_monty as monty

from seamline_codemode._limits import MAX_EXCHANGES, Aborted, Limits

T = TypeVar("T")

MAKE_CALL, AWAIT_CALL = "_make_call", "_await_call"
SCRIPT_FILE = "<python-input-1>"  # what Monty calls a session's second piece of code

# Monty would start a host's function when it is called. These make it start when it is awaited, as in Python.
# Arguments leave as JSON, so that writing them out counts against the script's own memory and time.
_PRELUDE = f"""
from json import dumps as _dumps
async def _result(number):
    return await {AWAIT_CALL}(number)
def _function(name):
    def call(*positional, **keywords):
        return _result({MAKE_CALL}(name, _dumps([positional, keywords], ensure_ascii=False, allow_nan=False)))
    return call
"""


class Interpreter:
    """Runs a script from one request to the next, and keeps what it prints."""

    def __init__(self, limits: Limits) -> None:
        self.printed = ""
        self.printed_chars = 0
        self._limits = limits
        self._seconds_left = limits.timeout
        self._resources = ExitStack()
        # A limiter of its own, so that long scripts do not take the threads that the rest of the process shares.
        self._threads = anyio.CapacityLimiter(2)

    @asynccontextmanager
    async def opened(self, functions: Iterable[str]) -> AsyncIterator[None]:
        try:
            await anyio.to_thread.run_sync(self._open, functions, limiter=self._threads)
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._resources.close, limiter=self._threads)

    def _open(self, functions: Iterable[str]) -> None:
        pool = self._resources.enter_context(monty.Monty(min_processes=0, max_processes=1))
        checkout = pool.checkout(
            limits={
                "max_feed_duration_secs": self._limits.timeout,
                "max_memory": self._limits.max_memory_mb * 1_000_000,
                "max_suspensions": MAX_EXCHANGES,
            },
            # All that differs from one attempt to the next is asked of the host, which records it.
            os_policy={"datetime": "call_host", "sleep": "call_host", "random_start": "call_host"},
        )
        self._session = self._resources.enter_context(checkout)
        self._pid = self._session.worker_pid
        self._session.feed_run(_PRELUDE + "".join(f"{name} = _function({name!r})\n" for name in functions))

    async def start(self, code: str) -> monty.SyncSnapshot:
        return await self.advance(partial(self._session.feed_start, code, print_callback=self._print))

    async def advance(self, resume: Callable[[], T]) -> T:
        """Let the script run until it needs something. Monty's own time limit leaves out these exchanges' cost."""
        if self._seconds_left <= 0:
            raise Aborted(f"TimeoutError: the script computed for more than {self._limits.timeout:g} s.")
        started = time.monotonic()
        try:
            return await anyio.to_thread.run_sync(resume, abandon_on_cancel=True, limiter=self._threads)
        except anyio.get_cancelled_exc_class():
            if self._pid:  # Monty has no way to interrupt a script
                with suppress(OSError):
                    os.kill(self._pid, signal.SIGTERM)
            raise
        finally:
            self._seconds_left -= time.monotonic() - started

    def print_value(self, end: monty.MontyComplete) -> None:
        """Print the value of the script's last line. It is formatted in the sandbox, since it may be of any size."""
        value: Any = end.output
        if value is not None:
            self._print("stdout", self._session.feed_run('f"{_value}"', inputs={"_value": value}))

    def _print(self, stream: str, text: str) -> None:
        self.printed += text[: self._limits.max_chars - len(self.printed)]
        self.printed_chars += len(text)


def describe_error(error: monty.MontyError, code: str, waiting_line: int | None) -> str:
    """A traceback of the script's own lines. An error inside `gather` has none, and gets the line that waited."""
    if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
        return f"The interpreter stopped: {error}"
    frames = error.traceback()
    numbers = [frame.line for frame in frames if frame.filename == SCRIPT_FILE]
    if frames and not numbers and waiting_line:
        numbers = [waiting_line]
    source = dict(enumerate(code.split("\n"), start=1))
    lines = [f"line {number}: {source.get(number, '').strip()[:200]}" for number in numbers[-5:]]
    return "\n".join([*lines, error.display("type-msg")[:2_000]])
