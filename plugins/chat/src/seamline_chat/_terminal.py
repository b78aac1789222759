"""The chat on a terminal: the transcript scrolls away above a prompt that is always open."""

import json
import math
import os
import shlex
import signal
import sys
from collections.abc import Awaitable, Sequence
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

from seamline import Answer, ConfigError, Question
from seamline.cli import printable, say, typed_answer
from seamline_chat._commands import OWN, obey
from seamline_chat._completion import ChatCompleter
from seamline_chat._drawing import pinned_lines
from seamline_chat._history import PrivateHistory
from seamline_chat._printer import Intercept, Printer
from seamline_chat._state import ChatState
from seamline_chat._wording import plain, question_lines, short, usage_line
from seamline_frontend import Move, is_command, problem

READING_TIME = 0.4  # seconds with the question on the screen and nothing typed, before a line can answer it
_OWN_ROWS = 4  # that the hint, the prompt and the status lines take below a question
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_EDIT = ("e", "edit")
_SHORT_ANSWERS = ("y", "yes", "n", "no", "a", "always", *_EDIT)


@dataclass
class _Asking:
    question: Question
    default: str | None = None  # only a plugin's question, from outside a run, has one
    drawn: bool = False
    height: int = 0  # in rows of the screen
    over: anyio.Event = field(default_factory=anyio.Event)
    armed: bool = False
    answer: Answer | None = None


class _Terminal(Printer):
    """Whether a line is an answer is settled by its first character, and the prompt always says which it is."""

    attended = True

    def __init__(self, state: ChatState) -> None:
        self.state = state
        self._one_question = anyio.Lock()
        self._title = ""
        self.asking: _Asking | None = None
        self.addressee: _Asking | None = None  # of the line that is being typed
        self.obeying: anyio.CancelScope | None = None
        self.typed, self.waiting = anyio.create_memory_object_stream[str](math.inf)
        self._was_empty, self._left, self._quiet_since = True, False, 0.0
        self._history = PrivateHistory()
        self.buffer = Buffer(
            history=self._history,
            completer=ChatCompleter(state),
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
        super().__init__(self.app.invalidate, lambda text: state.view.extensions.render_reply(text))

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
        status = Window(
            FormattedTextControl(self._status),
            height=Dimension(min=1, max=2),
            dont_extend_height=True,
            style="fg:ansibrightblack",
        )
        has_news = Condition(lambda: bool(self.state.busy or self.obeying or self.asking or self.state.view.pinned))
        return Layout(HSplit([ConditionalContainer(live, has_news), line, search, CompletionsMenu(8), status]), line)

    def _print_above(self, app: Application[None]) -> None:
        if text := self.take():
            app.renderer.erase()
            app.output.write_raw(text.replace("\n", "\r\n"))
        if self.asking:
            self.asking.drawn = True
        self.set_title(" · ".join(status.text for status in self.state.view.statuses if status.title))

    def set_title(self, title: str) -> None:
        if title != self._title:
            self._title = title
            self.app.output.set_title(printable(title))

    def redraw(self) -> None:
        self.app.invalidate()

    def draft(self, text: str) -> None:
        """After what is there already, so that nothing that the user has typed is lost."""
        if self._target():  # the line would be taken for an answer
            self.show(plain(text))
        else:
            self.buffer.document = Document("\n".join(filter(None, [self.buffer.text, printable(text)])))

    def _live(self) -> ANSI:
        state, view, now = self.state, self.state.view, anyio.current_time()
        if asking := self.asking:
            if self.buffer.text and self.addressee is not asking:
                hint = "Send or clear this line first: it is not an answer."
            elif asking.question.kind == "approval":
                always = "a always, " if asking.question.offer else ""
                edit = "e edits, " if asking.question.arguments else ""
                hint = f"y approves, {always}{edit}n denies, or type why not."
            elif asking.question.kind == "result":
                hint = "Type the tool's result as JSON, or n to refuse."
            elif asking.question.choices:
                hint = "Type a choice, or its number."
                if asking.default:
                    hint += f" Enter takes {asking.default}."
            else:
                hint = "Type your answer."
            way_out = "Ctrl-D: later." if asking.default is None else "Ctrl-C backs out."
            lines = self.lines(plain(f"{hint} {way_out}", "dim"))
            if asking.height + _OWN_ROWS > self.app.output.get_size().rows:
                warning = f"The question has {asking.height} lines. Scroll up to read its start before you answer."
                lines = self.lines(plain(warning, "bold yellow")) + lines
            return ANSI("\n".join(lines))
        doing = ", ".join(view.calls.values()) if view.calls and view.activity == "Working" else view.activity
        doing = f"{'Leaving' if state.leaving else short(doing, 40)} {now - state.began:.0f}s · type to steer"
        spinner = f"{_SPINNER[int(now * 5) % len(_SPINNER)]} {doing if state.busy else 'Working'} · Ctrl-C cancels"
        items = [line for panel, content in view.pinned for line in pinned_lines(panel, content, expanded=state.busy)]
        if state.busy or self.obeying:
            items.append(plain(spinner, "cyan"))
        for item in items:
            item.truncate(self.app.output.get_size().columns, overflow="ellipsis")
        lines = [*self.preview(), *(self.lines(item)[0] for item in items)]
        return ANSI("\n".join(lines[-max(1, self.app.output.get_size().rows - 5) :]))

    def _target(self) -> _Asking | None:
        if self.buffer.text:
            return self.addressee
        return self.asking if self.asking and self.asking.armed else None

    def _label(self) -> StyleAndTextTuples:
        if (asking := self._target()) is None:
            return [("bold fg:ansicyan", "› ")]
        if asking.question.kind == "result":
            return [("bold fg:ansiyellow", "Result: ")]
        choices = "y/n/a" if asking.question.offer else "y/n"
        return [("bold fg:ansiyellow", f"Approve? [{choices}] " if asking.question.kind == "approval" else "Answer: ")]

    def _status(self) -> str:
        state = self.state
        parts = [
            short(state.agent.model or "no model", 40),
            *(modes.current for modes in state.view.extensions.modes.values()),
        ]
        parts += [usage_line(state.view.usage), *([f"{len(state.images)} image(s)"] if state.images else [])]
        own = " · ".join([*parts, "/help"])
        added = " · ".join(status.text for status in state.view.statuses if not status.title)
        # The plugins' part has a line of its own, so that it cannot push the mode and the cost out of view.
        return printable("\n".join(filter(None, [added, own])))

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
        return [name for name in self.state.commands if self.buffer.text and f"/{name}".startswith(self.buffer.text)]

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
        elif not text and not (target and target.default is not None):
            self._clear()
        elif target and not (is_command(text) and text[1:].split()[0] in self.state.commands):
            self._clear()
            if target is self.asking:
                self._answer(target, text)
            else:
                note(f"That question is no longer open, so this was not sent: {text}", "yellow")
        elif self.asking and text.lower() in _SHORT_ANSWERS:
            self._clear()
            note(f"'{text}' was typed before the question could be read, so it is no answer.", "yellow")
        else:
            self._clear(remember=True)
            note("\n› " + text.replace("\n", "\n  "), "bold")
            self.typed.send_nowait(text)

    def _answer(self, asking: _Asking, text: str) -> None:
        question = asking.question
        if question.kind == "approval" and question.arguments and text.lower() in _EDIT:
            self._offer_to_edit(asking, f"e {json.dumps(question.arguments, ensure_ascii=False)}")
            return
        try:
            answer = typed_answer(question, text or (asking.default if question.choices else "") or "")
        except ConfigError as error:
            self.state.view.note(str(error), "yellow")
            if "{" in text or question.kind == "result":  # a slip in JSON should not mean typing it all again
                self._offer_to_edit(asking, text)
            return
        if question.kind == "input":
            self.state.view.note(f"  {answer.value}", "bold")
        asking.answer = answer
        self.asking = None
        asking.over.set()

    def _offer_to_edit(self, asking: _Asking, text: str) -> None:
        self.buffer.document = Document(printable(text))
        self.addressee = asking

    def _back_out(self) -> bool:
        """Leave a plugin's question without an answer. False if none is open."""
        asking = self.asking
        if asking is None or asking.default is None:
            return False
        if self.addressee is asking:
            self._clear()
        self.asking = None
        asking.over.set()
        return True

    def _interrupt(self) -> None:
        if self._back_out():
            return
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
        self._back_out()
        if self.obeying:
            self.obeying.cancel()
        self.typed.send_nowait("")

    def remember_typed(self, keep: bool) -> None:
        self._history.settle(keep, self.state.tenant, self.state.session_id)

    # Tasks

    async def ask(self, question: Question) -> Answer | None:
        return await self._put(_Asking(question))

    async def ask_for_plugin(self, text: str, choices: Sequence[str], default: str) -> str | None:
        answer = await self._put(_Asking(Question("", "input", text, choices=tuple(choices)), default))
        return None if answer is None else str(answer.value)

    async def _put(self, asking: _Asking) -> Answer | None:
        async with self._one_question:
            if self._left:
                return None
            for line in question_lines(asking.question):
                self.show(line)
                asking.height += len(self.lines(line))
            self.state.view.last_detail = asking.question.detail
            self.asking = asking
            try:
                await self._arm(asking)
                await asking.over.wait()
                return asking.answer
            finally:
                self.asking = None
                self.app.invalidate()

    async def _arm(self, asking: _Asking) -> None:
        """Wait until the question can have been read. From then on a new line is its answer."""
        self._quiet_since = anyio.current_time()
        while not asking.over.is_set():
            if not asking.drawn:
                self._quiet_since = anyio.current_time()
            elif not self.buffer.text and anyio.current_time() >= self._quiet_since + READING_TIME:
                asking.armed = True
                if asking.default and not asking.question.choices:
                    self.buffer.document = Document(printable(asking.default))
                self.app.invalidate()
                return
            await anyio.sleep(0.05)

    async def _obey(self, work: Awaitable[None]) -> None:
        with anyio.CancelScope() as self.obeying:
            try:
                await work
            except Exception as error:
                self.state.view.note(problem(error), "red")
        if self.obeying.cancelled_caught:
            self.state.view.note("Cancelled.", "yellow")
        self.obeying = None
        self.app.invalidate()

    async def obey_lines(self, start: Move) -> None:
        await self._obey(self.state.announce(start))
        if not self.state.leaving:
            await self.state.offer_unfinished()
        while not self.state.leaving:
            if line := await self.waiting.receive():
                await self._obey(obey(self.state, line))
                if not self.state.busy and not self.waiting.statistics().current_buffer_used:
                    self.remember_typed(True)  # it was a command, which no guardrail judges
        self.leave()
        await self._obey(self.state.exit())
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
            async with state.opened(terminal, OWN), anyio.create_task_group() as tasks:
                terminal.show(Text.assemble(plain(state.agent.name, "bold"), plain(f" · {state.agent.model}", "dim")))
                if not state.durable:
                    state.view.note("This agent keeps sessions only in memory. To keep and share them, add -p sqlite.")
                start = Move("start", target=await state.first_session(session_id, latest))
                await state.enter(start.target)
                await tasks.start(terminal.draw)
                tasks.start_soon(terminal.animate)
                if sys.platform != "win32":
                    tasks.start_soon(terminal.obey_signals)
                await terminal.obey_lines(start)
                state.view.statuses = []
                terminal.set_title("")
                kept = state.durable and await state.conversation.last_run()
                tasks.cancel_scope.cancel()
    finally:
        _forget_if_closed(terminals)
        sys.stdout.write(terminal.take())
        sys.stdout.flush()
    if kept:
        say(f"To continue: kernel chat --session={shlex.quote(state.session_id)}{state.options.flags(state.tenant)}")
    return 3 if state.result and state.result.status == "paused" else 0
