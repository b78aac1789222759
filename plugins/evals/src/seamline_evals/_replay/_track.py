"""One run's entries, indexed by what a replay will ask about."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from seamline import Answer, Message, Question, Response, Text, Usage
from seamline import entries as e
from seamline_sessions import StoredRun

NOT_KEPT = Message("assistant", (Text("[a reply that is not in the record]"),))


def _topic(question: Question) -> tuple[str, str]:
    return question.subject, question.kind


class Track:
    """If the run never began, it is empty and `started` is None."""

    def __init__(self, run: StoredRun) -> None:
        state = run.state
        self.entries = run.entries
        self.started = run.started if run.entries else None
        self.configured = state.configured or e.Configured({}, {})
        self.instructions = {part.plugin: part.text for part in state.instructions}
        self.tools = {spec.name: spec for spec in state.tools}
        self.prepared = state.run.prepared
        self.input = state.run.input
        self.max_turns = state.run.max_turns
        self.children = [child.run_id for child in run.children]
        # An invalid nested call is left out, since its arguments are not recorded.
        self.calls = {key: stored for key, stored in run.calls.items() if stored.verdicts or not stored.nested}
        self.results = {key: stored.result for key, stored in self.calls.items() if stored.result}
        self.values = {key: step.value for key, step in state.run.steps.items() if step.phase == "finished"}
        # By subject: None while the question is open.
        self.answers = {
            asked.question.subject: asked.answer if asked.taken else None for asked in run.questions.values()
        }
        self.questions = run.questions
        self.ended = e.RunEnded("running")
        self.input_id = ""
        self.replies: list[Response] = []
        self.resumes: list[int] = []  # after how many replies
        self.letters = defaultdict[int, list[e.MessageQueued]](list)  # likewise
        self.began: dict[str, int] = {}  # positions in `entries`
        self.finished: dict[str, int] = {}
        self.verdicts = defaultdict[str, list[e.Judged]](list)
        # Text that a guardrail denied, or that still awaits its verdict, is not in the record.
        self.held_messages: dict[str, e.MessageHeld] = {}  # by id
        self.held_replies: set[str] = set()  # the subjects of their verdicts. `NOT_KEPT` is among the replies for each
        self._index()

    def _index(self) -> None:
        spent = Usage()
        is_held = False  # whether the latest reply awaits the guardrails
        judged_as = ""  # the subject of their verdicts on it
        passed_on = {x.id for x in self.entries if isinstance(x, e.MessageDecided) and x.passed_to}
        for at, entry in enumerate(self.entries):
            match entry:
                case e.Spent(purpose="turn"):  # attempts that failed are counted with the one that did not
                    spent += entry.usage
                case e.MessageHeld(kind="reply"):
                    self.replies.append(Response(NOT_KEPT, spent))
                    spent, is_held, judged_as = Usage(), True, ""
                case e.Replied():
                    if is_held:
                        spent = self.replies.pop().usage
                        self.held_replies.discard(judged_as)
                    self.replies.append(Response(entry.message, spent, entry.finish))  # type: ignore[arg-type]
                    spent, is_held = Usage(), False
                case e.MessageDecided(id="reply"):
                    is_held = False
                case e.MessageHeld() | e.MessageQueued() if entry.id not in passed_on:
                    self._queued(entry)
                case e.StepStarted():
                    self.began.setdefault(entry.key, at)
                case e.MessageAdded() if entry.message.result:
                    self.finished[entry.message.result.call_id] = at
                case e.StepFinished():
                    self.finished[entry.key] = at
                case e.Judged():
                    self.verdicts[entry.subject].append(entry)
                    if is_held and not judged_as and entry.about == "reply":
                        judged_as = entry.subject
                        self.held_replies.add(judged_as)
                case e.RunResumed():
                    self.ended = e.RunEnded("running")
                    self.resumes.append(len(self.replies))
                case e.RunEnded() if self.ended.status not in ("failed", "stopped"):  # else it is only being closed
                    self.ended = entry

    def _queued(self, entry: e.MessageHeld | e.MessageQueued) -> None:
        if entry.kind == "input":
            self.input_id = entry.id
        if isinstance(entry, e.MessageHeld):
            self.held_messages[entry.id] = entry
            return
        self.held_messages.pop(entry.id, None)
        if entry.kind != "input" and entry.author == "user":
            self.letters[len(self.replies)].append(entry)

    @property
    def plugins(self) -> dict[str, Any]:
        """With their options."""
        return dict(self.configured.policy.get("plugins", {}))

    def answer_like(self, question: Question) -> Answer | None:
        """The answer to the last question of that kind on that subject, with all the changes that approvals made."""
        alike = [asked for asked in self.questions.values() if _topic(asked.question) == _topic(question)]
        last = alike[-1].answer if alike and alike[-1].taken else None
        if not last or last.value is not True or question.arguments is None:
            return last
        changes: dict[str, Any] = {}
        for asked in alike:
            changes.update((asked.answer and asked.answer.arguments) or {})
        return last.replace(arguments=changes or None)

    def reached(self, call_id: str) -> bool:
        """Whether a call got as far as the gates."""
        return call_id in self.verdicts or call_id in self.began

    def during(self, key: str) -> range:
        """The positions of what a call or step did. Changes of state are stored just after the entry they go with."""
        start = self.began[key] + 1
        end = self.finished.get(key, len(self.entries) - 1) + 1
        while start < end and isinstance(self.entries[start], e.StateChanged):
            start += 1
        while end < len(self.entries) and isinstance(self.entries[end], e.StateChanged):
            end += 1
        return range(start, end)
