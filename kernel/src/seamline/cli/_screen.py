"""What a terminal shows of a run while it goes on, and the questions that it asks."""

from __future__ import annotations

import json
import math
import os
import shutil
import sys
from collections import defaultdict

import anyio

from seamline import Answer, ConfigError, HostedUse, Question, events
from seamline.cli._answers import typed_answer
from seamline.cli._output import say, write
from seamline.cli._results import question_text, source_lines
from seamline.cli._user import discard_typed_ahead

READING_SECONDS = 0.4  # what is typed this soon after a question appears was not meant for it
MAX_DIFF_LINES = 200
_AMID_TEXT = (events.TextDelta, events.ReasoningDelta, events.ArgumentsDelta, events.PartialOutput, events.UsageCounted)


class Screen:
    """One run's display. Text streams only if it is `live`: a pipe must never get a fragment that is then discarded."""

    def __init__(self, live: bool) -> None:
        self.run_has_started = False
        self.last_reply = ""  # the latest one that was streamed
        self._live = live
        self._speaker = ""  # the id of the run whose text is the answer
        self._line_is_open = False
        self._last_detail = ""  # of the question that was last put here
        self._reached: defaultdict[str, anyio.Event] = defaultdict(anyio.Event)  # by question id
        self._in_use = anyio.Lock(fast_acquire=True)  # events wait while a person is being asked

    async def show(self, event: events.Event) -> None:
        async with self._in_use:
            self._stream_text(event)
            self._note(event)

    async def ask(self, question: Question) -> Answer | None:
        """The approver. The end of input leaves the question open, so that the run pauses."""
        await self._reached[question.id].wait()  # so that the events before the question are shown before it
        async with self._in_use:
            text = question_text(question)
            say(text)
            self._last_detail = question.detail
            _warn_if_out_of_sight(text)
            await anyio.sleep(READING_SECONDS)
            discard_typed_ahead()
            answer = None
            while answer is None:
                say(_invitation(question), end="")
                line = await _read_line()
                if not line:
                    say("")
                    return None
                try:
                    answer = typed_answer(question, line.strip())
                except ConfigError as error:
                    say(str(error))
        return answer

    def _stream_text(self, event: events.Event) -> None:
        if self._live and event.run_id == self._speaker:
            if isinstance(event, events.TextDelta):
                write(event.text, end="")
                self._line_is_open = True
            elif isinstance(event, events.Reply):
                self.last_reply = event.message.text
        if self._line_is_open and not isinstance(event, _AMID_TEXT):
            write("")
            self._line_is_open = False

    def _note(self, event: events.Event) -> None:
        who = "".join(f"{name} > " for name in event.path)
        match event:
            case events.Started():
                self.run_has_started = True
                if event.foreground or not event.path:
                    self._speaker = event.run_id
            case events.QuestionAsked():
                self._reached[event.question.id].set()
            case events.Discard() if self._live and event.run_id == self._speaker:
                say("[what was streamed of that reply is discarded]")
            case events.Reply(message=message):
                for part in message.parts:
                    if isinstance(part, HostedUse):
                        _say_briefly(f"> {who}{part.tool} (run by the provider) {part.input}")
                for line in source_lines(message.citations):
                    say(who + line)
            case events.ToolStarted():
                given = {name: value for name, value in event.arguments.items() if name not in event.defaults}
                _say_briefly(f"> {who}{event.name} {json.dumps(given, ensure_ascii=False)}")
            case events.ToolProgress():
                _say_briefly(f"  {who}{event.text}")
            case events.ToolFinished(result=result) if result.is_error:
                _say_briefly(f"! {who}{result.name}: {result.text}")
            case events.MessageRefused():
                _say_briefly(f"! {who}{event.reason}")
            case events.Notice(data={"diff": str(diff)}):
                self._show_diff(diff)
            case events.Notice(data={"text": str(text)}):
                _say_briefly(f"[{who}{event.plugin}] {text}")

    def _show_diff(self, diff: str) -> None:
        was_approved_here = "\n@@" in diff and diff.partition("\n@@")[2] in self._last_detail
        self._last_detail = ""
        if not was_approved_here:
            lines = diff.splitlines()
            say("\n".join(f"  | {line}" for line in lines[:MAX_DIFF_LINES]))
            if len(lines) > MAX_DIFF_LINES:
                say(f"  [{len(lines) - MAX_DIFF_LINES:,} more lines]")


def _warn_if_out_of_sight(text: str) -> None:
    size = shutil.get_terminal_size()
    rows = sum(math.ceil(len(line) / size.columns) or 1 for line in text.split("\n"))
    if rows > size.lines - 2:
        say(f"[This question has {rows} lines, and its start is off the screen. Scroll up before you answer.]")


def _say_briefly(text: str) -> None:
    """Say it in one line of at most 200 characters."""
    line = " ".join(text[:1000].splitlines())
    if len(line) > 200:
        line = line[:197] + "..."
    say(line)


def _invitation(question: Question) -> str:
    if question.choices:
        return f"Choose [1-{len(question.choices)}, or the choice's text]: "
    if question.kind == "input":
        return "Answer: "
    if question.kind == "result":
        return "Result, as JSON (n refuses): "
    hints = []
    if question.offer:
        hints.append(f"  a to always allow {question.offer}\n")
    if question.arguments:
        hints.append('  e {"NAME": VALUE} to approve with changed arguments\n')
    return "".join(hints) + "Approve? [y/N, or the reason to deny] "


async def _read_line() -> str:
    """A line from the terminal, or "" at the end of input. A thread would outlive a cancel, and take a line."""
    if sys.platform == "win32":  # which cannot wait on a console
        return await anyio.to_thread.run_sync(sys.stdin.readline, abandon_on_cancel=True)
    try:
        await anyio.wait_readable(sys.stdin)
        data = os.read(sys.stdin.fileno(), 65536)
    except OSError:  # the terminal has hung up
        return ""
    return data.decode(sys.stdin.encoding, "replace")
