"""What a terminal shows of a run while it goes on, and the questions that it asks."""

from __future__ import annotations

import json
import os
import sys
from collections import defaultdict

import anyio

from seamline import Answer, Question, events
from seamline.cli._output import say, write
from seamline.cli._results import question_text
from seamline.cli._user import user_name


class Screen:
    """One run's display. Text streams only if it is `live`: a pipe must never get a fragment that is then discarded."""

    def __init__(self, live: bool) -> None:
        self.run_has_started = False
        self.last_reply = ""  # the latest one that was streamed
        self._live = live
        self._speaker = ""  # the id of the run whose text is the answer
        self._line_is_open = False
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
            say(question_text(question))
            answer = None
            while answer is None:
                say(_invitation(question), end="")
                line = await _read_line()
                if not line:
                    say("")
                    return None
                answer = _answer(question, line.strip())
        return answer

    def _stream_text(self, event: events.Event) -> None:
        if self._live and event.run_id == self._speaker:
            if isinstance(event, events.TextDelta):
                write(event.text, end="")
                self._line_is_open = True
            elif isinstance(event, events.Reply):
                self.last_reply = event.message.text
        comes_amid_text = isinstance(event, events.TextDelta | events.ReasoningDelta | events.UsageCounted)
        if self._line_is_open and not comes_amid_text:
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
            case events.ToolStarted():
                arguments = json.dumps(event.arguments, ensure_ascii=False)
                _say_briefly(f"> {who}{event.name} {arguments}")
            case events.ToolProgress():
                _say_briefly(f"  {who}{event.text}")
            case events.ToolFinished(result=result) if result.is_error:
                _say_briefly(f"! {who}{result.name}: {result.text}")
            case events.MessageRefused():
                _say_briefly(f"! {who}{event.reason}")
            case events.Notice(data={"text": str(text)}):
                _say_briefly(f"[{who}{event.plugin}] {text}")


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
    if question.offer:
        return f"Approve? [y/N, a to always allow {question.offer}, or the reason to deny] "
    return "Approve? [y/N, or the reason to deny] "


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


def _answer(question: Question, typed: str) -> Answer | None:
    """None if the question has choices, and this is none of them."""
    by = user_name()
    word = typed.lower()
    if question.choices:
        # A choice's own text comes last, and so wins, since it may itself be a number.
        meanings = {str(number): choice for number, choice in enumerate(question.choices, 1)}
        meanings.update({choice.lower(): choice for choice in question.choices})
        if typed in question.choices:
            return Answer(typed, by=by)
        if word in meanings:
            return Answer(meanings[word], by=by)
        return None
    if question.kind == "input":
        return Answer(typed, by=by)
    if word in ("y", "yes"):
        return Answer(True, by=by)
    if word in ("a", "always") and question.offer:
        return Answer(True, by=by, always=True)
    if word in ("n", "no"):
        return Answer(False, by=by)
    return Answer(False, reason=typed, by=by)
