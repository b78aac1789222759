"""A session's state is a pure fold of its entries. Every transition is in this file."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from seamline import entries as e
from seamline._values.messages import Call, Message, ToolResult, Transcript, without_reasoning
from seamline._values.models import ToolSpec, Usage
from seamline._values.verdicts import Answer, Question

FINAL = ("completed", "cancelled")


@dataclass(slots=True)
class Step:
    phase: Literal["started", "suspended", "finished"]
    attempts: int = 0
    value: Any = None


@dataclass(slots=True)
class RunState:
    started: e.RunStarted
    max_turns: int | None = None
    ended: e.RunEnded | None = None
    input: Message | None = None
    prepared: bool = False
    usage: Usage = field(default_factory=Usage)  # its own: children have theirs
    turns: int = 0
    reply: e.Replied | None = None  # of the open turn
    held: bool = False
    length: int = 0  # of the session's messages when the run last added one
    steps: dict[str, Step] = field(default_factory=dict)
    children: dict[str, str] = field(default_factory=dict)
    questions: dict[str, Question] = field(default_factory=dict)
    answers: dict[str, Answer] = field(default_factory=dict)
    open: dict[str, Question] = field(default_factory=dict)  # by subject
    plugin_state: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def status(self) -> e.Status:
        return self.ended.status if self.ended else "running"


class SessionState:
    def __init__(self) -> None:
        self.length = 0
        self.runs: dict[str, RunState] = {}
        self.run = RunState(e.RunStarted("", "", "", at=0))  # the latest; this one stands for "none yet"
        self.messages, self.view = Transcript(), Transcript()
        self.waiting: deque[Call] = deque()  # calls whose result is not in the view yet
        self.results: dict[str, Message] = {}  # of the latest reply
        self.call_ids: set[str] = set()
        self.queue: dict[str, e.MessageQueued] = {}
        self.delivered: set[str] = set()
        self.configured: e.Configured | None = None
        self.instructions: tuple[e.Instruction, ...] = ()
        self.tools: tuple[ToolSpec, ...] = ()
        self.sent = 0  # how much of the view the model has been sent
        self.marks: dict[str, Any] = {}
        self.plugin_state: dict[str, dict[str, Any]] = {}

    def apply(self, entry: e.Entry) -> None:
        self.length += 1
        run = self.run
        match entry:
            case e.Spent():
                run.usage += entry.usage
            case e.Replied():
                run.reply, run.held, run.turns, self.sent = entry, entry.held, run.turns + 1, len(self.view)
                if not entry.held:
                    self._add(entry.message)
            case e.StepStarted():
                run.steps[entry.key] = Step("started", step.attempts + 1 if (step := run.steps.get(entry.key)) else 1)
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
                values = (run if entry.scope == "run" else self).plugin_state.setdefault(entry.plugin, {})
                values.update(entry.values)
                for key in entry.removed:
                    del values[key]
            case e.MessageQueued():
                self.queue[entry.id] = entry
                self.delivered.add(entry.id)
                run.input = entry.message if entry.kind == "input" else run.input
            case e.MessageDecided(id="reply") if run.reply:
                run.held = False
                if entry.admitted:
                    self._add(run.reply.message)
                else:
                    run.reply = None
            case e.MessageDecided():
                queued = self.queue.pop(entry.id)
                run.open.pop(entry.id, None)
                if entry.admitted:
                    self._add(queued.message)
            case e.Asked(question=question):
                run.questions[question.id] = run.open[question.subject] = question
            case e.Answered():
                run.answers[entry.question_id] = entry.answer
                run.open.pop(run.questions[entry.question_id].subject, None)
            case e.Spawned():
                run.children[entry.key] = entry.run_id
            case e.RequestAltered():
                self.marks = entry.marks
            case e.PrefixChanged():
                self._restart(self.view)
            case e.Compacted():
                self._restart([self.view[item] if isinstance(item, int) else item for item in entry.view])
            case e.Configured():
                self.configured = entry
            case e.Prepared():
                run.prepared = True
                self.instructions = self.instructions if entry.instructions is None else entry.instructions
                self.tools = self.tools if entry.tools is None else entry.tools
            case e.RunStarted():
                self.run = self.runs[entry.run_id] = RunState(entry, entry.max_turns, length=len(self.messages))
                unread = run.status == "completed"  # as by a workflow, which takes no steering
                self.queue = {
                    key: queued
                    for key, queued in self.queue.items()
                    if queued.kind == "note" or (unread and queued.message.author == "user")
                }
            case e.RunResumed():
                run.ended, run.max_turns = None, entry.max_turns or run.max_turns
            case e.RunEnded():
                run.ended = entry
            case e.Forked():
                self.runs, self.run = {}, RunState(e.RunStarted("", "", "", at=0), steps=run.steps)

    def _add(self, message: Message) -> None:
        """Results are committed as they come, and enter the conversation in call order."""
        if result := message.result:
            self.results[result.call_id] = message
            self.run.open.pop(result.call_id, None)
            while self.waiting and self.waiting[0].id in self.results:
                self._append(self.results[self.waiting.popleft().id])
            return
        if message.role == "user":
            self.run.reply = None
        self.waiting, self.results = deque(message.calls), {}
        self.call_ids.update([call.id for call in self.waiting])
        self._append(message)

    def _append(self, message: Message) -> None:
        self.messages, self.view = self.messages._then(message), self.view._then(message)
        self.run.length = len(self.messages)

    def _restart(self, view: Iterable[Message]) -> None:
        self.view, self.sent, self.marks = without_reasoning(view), 0, {}

    def unanswered(self) -> list[Call]:
        return [call for call in self.waiting if call.id not in self.results]


def fold(entries: Iterable[e.Entry]) -> SessionState:
    state = SessionState()
    for entry in entries:
        state.apply(entry)
    return state


INTERRUPTED = "The call was interrupted, so its outcome is unknown: it may have had effects. Check before repeating it."


def result_entry(call: Call, result: ToolResult, author: str) -> e.MessageAdded:
    named = ToolResult(result.content, result.is_error, call.id, call.name, result.final, result.output, result.opaque)
    return e.MessageAdded(Message("tool", (named,), author))


def closing_entries(state: SessionState, why: str) -> list[e.Entry]:
    """A result for each call that will now never get one."""
    texts = [(call, INTERRUPTED if call.id in state.run.steps else f"Not run: {why}") for call in state.unanswered()]
    return [result_entry(call, ToolResult.of(text, is_error=True), "kernel") for call, text in texts]
