r"""A session's state, as a pure fold of its entries. Every transition is in this file.

The states of a run:

    RunStarted --> running --RunEnded--> completed, cancelled       (final)
                    ^    \---RunEnded--> paused, stopped, failed
                    \------RunResumed-----------/

A run that crashes stays "running", and is resumed like the others. Only a session's latest run can be resumed.

The states of a turn, which tell the loop where to go on:

    no reply --MessageHeld--> awaiting the guardrails --Replied, MessageDecided--> open --TurnEnded--> no reply
        \--------------------------Replied (with no guardrail)-------------------/

Invariants:

- `messages` only grows. `view`, which the model sees, grows with it, and is replaced only by `Compacted` or
  `PrefixChanged`.
- In both, a reply's results follow it in call order, whatever order they were committed in.
- A step is "started" from before its work begins until its value is known. One that is found so on resume may have had
  effects. "suspended" means that it was left at a known point.
- A subject has at most one open question.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from seamline import entries as e
from seamline._values.messages import (
    Call,
    File,
    HostedUse,
    Image,
    Message,
    Part,
    ToolResult,
    failure,
    without_reasoning,
)
from seamline._values.models import ToolSpec
from seamline._values.transcript import Transcript, extended
from seamline._values.usage import Spending, Usage
from seamline._values.verdicts import Answer, Question

FINAL = ("completed", "cancelled")
INTERRUPTED = "The call was interrupted, so its outcome is unknown: it may have had effects. Check before repeating it."


@dataclass(slots=True)
class Step:
    phase: Literal["started", "suspended", "finished"]
    attempts: int = 0
    value: Any = None


@dataclass(slots=True)
class RunState:
    """One run of a session, without its children, which have sessions of their own."""

    started: e.RunStarted
    max_turns: int | None = None
    origin: dict[str, Any] | None = None  # what built the agent that last executed it
    ended: e.RunEnded | None = None
    resumptions: int = 0
    input: Message | None = None
    input_changed: bool = False  # by a `transform_input` hook
    input_refused: bool = False
    judged_in_format_1: str = ""  # the id of the queued message that its guardrails may have begun with back then
    prepared: bool = False  # whether its instructions and tools are recorded
    spending: Spending = field(default_factory=Spending)
    turns: int = 0
    held_reply: e.MessageHeld | None = None  # a reply whose text is in the inbox
    reply: e.Replied | None = None  # the reply of the open turn
    held: bool = False  # whether the turn's reply awaits the guardrails
    length: int = 0  # of the session's messages, when the run last added one
    steps: dict[str, Step] = field(default_factory=dict)
    judged: dict[str, e.Judged] = field(default_factory=dict)  # the latest verdicts, by subject
    changed_arguments: dict[str, dict[str, Any]] = field(default_factory=dict)  # by call id
    masked_changes: set[str] = field(default_factory=set)  # the ids of calls whose changed arguments are masked
    corrected: dict[str, list[str]] = field(default_factory=dict)  # by call id, the questions whose answers changed it
    children: dict[str, e.Spawned] = field(default_factory=dict)  # by key
    questions: dict[str, Question] = field(default_factory=dict)  # by id
    answers: dict[str, Answer] = field(default_factory=dict)  # by question id
    open: dict[str, Question] = field(default_factory=dict)  # by subject
    plugin_state: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def status(self) -> e.Status:
        return self.ended.status if self.ended else "running"

    @property
    def usage(self) -> Usage:
        return self.spending.total

    def phase_of(self, key: str) -> str | None:
        """How far a step has come, or None if it never started."""
        step = self.steps.get(key)
        return step.phase if step else None


_NO_RUN = e.RunStarted("", "", "", at=0)


class SessionState:
    """What a session's entries add up to. `fold` makes one, and `apply` brings it up to date."""

    def __init__(self) -> None:
        self.length = 0  # the number of entries
        self.last: e.Entry | None = None
        self.size = 0  # a rough count of the bytes that this takes in memory
        self.user = ""  # who owns the session
        self.runs: dict[str, RunState] = {}
        self.run = RunState(_NO_RUN)  # the latest
        self.cancelled_before: set[str] = set()  # after a snapshot, its last run's id if that was cancelled
        self.messages = Transcript()
        self.view = Transcript()
        self.compacted_at = 0  # the length after the latest compaction
        self.waiting: deque[Call] = deque()  # calls whose results are not in the view yet
        self.results: dict[str, Message] = {}  # of the latest reply's calls, by id
        self.call_ids: set[str] = set()
        self.queue: dict[str, e.MessageQueued | e.MessageHeld] = {}
        self.delivered: set[str] = set()  # the ids of all that was ever queued, so that no letter is read twice
        self.configured: e.Configured | None = None
        self.instructions: tuple[e.Instruction, ...] = ()
        self.tools: tuple[ToolSpec, ...] = ()
        self.sent = 0  # how much of the view the model has been sent
        self.marks: dict[str, Any] = {}  # of the last request, if plugins altered it
        self.plugin_state: dict[str, dict[str, Any]] = {}

    def apply(self, entry: e.Entry) -> None:
        """Take the session's next entry."""
        self.length += 1
        self.size += 500
        self.last = entry
        run = self.run
        match entry:
            # The commonest entries come first.
            case e.Spent():
                run.spending.add(entry.usage, entry.model, entry.prices_all)
            case e.Replied():
                if run.held_reply is None:
                    self._begin_turn()
                run.held_reply = None
                run.reply = entry
                run.held = entry.held
                if not entry.held:
                    self._add(entry.message)
            case e.Judged():
                run.judged[entry.subject] = entry
            case e.StepStarted():
                earlier = run.steps.get(entry.key, Step("started"))
                run.steps[entry.key] = Step("started", earlier.attempts + 1)
                run.open.pop(entry.key, None)
            case e.MessageAdded():
                self._add(entry.message)
            case e.TurnEnded():
                run.reply = None
            case e.StepSuspended():
                run.steps[entry.key].phase = "suspended"
            case e.StepFinished():
                run.steps[entry.key] = Step("finished", value=entry.value)
                run.open.pop(entry.key, None)
            case e.StateChanged():
                holder = run if entry.scope == "run" else self
                values = holder.plugin_state.setdefault(entry.plugin, {})
                values.update(entry.values)
                for key in entry.removed:
                    del values[key]
            case e.MessageHeld(kind="reply"):
                self._begin_turn()
                run.held_reply = entry
                run.held = True
            case e.MessageQueued() | e.MessageHeld():
                self._queue(entry)
            case e.MessageDecided(id="reply"):
                self._decide_reply(entry.admitted)
            case e.MessageDecided():
                self._decide_queued(entry)
            case e.InputChanged(id="input"):
                run.input_changed = True
            case e.CallChanged():
                run.changed_arguments[entry.call_id] = entry.arguments
                if entry.masked:
                    run.masked_changes.add(entry.call_id)
                if entry.question_id:
                    run.corrected.setdefault(entry.call_id, []).append(entry.question_id)
            case e.Asked(question=question):
                run.questions[question.id] = question
                run.open[question.subject] = question
            case e.Answered():
                run.answers[entry.question_id] = entry.answer
                run.open.pop(run.questions[entry.question_id].subject, None)
            case e.Spawned():
                run.children[entry.key] = entry
            case e.HistoryGiven():
                for message in entry.messages:
                    self._add(message)
            case e.RequestAltered():
                self.marks = entry.marks
            case e.PrefixChanged():
                self._replace_view(self.view)
            case e.Compacted():
                self._replace_view([self.view[item] if isinstance(item, int) else item for item in entry.view])
                self.compacted_at = self.length
            case e.Configured():
                if self.configured and self.configured.listeners is None:
                    run.judged_in_format_1 = self._next_to_judge()
                self.configured = entry
            case e.Prepared():
                run.prepared = True
                if entry.instructions is not None:
                    self.instructions = entry.instructions
                if entry.tools is not None:
                    self.tools = entry.tools
            case e.RunStarted():
                self._begin_run(entry)
            case e.RunResumed():
                run.ended = None
                run.resumptions += 1
                run.max_turns = entry.max_turns or run.max_turns
                run.origin = entry.origin or run.origin
            case e.RunEnded():
                run.ended = entry
            case e.SessionOpened():
                self.user = entry.user
            case e.Forked():
                # The steps stay, so that a copied call which had started is closed as "interrupted".
                self.runs = {}
                self.user = entry.user
                self.run = RunState(_NO_RUN, steps=run.steps)

    def unanswered(self) -> list[Call]:
        """The calls of the latest reply that have no result yet."""
        return [call for call in self.waiting if call.id not in self.results]

    def has_result(self, call_id: str) -> bool:
        """Whether one of the latest run's calls, which may be a nested one, is over."""
        if call_id in self.call_ids:
            return all(call.id != call_id for call in self.unanswered())
        return self.run.phase_of(call_id) == "finished"

    def _next_to_judge(self) -> str:
        kinds = ("input", "steer", "follow_up")
        return next((queued.id for kind in kinds for queued in self.queue.values() if queued.kind == kind), "")

    def _begin_run(self, entry: e.RunStarted) -> None:
        # A run can complete without reading what the user sent it, as a workflow does. The next run then reads that.
        completed = self.run.status == "completed"
        self.queue = {
            key: queued
            for key, queued in self.queue.items()
            if queued.kind == "note" or (completed and queued.author == "user")
        }
        self.run = RunState(entry, entry.max_turns, entry.origin, length=len(self.messages))
        self.runs[entry.run_id] = self.run
        self.user = entry.user

    def _begin_turn(self) -> None:
        self.run.turns += 1
        self.sent = len(self.view)

    def _queue(self, entry: e.MessageQueued | e.MessageHeld) -> None:
        self.queue[entry.id] = entry
        if entry.kind != "note":
            self.delivered.add(entry.id)
        if entry.kind == "input" and isinstance(entry, e.MessageQueued):
            self.run.input = entry.message

    def _decide_reply(self, admitted: bool) -> None:
        run = self.run
        run.held = False
        run.held_reply = None
        if admitted and run.reply:
            self._add(run.reply.message)
        else:
            run.reply = None

    def _decide_queued(self, entry: e.MessageDecided) -> None:
        queued = self.queue.pop(entry.id)
        self.run.open.pop(entry.id, None)
        if entry.admitted and isinstance(queued, e.MessageQueued):
            self._add(queued.message)
        elif queued.kind == "input":
            self.run.input_refused = True

    def _add(self, message: Message) -> None:
        result = message.result
        if result:
            # Results are committed as they come, and enter the conversation in call order.
            self.results[result.call_id] = message
            self.run.open.pop(result.call_id, None)
            while self.waiting and self.waiting[0].id in self.results:
                self._append(self.results[self.waiting.popleft().id])
            return
        if message.role == "user":
            self.run.reply = None
        self.waiting = deque(message.calls)
        self.results = {}
        self.call_ids.update([call.id for call in self.waiting])
        self._append(message)

    def _append(self, message: Message) -> None:
        self.messages = extended(self.messages, message)
        self.view = extended(self.view, message)
        self.run.length = len(self.messages)
        self.size += _size_of(message.parts)

    def _replace_view(self, messages: Iterable[Message]) -> None:
        # Reasoning is signed against all that came before it, so it is stale once that has changed.
        self.view = Transcript(map(without_reasoning, messages))
        self.sent = 0
        self.marks = {}


def _size_of(parts: Iterable[Part]) -> int:
    size = 0
    for part in parts:
        if isinstance(part, ToolResult):
            size += _size_of(part.content)
        elif isinstance(part, Call):
            size += len(str(part.arguments))
        elif isinstance(part, HostedUse):
            size += len(str(part.opaque))
        else:
            size += len(part.data if isinstance(part, Image | File) else part.text)
    return size


def fold(entries: Iterable[e.Entry]) -> SessionState:
    """The state of a session that has these entries."""
    state = SessionState()
    for entry in entries:
        state.apply(entry)
    return state


def closing_entries(state: SessionState, why: str) -> list[e.Entry]:
    """A result for each call that will now never get one."""
    closing: list[e.Entry] = []
    for call in state.unanswered():
        if call.id in state.run.steps:
            result = failure("interrupted", INTERRUPTED)
        else:
            result = failure("not_run", f"Not run: {why}")
        named = result.replace(call_id=call.id, name=call.name)
        closing.append(e.MessageAdded(Message("tool", (named,), "kernel")))
    return closing
