"""What streams and `on_event` hooks receive."""

from __future__ import annotations

from dataclasses import field
from typing import TYPE_CHECKING, Any

from seamline._values.messages import Message, ToolResult
from seamline._values.models import Usage
from seamline._values.records import Record
from seamline._values.verdicts import Answer, Question

if TYPE_CHECKING:
    from seamline._values.result import RunResult


class Event(Record):
    """`path` names the agents from the root's child down to the one that spoke. It is empty for the root."""

    run_id: str = field(default="", kw_only=True)
    path: tuple[str, ...] = field(default=(), kw_only=True)


class Started(Event):
    """A child in the `foreground` has the conversation: its text is the answer, which its parent then repeats."""

    session_id: str
    resumed: bool
    foreground: bool = False


class TextDelta(Event):
    text: str


class ReasoningDelta(Event):
    text: str


class ArgumentsDelta(Event):
    """A piece of a call's arguments. Only an `on_delta` watcher in `wrap_model_call` sees these."""

    text: str


class Discard(Event):
    """Drop the text and reasoning streamed so far in this turn: they are not part of the reply."""


class UsageCounted(Event):
    usage: Usage
    model: str


class Reply(Event):
    message: Message


class MessageRefused(Event):
    """A guardrail denied a steering message or a follow-up. The run goes on without it."""

    reason: str


class ToolStarted(Event):
    call_id: str
    name: str
    arguments: dict[str, Any]


class ToolProgress(Event):
    call_id: str
    text: str
    fraction: float | None = None


class ToolFinished(Event):
    """A call has its result. One that was denied or invalid has had no `ToolStarted`."""

    result: ToolResult


class QuestionAsked(Event):
    question: Question


class QuestionAnswered(Event):
    question: Question
    answer: Answer


class Notice(Event):
    """A plugin's own event."""

    plugin: str
    name: str
    data: Any = None


class ChildFinished(Event):
    result: RunResult[Any]


class Finished(Event):
    """The terminal event: always the last, and the only one, whatever the status."""

    result: RunResult[Any]
