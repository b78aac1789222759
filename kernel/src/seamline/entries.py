"""The entries of a journal. A session is a list of them, and a run is the stretch from one `RunStarted` to the next."""

from __future__ import annotations

import time
from dataclasses import field
from typing import Any, Literal

from seamline._values.messages import Call, Message
from seamline._values.models import ToolSpec
from seamline._values.records import Stored
from seamline._values.result import Status as Status
from seamline._values.result import StopKind
from seamline._values.usage import Usage
from seamline._values.verdicts import About, Answer, Question

MessageKind = Literal["input", "steer", "follow_up", "note"]


class Entry(Stored):
    """One recorded fact. `at` is when it happened, in seconds since the epoch."""

    at: float = field(default_factory=lambda: round(time.time(), 3), kw_only=True)


class SessionOpened(Entry):
    """The first entry of a session whose first input must be held in its inbox before the run is recorded."""

    user: str = ""


class RunStarted(Entry):
    """The first entry of a run. `cwd` is the process's current folder.

    `input` is a digest of its input, or only of its length and one byte of that if a hook may deny or change it.
    `needs` names the arguments that `resume` must be given again. `origin` says what built the agent, and `folder` is
    where that agent's relative paths start.
    `executor` is "PLUGIN" or "PLUGIN:DETAIL" for a run that was enqueued: commands hand it over, and do not resume it.
    A run that `is_act` is an `Agent.act` without a prompt: it has a `title` in place of an input.
    `user` owns the session. `model` and `settings` are set if the caller gave them for this run.
    `history` counts the messages before it that the caller brought from elsewhere.
    """

    run_id: str
    agent: str
    input: str
    parent_run_id: str | None = None
    needs: tuple[str, ...] = ()
    max_turns: int | None = None
    origin: dict[str, Any] | None = None
    executor: str = ""
    cwd: str = ""
    is_act: bool = False
    title: str = ""
    folder: str = ""
    user: str = ""
    model: str | None = None
    settings: dict[str, Any] | None = None
    history: int = 0


class RunResumed(Entry):
    """The start of another attempt at the run. `origin` is set if it differs from the run's, and then replaces it."""

    by: str = ""
    max_turns: int | None = None
    origin: dict[str, Any] | None = None


class RunEnded(Entry):
    """The end of an attempt. The fields are those of `RunResult`."""

    status: Status
    stop_reason: str | None = None
    error: str | None = None
    output: Any = None
    stopped_by: str = ""
    stop_kind: StopKind | None = None


class Configured(Entry):
    """The agent's model, plugins and options, and its plugins' versions. It is written when they change.

    `sealed` has, by plugin, a salted hash of the options that `policy` masks but that still decide what is allowed.
    `listeners` are the plugins that a deletion of the session must reach. Format 1 has None there.
    """

    policy: dict[str, Any]
    versions: dict[str, Any]
    sealed: dict[str, Any] | None = None
    listeners: tuple[str, ...] | None = None


class Instruction(Stored):
    """One plugin's part of the system prompt."""

    plugin: str
    text: str


class Prepared(Entry):
    """The run's instructions and tools. None means the same as before in this session."""

    instructions: tuple[Instruction, ...] | None = None
    tools: tuple[ToolSpec, ...] | None = None


class MessageHeld(Entry):
    """A placeholder for a message or a reply that awaits the guardrails. Its text is in the inbox, under `letter`.

    If it is admitted, a `MessageQueued` or `Replied` with the text follows. If not, the text is erased.
    A `raw` one has yet to pass `transform_input`.
    """

    id: str
    kind: MessageKind | Literal["reply"]
    author: str
    letter: str
    finish: str = "stop"
    raw: bool = False


class InputChanged(Entry):
    """The fact that a `transform_input` hook changed the queued message with this id. Only the result is stored."""

    id: str
    plugin: str


class MessageQueued(Entry):
    """A message that waits for a turn to begin. All but a `note` pass the input guardrails first."""

    id: str
    message: Message
    kind: MessageKind

    @property
    def author(self) -> str:
        return self.message.author


class MessageDecided(Entry):
    """The decision that a queued message, or the held reply (whose id is "reply"), joins the conversation or not.

    One that a child in the foreground took is dropped here, and `passed_to` is the child's run id.
    """

    id: str
    admitted: bool
    passed_to: str = ""


class MessageAdded(Entry):
    """A message that needs no guardrail: a result, a draft, a plugin's `Continue`, or a caller's history."""

    message: Message


class Replied(Entry):
    """The model's reply, which opens a turn. One that was `held` joins the conversation with its `MessageDecided`."""

    message: Message
    finish: str = "stop"
    held: bool = False
    detail: str = ""


class TurnEnded(Entry):
    """The end of a turn that another follows."""


class Spent(Entry):
    """The usage of one attempt at a model call, or what a plugin counted.

    One that `prices_all`, which only format 1 has, is the cost of all earlier requests of the run and its descendants.
    """

    usage: Usage
    model: str = ""
    purpose: str = "turn"
    seconds: float = 0
    prices_all: bool = False


class CallChanged(Entry):
    """The arguments that a `transform_call` hook gave a call. The model's message keeps those that it wrote.

    If an approver gave them, `question_id` is set, and `plugin` is who answered.
    A nested call's may be `masked` here, and are then not the ones that ran.
    """

    call_id: str
    plugin: str
    arguments: dict[str, Any]
    masked: bool = False
    question_id: str = ""


class Objection(Stored):
    """One gate's `Deny` or `Ask`."""

    plugin: str
    verdict: Literal["deny", "ask"]
    reason: str


class Judged(Entry):
    """Every gate's verdict on one call, input or reply. `subject` is the id of a call or a queued message.

    `call` is set for a nested call, which no message holds, and `effects` are then those that its tool declares.
    """

    subject: str
    passed: tuple[str, ...] = ()
    objections: tuple[Objection, ...] = ()
    call: Call | None = None
    about: About = "call"
    effects: tuple[str, ...] | None = None


class Asked(Entry):
    """A question. A guardrail's has no `detail` here, since that is the text in question: `inspect_run` has it."""

    question: Question


class Answered(Entry):
    """The answer that the run has taken for a question, less its `result`, which is stored as the call's."""

    question_id: str
    answer: Answer


class StepStarted(Entry):
    """The start of a step, committed before its work begins. A tool call's key is its id; its result finishes it."""

    key: str


class StepSuspended(Entry):
    """A step that was left at a known point, so that entering it again repeats no effect."""

    key: str


class StepFinished(Entry):
    """A step's value. A nested call's is its `ToolResult`, as JSON text."""

    key: str
    value: Any = None


class Spawned(Entry):
    """A child. `call_id` is the call whose tool started it.

    One with a `session` continues the session of that name, which is PLUGIN/NAME. Read its entries from
    `child_session_id`.
    """

    key: str
    run_id: str
    plugin: str
    call_id: str | None = None
    foreground: bool = False
    session: str = ""
    session_id: str = ""  # unless that is its run id

    @property
    def child_session_id(self) -> str:
        return self.session_id or self.run_id


class HistoryGiven(Entry):
    """Messages from elsewhere that a child's session is given, ahead of its run's input."""

    messages: tuple[Message, ...]


class Compacted(Entry):
    """The model's new view of the session. Each item is a position in the old view, or a new message."""

    plugin: str
    view: tuple[int | Message, ...]


class RequestAltered(Entry):
    """The length and digest of a request that plugins changed: after each plugin, and under "" as it was sent."""

    marks: dict[str, Any]


class PrefixChanged(Entry):
    """A plugin's change to what had already been sent. Earlier reasoning is stale from here on."""

    plugin: str


class StateChanged(Entry):
    """A change to a plugin's `run.state` or `run.session_state`."""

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
    """The point of a fork. The entries before it were copied from another session, which their runs belong to."""

    session_id: str
    user: str = ""
