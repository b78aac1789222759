"""The chat without a terminal: a line in, an answer out, and everything else on standard error."""

import io
import signal
import sys
from collections.abc import Sequence

import anyio
from anyio.abc import TaskStatus
from rich.console import Console, RenderableType
from rich.text import Text

from seamline import ConfigError, Question, decode_text
from seamline.cli import print_json, result_json, say, write
from seamline_chat._commands import OWN, obey
from seamline_chat._state import ChatState
from seamline_frontend import Move

MAX_LINE_BYTES = 20_000_000
_STATUS = {"completed": 0, "failed": 1, "paused": 3, "running": 3, "stopped": 4, "cancelled": 130}


class _Plain:
    attended = False

    def __init__(self, as_json: bool) -> None:
        self._write, self._pieces = say if as_json else write, list[str]()

    def show(self, item: RenderableType) -> None:
        Console(file=(text := io.StringIO()), width=120, color_system=None).print(
            item, soft_wrap=isinstance(item, Text)
        )
        say("\n".join(line.rstrip() for line in text.getvalue().splitlines()))

    def link(self, line: str) -> None:
        say(line)

    def stream(self, piece: str, *, reasoning: bool = False) -> None:
        if reasoning:
            say(piece, end="")
        else:
            self._pieces.append(piece)

    def settle(self, *, keep: bool = True) -> None:
        text, self._pieces = "".join(self._pieces), []
        if keep and text:
            self._write(text.removesuffix("\n"))

    def redraw(self) -> None:
        """Nothing stays in view without a terminal."""

    def draft(self, text: str) -> None:
        say(text)

    def remember_typed(self, keep: bool) -> None:
        """There is no history without a terminal."""

    async def ask(self, question: Question) -> None:
        """A line that was written before the question is no answer to it."""

    async def ask_for_plugin(self, text: str, choices: Sequence[str], default: str) -> None:
        say(f"Not answered, since that needs a terminal: {text}")


async def _stop_on_signal(state: ChatState, reading: anyio.CancelScope, *, task_status: TaskStatus[None]) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM) as signals:
        task_status.started()
        async for _ in signals:
            state.leave()
            reading.cancel()


async def _obey_lines(state: ChatState) -> None:
    """The first run that does not complete, or command that fails, ends the chat: later lines may count on it."""
    while not _exit_status(state) and not state.leaving:
        data = await anyio.to_thread.run_sync(sys.stdin.buffer.readline, MAX_LINE_BYTES + 1, abandon_on_cancel=True)
        if not data:
            break
        if len(data) > MAX_LINE_BYTES:
            raise ConfigError(f"A line is longer than {MAX_LINE_BYTES:,} bytes. Have a tool read it in parts.")
        line = decode_text(data, "Standard input").strip()
        if line:
            await obey(state, line)
            await state.wait()


def _exit_status(state: ChatState) -> int:
    if state.result is None:
        return 0
    return 2 if isinstance(state.result.exception, ConfigError) else _STATUS[state.result.status]


async def converse(state: ChatState, session_id: str | None, latest: bool) -> int:
    say("Reading a message or command from each line of standard input. Questions need a terminal, so they pause.")
    async with state.opened(_Plain(state.options.as_json), OWN), anyio.create_task_group() as tasks:
        start = Move("start", target=await state.first_session(session_id, latest))
        await state.enter(start.target)
        with anyio.CancelScope() as reading:
            if sys.platform != "win32":
                await tasks.start(_stop_on_signal, state, reading)
            await state.announce(start)
            try:
                await state.wait()
                await _obey_lines(state)
            except Exception:  # the failure of a command ends the chat, which is still an exit
                await state.exit()
                raise
        await state.exit()
        tasks.cancel_scope.cancel()
    if state.options.as_json:
        nothing = {"status": "completed", "session_id": state.session_id, "output": None, "error": None}
        print_json(result_json(state.result) if state.result else nothing)
    return _exit_status(state)
