"""One run's entries, indexed by what a replay will ask about."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from seamline import Answer, Call, Message, Response, ToolResult, ToolSpec, Usage
from seamline import entries as e


class Track:
    """The last run of a session. Without one, it is empty and `started` is None."""

    def __init__(self, session: Sequence[e.Entry]) -> None:
        first = max((at for at, x in enumerate(session) if isinstance(x, e.RunStarted)), default=len(session))
        self.before, self.entries = session[:first], session[first:]
        self.started: e.RunStarted | None = None
        self.ended = e.RunEnded("running")
        self.configured = e.Configured({}, {})
        self.instructions: dict[str, str] = {}
        self.tools: dict[str, ToolSpec] = {}
        self.prepared = False
        self.input: Message | None = None
        self.max_turns: int | None = None
        self.replies: list[Response] = []
        self.resumes: list[int] = []  # after how many replies
        self.letters = defaultdict[int, list[e.MessageQueued]](list)  # likewise
        self.calls: dict[str, Call] = {}
        self.nested: set[str] = set()
        self.results: dict[str, ToolResult] = {}
        self.values: dict[str, Any] = {}
        self.began: dict[str, int] = {}  # positions in `entries`
        self.finished: dict[str, int] = {}
        self.verdicts = defaultdict[str, list[e.Judged]](list)
        self.answers: dict[str, Answer | None] = {}  # by subject: None while the question is open
        self.children: list[str] = []
        for entry in session:
            if isinstance(entry, e.Configured):
                self.configured = entry
            elif isinstance(entry, e.Prepared):
                if entry.instructions is not None:
                    self.instructions = {part.plugin: part.text for part in entry.instructions}
                if entry.tools is not None:
                    self.tools = {spec.name: spec for spec in entry.tools}
        self._index()

    def _index(self) -> None:
        spent, subjects = Usage(), dict[str, str]()
        passed_on = {x.id for x in self.entries if isinstance(x, e.MessageDecided) and x.passed_to}
        for at, entry in enumerate(self.entries):
            match entry:
                case e.Spent(purpose="turn"):  # attempts that failed are counted with the one that did not
                    spent += entry.usage
                case e.Replied():
                    self.replies.append(Response(entry.message, spent, entry.finish))  # type: ignore[arg-type]
                    self.calls.update({call.id: call for call in entry.message.calls})
                    spent = Usage()
                case e.StepStarted():
                    self.began.setdefault(entry.key, at)
                case e.MessageAdded() if result := entry.message.result:
                    self.results[result.call_id], self.finished[result.call_id] = result, at
                case e.StepFinished():
                    self.values[entry.key], self.finished[entry.key] = entry.value, at
                    if entry.key in self.nested:
                        self.results[entry.key] = ToolResult.from_json(entry.value)
                case e.Judged():
                    self.verdicts[entry.subject].append(entry)
                    if entry.call:
                        self.calls[entry.subject] = entry.call
                        self.nested.add(entry.subject)
                case e.Asked():
                    subjects[entry.question.id] = entry.question.subject
                    self.answers[entry.question.subject] = None
                case e.Answered():
                    self.answers[subjects[entry.question_id]] = entry.answer
                case e.MessageQueued(kind="input"):
                    self.input = entry.message
                case e.MessageQueued() if entry.message.author == "user" and entry.id not in passed_on:
                    self.letters[len(self.replies)].append(entry)
                case e.Spawned():
                    self.children.append(entry.run_id)
                case e.Prepared():
                    self.prepared = True
                case e.RunStarted():
                    self.started, self.max_turns = entry, entry.max_turns
                case e.RunResumed():
                    self.ended, self.max_turns = e.RunEnded("running"), entry.max_turns or self.max_turns
                    self.resumes.append(len(self.replies))
                case e.RunEnded() if self.ended.status not in ("failed", "stopped"):  # else it is only being closed
                    self.ended = entry

    @property
    def plugins(self) -> dict[str, Any]:
        """With their options."""
        return dict(self.configured.policy.get("plugins", {}))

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
