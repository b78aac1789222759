"""The entries of a journal. A run is the stretch from one `RunStarted` to the next."""

from __future__ import annotations

import time
from dataclasses import field
from typing import Any, Literal

from seamline._values.messages import Call, Message
from seamline._values.models import ToolSpec, Usage
from seamline._values.records import Stored
from seamline._values.verdicts import Answer, Question

Status = Literal["running", "completed", "paused", "stopped", "cancelled", "failed"]


class Entry(Stored):
    """`at` is in seconds since the epoch."""

    at: float = field(default_factory=lambda: round(time.time(), 3), kw_only=True)


class RunStarted(Entry):
    """`input` is a digest. `needs` names what `resume` must be given again, and `origin` says what built the agent.

    `executor` is "PLUGIN" or "PLUGIN:DETAIL" for a run that was enqueued: commands hand it over, and do not resume it.
    """

    run_id: str
    agent: str
    input: str
    parent_run_id: str | None = None
    needs: tuple[str, ...] = ()
    max_turns: int | None = None
    origin: dict[str, Any] | None = None
    executor: str = ""


class RunResumed(Entry):
    by: str = ""
    max_turns: int | None = None


class RunEnded(Entry):
    status: Status
    stop_reason: str | None = None
    error: str | None = None
    output: Any = None
    stopped_by: str = ""


class Configured(Entry):
    """The agent's model, plugins and options, and its plugins' versions. Written when they change."""

    policy: dict[str, Any]
    versions: dict[str, Any]


class Instruction(Stored):
    plugin: str
    text: str


class Prepared(Entry):
    """The run's instructions and tools. None means the same as before in this session."""

    instructions: tuple[Instruction, ...] | None = None
    tools: tuple[ToolSpec, ...] | None = None


class MessageQueued(Entry):
    """A message that waits for a turn to begin. All but a `note` pass the input guardrails first."""

    id: str
    message: Message
    kind: Literal["input", "steer", "follow_up", "note"]


class MessageDecided(Entry):
    """A queued message, or the held reply (whose id is "reply"), joins the conversation or is dropped.

    One that a child in the foreground took is dropped here, and `passed_to` is the child's run id.
    """

    id: str
    admitted: bool
    passed_to: str = ""


class MessageAdded(Entry):
    """A message that needs no guardrail: a result, a draft, a plugin's `Continue`, or a child's history."""

    message: Message


class Replied(Entry):
    """The model's reply opens a turn. One that is `held` waits for the output guardrails."""

    message: Message
    finish: str = "stop"
    held: bool = False


class TurnEnded(Entry):
    pass


class Spent(Entry):
    """One attempt at a model call, or what a plugin counted."""

    usage: Usage
    model: str = ""
    purpose: str = "turn"
    seconds: float = 0


class Objection(Stored):
    plugin: str
    verdict: Literal["deny", "ask"]
    reason: str


class Judged(Entry):
    """Every gate's verdict on one subject. `call` is set for a nested call, which no message holds."""

    subject: str
    passed: tuple[str, ...] = ()
    objections: tuple[Objection, ...] = ()
    call: Call | None = None


class Asked(Entry):
    question: Question


class Answered(Entry):
    question_id: str
    answer: Answer


class StepStarted(Entry):
    """Committed before the work begins. A tool call's key is its id, and its result finishes it."""

    key: str


class StepSuspended(Entry):
    """The step was left at a known point, so entering it again is no replay."""

    key: str


class StepFinished(Entry):
    key: str
    value: Any = None


class Spawned(Entry):
    """A child, whose run and session both have the id `run_id`."""

    key: str
    run_id: str
    plugin: str


class Compacted(Entry):
    """The new view: each item is a position in the old view, or a new message."""

    plugin: str
    view: tuple[int | Message, ...]


class RequestAltered(Entry):
    """Plugins changed what is being sent. Per plugin, and under "" for the request as sent: its length and digest."""

    marks: dict[str, Any]


class PrefixChanged(Entry):
    """A plugin changed what had already been sent. Earlier reasoning is stale from here on."""

    plugin: str


class StateChanged(Entry):
    plugin: str
    scope: Literal["run", "session"]
    values: dict[str, Any]
    removed: tuple[str, ...] = ()


class Recorded(Entry):
    """A plugin's own entry."""

    plugin: str
    name: str
    data: Any = None


class Forked(Entry):
    """The entries before this one were copied from another session, and their runs belong to that one."""

    session_id: str
