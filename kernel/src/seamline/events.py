"""What streams and `on_event` hooks receive."""

from __future__ import annotations

from dataclasses import field
from typing import Any

from seamline._values.messages import Message, ToolResult
from seamline._values.records import Record
from seamline._values.result import RunResult
from seamline._values.usage import Usage
from seamline._values.verdicts import Answer, Question


class Event(Record):
    """Something that happened in a run. `agent` is the name of the agent that speaks.

    For a child, `path` names the agents from the root's child down to it, and `parent_call_id` is the call in its
    parent that started it, if a tool did.
    """

    run_id: str = field(default="", kw_only=True)
    path: tuple[str, ...] = field(default=(), kw_only=True)
    agent: str = field(default="", kw_only=True, compare=False)
    parent_call_id: str | None = field(default=None, kw_only=True, compare=False)


class Started(Event):
    """The start of an attempt. A child in the `foreground` has the conversation, so its text is the answer."""

    session_id: str
    resumed: bool
    foreground: bool = False


class TextDelta(Event):
    """A piece of a reply's text."""

    text: str


class ReasoningDelta(Event):
    """A piece of a reply's reasoning."""

    text: str


class ArgumentsDelta(Event):
    """A piece of a call's arguments. Joined, the pieces with one `call_id` are JSON text.

    The call has not met the gates yet. Its `ToolStarted` has the arguments that it runs with.
    """

    text: str
    call_id: str = ""
    name: str = ""


class PartialOutput(Event):
    """A typed answer as far as it has come. `value` is plain JSON, which is not validated yet and may lack fields."""

    value: Any


class Discard(Event):
    """A signal to drop all that was streamed so far in this turn: it is not part of the reply."""


class UsageCounted(Event):
    """The usage of one attempt at a model call, or what a plugin counted."""

    usage: Usage
    model: str


class Reply(Event):
    """A whole reply, once it is part of the conversation."""

    message: Message


class MessageRefused(Event):
    """A guardrail denied a steering message or a follow-up. The run goes on without it."""

    reason: str


class ToolStarted(Event):
    """A call has passed the gates, and is about to run. `defaults` names the arguments that have their default."""

    call_id: str
    name: str
    arguments: dict[str, Any]
    defaults: tuple[str, ...] = field(default=(), compare=False)


class ToolProgress(Event):
    """What a running tool reported with `run.progress`."""

    call_id: str
    text: str
    fraction: float | None = None


class ToolFinished(Event):
    """A call has its result. One that was denied or invalid has had no `ToolStarted`."""

    result: ToolResult


class QuestionAsked(Event):
    """A question that nobody has answered yet."""

    question: Question


class QuestionAnswered(Event):
    """A question with the answer that the run has taken."""

    question: Question
    answer: Answer


class Notice(Event):
    """A plugin's own event."""

    plugin: str
    name: str
    data: Any = None


class ChildFinished(Event):
    """The end of a child's attempt."""

    result: RunResult[Any]


class Finished(Event):
    """The terminal event: always the last, and the only one, whatever the status."""

    result: RunResult[Any]
