"""The chat on a terminal: the transcript scrolls away above a prompt that is always open."""

import math
import os
import shlex
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from typing import Any, TextIO, cast

import anyio
from prompt_toolkit import ANSI, Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import (
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.widgets import SearchToolbar
from rich.text import Text

from seamline import Answer, Question
from seamline.cli import printable, say, user_name
from seamline_chat._commands import Commands, is_command
from seamline_chat._commands.agents import modes
from seamline_chat._completion import ChatCompleter
from seamline_chat._history import PrivateHistory
from seamline_chat._printer import Intercept, Printer
from seamline_chat._state import ChatState
from seamline_chat._wording import checklist, plain, problem, question_lines, short, usage_line

READING_TIME = 0.4  # seconds with the question on the screen and nothing typed, before a line can answer it
TODO_LINES = 6
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_YES, _NO, _ALWAYS = ("y", "yes"), ("n", "no"), ("a", "always")


@dataclass
class _Asking:
    question: Question
    drawn: anyio.Event = field(default_factory=anyio.Event)
    over: anyio.Event = field(default_factory=anyio.Event)
    armed: bool = False
    answer: Answer | None = None


class _Terminal(Printer):
    """Whether a line is an answer is settled by its first character, and the prompt always says which it is."""

    attended = True

    def __init__(self, state: ChatState) -> None:
        self.state, self.commands = state, Commands(state)
        self.asking: _Asking | None = None
        self.addressee: _Asking | None = None  # of the line that is being typed
        self.obeying: anyio.CancelScope | None = None
        self.typed, self.waiting = anyio.create_memory_object_stream[str](math.inf)
        self._was_empty, self._left, self._quiet_since = True, False, 0.0
        self._history = PrivateHistory()
        self.buffer = Buffer(
            history=self._history,
            completer=ChatCompleter(self.commands),
            complete_while_typing=Condition(lambda: self.buffer.text.startswith("/")),
            on_text_changed=self._edited,
        )
        if isinstance(output := create_output(), Vt100_Output):
            output.enable_cpr = False  # the prompt takes only the rows that it needs, so its position does not matter
        self.app: Application[None] = Application(
            self._layout(),
            key_bindings=self._keys(),
            output=output,
            erase_when_done=True,
            min_redraw_interval=0.04,
            before_render=self._print_above,
        )
        super().__init__(self.app.invalidate)

    # Drawing

    def _layout(self) -> Layout:
        search = SearchToolbar()
        line = Window(
            BufferControl(self.buffer, search_buffer_control=search.control, preview_search=True),
            height=Dimension(min=1, max=12),
            wrap_lines=True,
            dont_extend_height=True,
            get_line_prefix=lambda number, wraps: [("", "  ")] if number or wraps else self._label(),
        )
        live = Window(FormattedTextControl(self._live), dont_extend_height=True)
        status = Window(FormattedTextControl(self._status), height=1, style="fg:ansibrightblack")
        busy = Condition(lambda: self.state.busy or self.obeying is not None)
        return Layout(HSplit([ConditionalContainer(live, busy), line, search, CompletionsMenu(8), status]), line)

    def _print_above(self, app: Application[None]) -> None:
        if text := self.take():
            app.renderer.erase()
            app.output.write_raw(text.replace("\n", "\r\n"))
        if self.asking:
            self.asking.drawn.set()

    def _live(self) -> ANSI:
        state, view, now = self.state, self.state.view, anyio.current_time()
        if asking := self.asking:
            if self.buffer.text and self.addressee is not asking:
                hint = "Send or clear this line first: it is not an answer."
            elif asking.question.kind == "approval":
                hint = f"y approves, {'a always, ' if asking.question.offer else ''}n denies, or type why not."
            else:
                hint = "Type your answer."
            return ANSI("\n".join(self.lines(Text(f"{hint} Ctrl-D leaves it for later.", "dim"))))
        doing = ", ".join(view.calls.values()) if view.calls and view.activity == "Working" else view.activity
        doing = f"{'Leaving' if state.leaving else short(doing, 40)} {now - state.began:.0f}s · type to steer"
        spinner = f"{_SPINNER[int(now * 5) % len(_SPINNER)]} {doing if state.busy else 'Working'} · Ctrl-C cancels"
        left = [item for item in view.todo if item["status"] in ("pending", "in_progress")]
        todo = [*checklist(view.todo if len(view.todo) <= TODO_LINES else left[:TODO_LINES])] if left else []
        lines = [*self.preview(), *(self.lines(item)[0] for item in [*todo, plain(spinner, "cyan")])]
        return ANSI("\n".join(lines[-max(1, self.app.output.get_size().rows - 5) :]))

    def _target(self) -> _Asking | None:
        if self.buffer.text:
            return self.addressee
        return self.asking if self.asking and self.asking.armed else None

    def _label(self) -> StyleAndTextTuples:
        if (asking := self._target()) is None:
            return [("bold fg:ansicyan", "› ")]
        choices = "y/n/a" if asking.question.offer else "y/n"
        return [("bold fg:ansiyellow", f"Approve? [{choices}] " if asking.question.kind == "approval" else "Answer: ")]

    def _status(self) -> str:
        state = self.state
        parts = [short(state.agent.model or "no model", 40), *(mode for mode, _ in modes(state.agent).values())]
        parts += [usage_line(state.view.usage), *([f"{len(state.images)} image(s)"] if state.images else [])]
        return printable(" · ".join([*parts, "/help"]))

    # Keys

    def _keys(self) -> KeyBindings:
        keys, typing, buffer = KeyBindings(), has_focus(self.buffer), self.buffer
        keys.add("enter", filter=typing)(lambda _: self._enter())
        keys.add("escape", "enter", filter=typing)(lambda _: buffer.insert_text("\n"))
        keys.add("tab", filter=typing & Condition(lambda: len(self._candidates()) == 1))(lambda _: self._complete())
        keys.add("c-c", filter=typing)(lambda _: self._interrupt())
        keys.add("<sigint>")(lambda _: self._interrupt())
        keys.add("c-d", filter=typing & Condition(lambda: not buffer.text))(lambda _: self.leave())
        keys.add("c-z")(lambda _: self.app.suspend_to_background())
        return keys

    def _candidates(self) -> list[str]:
        return [name for name in self.commands.known if self.buffer.text and f"/{name}".startswith(self.buffer.text)]

    def _complete(self) -> None:
        """At once, since the menu comes too late for somebody who types on."""
        self.buffer.document = Document(f"/{self._candidates()[0]} ")

    def _edited(self, buffer: Buffer) -> None:
        self._quiet_since = anyio.current_time()
        if self._was_empty:
            self.addressee = self.asking if self.asking and self.asking.armed else None
        self._was_empty = not buffer.text

    def _clear(self, *, remember: bool = False) -> None:
        self.buffer.reset(append_to_history=remember)
        self._quiet_since = anyio.current_time()
        self._was_empty, self.addressee = True, None

    def _enter(self) -> None:
        text, target, note = self.buffer.text.strip(), self._target(), self.state.view.note
        if self.buffer.document.text_before_cursor.endswith("\\"):
            self.buffer.delete_before_cursor()
            self.buffer.insert_text("\n")
            self.addressee = target
        elif not text:
            self._clear()
        elif target and not (is_command(text) and text[1:].split()[0] in self.commands.known):
            self._clear()
            if target is self.asking:
                self._answer(target, text)
            else:
                note(f"That question is no longer open, so this was not sent: {text}", "yellow")
        elif self.asking and text.lower() in (*_YES, *_NO, *_ALWAYS):
            self._clear()
            note(f"'{text}' was typed before the question could be read, so it is no answer.", "yellow")
        else:
            self._clear(remember=True)
            note("\n› " + text.replace("\n", "\n  "), "bold")
            self.typed.send_nowait(text)

    def _answer(self, asking: _Asking, text: str) -> None:
        word, by = text.lower(), user_name()
        if asking.question.kind == "input":
            self.state.view.note(f"  {text}", "bold")
            asking.answer = Answer(text, by=by)
        elif word in _ALWAYS and not asking.question.offer:
            self.state.view.note("This can be approved only once. Answer y or n.", "yellow")
            return
        elif word in (*_YES, *_ALWAYS):
            asking.answer = Answer(True, by=by, always=word in _ALWAYS)
        else:
            asking.answer = Answer(False, "" if word in _NO else text, by)
        self.asking = None
        asking.over.set()

    def _interrupt(self) -> None:
        if self.obeying:
            self.obeying.cancel()
        if self.state.busy:
            self.state.cancel()
        elif self.buffer.text:
            self._clear()
        elif not self.obeying:
            self.state.view.note("Ctrl-D or /exit leaves.")

    def leave(self) -> None:
        if self._left:
            return
        self._left = True
        self.state.leave()
        if self.obeying:
            self.obeying.cancel()
        self.typed.send_nowait("")

    def remember_typed(self, keep: bool) -> None:
        self._history.settle(keep)

    # Tasks

    async def ask(self, question: Question) -> Answer | None:
        for line in question_lines(question):
            self.show(line)
        asking = self.asking = _Asking(question)
        try:
            await asking.drawn.wait()
            self._quiet_since = anyio.current_time()
            while not asking.over.is_set() and (
                self.buffer.text or anyio.current_time() < self._quiet_since + READING_TIME
            ):
                await anyio.sleep(0.05)
            asking.armed = True
            self.app.invalidate()
            await asking.over.wait()
            return asking.answer
        finally:
            self.asking = None if self.asking is asking else self.asking
            self.app.invalidate()

    async def obey_lines(self) -> None:
        while not self.state.leaving:
            if line := await self.waiting.receive():
                with anyio.CancelScope() as self.obeying:
                    try:
                        await self.commands.obey(line)
                    except Exception as error:
                        self.state.view.note(problem(error), "red")
                if self.obeying.cancelled_caught:
                    self.state.view.note("Cancelled.", "yellow")
                self.obeying = None
                if not self.state.busy and not self.waiting.statistics().current_buffer_used:
                    self.remember_typed(True)  # it was a command, which no guardrail judges
                self.app.invalidate()
        self.leave()
        await self.state.wait()

    async def animate(self) -> None:
        while True:
            moving = (self.state.busy and not self.asking) or self.obeying
            await anyio.sleep(0.2)
            if moving:
                self.app.invalidate()

    async def obey_signals(self) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGHUP) as signals:
            async for _ in signals:
                self.leave()

    async def draw(self, *, task_status: Any) -> None:
        try:
            await self.app.run_async(pre_run=task_status.started, set_exception_handler=False)
        except (EOFError, OSError):  # the terminal is gone
            self.leave()


def _forget_if_closed(terminals: list[int]) -> None:
    """Each write to a terminal that was closed fails, and that would replace the exit status."""
    for descriptor in terminals:
        if not os.isatty(descriptor):
            with open(os.devnull, "wb") as nothing:
                os.dup2(nothing.fileno(), descriptor)


async def converse(state: ChatState, session_id: str | None, latest: bool) -> int:
    terminal, terminals = _Terminal(state), [*filter(os.isatty, (1, 2))]
    out, errors = (cast(TextIO, Intercept(terminal, descriptor)) for descriptor in (1, 2))
    try:
        with terminal.typed, terminal.waiting, redirect_stdout(out), redirect_stderr(errors):
            async with state.opened(terminal), anyio.create_task_group() as tasks:
                terminal.show(Text.assemble(plain(state.agent.name, "bold"), plain(f" · {state.agent.model}", "dim")))
                if not state.durable:
                    state.view.note("This agent keeps sessions only in memory. To keep and share them, add -p sqlite.")
                await state.enter(session_id, latest=latest)
                await terminal.commands.collect()
                await state.offer_unfinished()
                await tasks.start(terminal.draw)
                tasks.start_soon(terminal.animate)
                if sys.platform != "win32":
                    tasks.start_soon(terminal.obey_signals)
                await terminal.obey_lines()
                kept = state.durable and await state.conversation.last_run()
                tasks.cancel_scope.cancel()
    finally:
        _forget_if_closed(terminals)
        sys.stdout.write(terminal.take())
        sys.stdout.flush()
    if kept:
        say(f"To go on: kernel chat --session={shlex.quote(state.session_id)}{state.options.flags(state.tenant)}")
    return 3 if state.result and state.result.status == "paused" else 0
