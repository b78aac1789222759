"""A run as its journal holds it: its entries, its descendants, its calls and its lines. Nothing here does I/O."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace

from seamline import Call, Message, ToolResult, ToolSpec, Usage
from seamline import entries as e
from seamline.journal import Letter, SessionState, fold, read_key
from seamline_sessions._calls import StoredCall, StoredQuestion


@dataclass(frozen=True)
class Line:
    """A message of a conversation, with who said it.

    Attributes:
        speaker: The agent's name. It is empty for a message in the user's role.
        number: From 1. An aside has the number of the message that it follows.
        aside: Whether it is work in the background of the conversation: that of a sub-agent, a member or a node, or a
            nested call. An agent that was handed the conversation speaks in it, like the first.
        call_id: For an aside, the call that it is part of, if there is one.
        calls: The message's calls, each with its verdicts, questions and result.
        changed_by: The plugins that changed a user's message.
        position: The length of the run's session once it had the message.
    """

    message: Message
    run: StoredRun = field(repr=False, compare=False)
    position: int
    number: int = 0
    speaker: str = ""
    aside: bool = False
    call_id: str | None = None
    calls: tuple[StoredCall, ...] = ()
    changed_by: tuple[str, ...] = ()

    @property
    def run_id(self) -> str:
        return self.run.run_id

    @property
    def path(self) -> tuple[str, ...]:
        """The names of the agents from the root's child down to the speaker."""
        return self.run.path

    @property
    def questions(self) -> tuple[StoredQuestion, ...]:
        """What was asked about the message's calls, with the answers."""
        return tuple(question for call in self.calls for question in call.questions)


class StoredRun:
    """One run of a session, with its descendants. `Sessions.read` gives one, and `Tail` keeps one up to date.

    Attributes:
        path: The names of the agents from the root's child down to this run. It is empty for a root.
        spawned: For a child that was reached from its parent, the parent's entry that started it.
        before: The session's entries before the run.
        entries: The run's own entries. There are none if it has not begun, or was deleted.
        state: The session as the run left it. `state.run` has the run's status, latest origin, turns and steps.
        calls: By id, in the order that they were made, nested ones included.
        questions: By id, all that the run asked, about calls or anything else.
        has_conversation: Whether it is a child that speaks in the conversation, as one that was handed it does.
        start, end: Where its entries lie in its session. `spawned_at` is the length of its parent's, with `spawned`.
        log: Its own lines and its children, in order. `lines` gives the conversation that they make.
        followed_by: The id of the session's next run. A run that has one cannot be resumed.
    """

    def __init__(
        self, run_id: str, session_id: str, path: tuple[str, ...] = (), spawned: e.Spawned | None = None
    ) -> None:
        self.run_id = run_id
        self.session_id = session_id
        self.path = path
        self.spawned = spawned
        self.before: list[e.Entry] = []
        self.entries: list[e.Entry] = []
        self.state = SessionState()
        self.calls: dict[str, StoredCall] = {}
        self.questions: dict[str, StoredQuestion] = {}
        self.children: list[StoredRun] = []
        self.followed_by: str | None = None
        self.parent: StoredRun | None = None
        self.has_conversation = bool(spawned and spawned.foreground and spawned.session)
        self.start = self.spawned_at = 0
        self.log: list[Line | StoredRun] = []
        self.last_word: Line | None = None  # an output that no reply holds
        self._changed_by: dict[str, tuple[str, ...]] = {}  # by a queued message's id
        self._running_since: dict[str, float] = {}  # by call id

    @classmethod
    def of(cls, sessions: Mapping[str, Sequence[e.Entry]], run_id: str, session_id: str) -> StoredRun:
        """A run from entries that are at hand, by session id."""
        top = cls(run_id, session_id)
        for run in top.family():
            run.extend(sessions.get(run.session_id, ()))
        return top

    @property
    def started(self) -> e.RunStarted:
        """The run's first entry. For the agent that last executed it, see `state.run.origin`."""
        return self.state.run.started

    @property
    def ended(self) -> e.RunEnded | None:
        """The end of its latest attempt, unless that is under way."""
        return self.state.run.ended if self.entries else None

    @property
    def end(self) -> int:
        return self.start + len(self.entries)

    @property
    def usage(self) -> Usage:
        """What the run and its descendants used. The cost is None unless all of it has a price."""
        return sum((run.state.run.usage for run in self.family() if run.entries), Usage())

    def family(self) -> Iterator[StoredRun]:
        """This run, and then its descendants, each before its own. Children that it gains meanwhile are included."""
        yield self
        for child in self.children:
            yield from child.family()

    def lines(self, after: int = 0, since: int = 0) -> list[Line]:
        """Its part of the conversation, with its descendants'.

        `after` is the number of the message before it. Lines with a number below `since` are left out.
        """
        return _numbered(self, after, since)

    def history(self) -> Iterator[tuple[SessionState, e.Entry]]:
        """Each of the run's entries, with the session as it was just before. It is one object, which keeps changing."""
        state = fold(self.before)
        for entry in self.entries:
            yield state, entry
            state.apply(entry)

    def caller_of(self, key: str) -> str | None:
        """The id of the call whose tool made a step, question, nested call or child, given its stored key."""
        parts = read_key(key, self.calls)
        return parts.call_id if parts else None

    def extend(self, entries: Sequence[e.Entry]) -> None:
        """Take the session's next entries."""
        for _ in self.taking(entries):
            pass

    def taking(self, entries: Sequence[e.Entry]) -> Iterator[e.Entry]:
        """`extend`, which gives each of the run's own entries just after it was taken."""
        first = 0 if self.entries else self._find_start(entries)
        for entry in entries[:first]:
            self.before.append(entry)
            self.state.apply(entry)
        for entry in entries[first:]:
            if self.entries and not self.followed_by and isinstance(entry, e.RunStarted):
                self.followed_by = entry.run_id
            if self.followed_by:
                return
            self._take(entry)
            yield entry

    def take_stretch(self, state: SessionState, entries: Sequence[e.Entry]) -> None:
        """Take more of the run's entries, for a reader of many runs. `state` moves on with them."""
        is_after_a_fork = self.entries and self.state.run is not state.run
        as_left = self.state if is_after_a_fork else None
        self.state = state
        for entry in entries:
            if isinstance(entry, e.Forked):  # what follows it only closes the run's open calls, or tells the fork
                as_left = as_left or copy(state)
            self._take(entry)
        self.state = as_left or copy(state)

    def _take(self, entry: e.Entry) -> None:
        state = self.state
        if not self.entries:
            self.start = state.length
        count = len(state.messages)
        self._join(entry)
        self.entries.append(entry)
        state.apply(entry)
        is_input = isinstance(entry, e.MessageDecided) and entry.id == "input"
        if self.spawned and (is_input or isinstance(entry, e.HistoryGiven)):
            return  # its parent has said that already
        for index in range(count, len(state.messages)):
            self._log_message(state.messages[index], entry)

    def _log_message(self, message: Message, entry: e.Entry) -> None:
        speaker = "" if message.role == "user" else self.started.agent
        calls = tuple(self.calls[call.id] for call in message.calls if call.id in self.calls)
        changed_by = self._changed_by.pop(entry.id, ()) if isinstance(entry, e.MessageDecided) else ()
        line = Line(message, self, self.state.length, speaker=speaker, calls=calls, changed_by=changed_by)
        self.log.append(line)
        if isinstance(entry, e.MessageAdded) and message.role == "assistant" and not message.draft:
            self.last_word = line

    def add_answers(self, letters: Iterable[Letter]) -> None:
        """Take the answers in the root's inbox, which also say when each was given."""
        asked = {key: question for run in self.family() for key, question in run.questions.items()}
        for letter in letters:
            if letter.answer is not None and letter.key in asked:
                if not asked[letter.key].taken:  # else the run's record has it, with any secret masked
                    asked[letter.key].answer = letter.whole_answer
                asked[letter.key].answered_at = letter.at

    def _find_start(self, entries: Sequence[e.Entry]) -> int:
        # The search stops at a fork: the runs before it are copies, whose ids may have been freed and used again.
        for position in reversed(range(len(entries))):
            entry = entries[position]
            if isinstance(entry, e.Forked):
                break
            if isinstance(entry, e.RunStarted) and entry.run_id == self.run_id:
                return position
        return len(entries)

    def _join(self, entry: e.Entry) -> None:
        """File an entry under its call, question or child. `state` is still that before the entry."""
        match entry:
            case e.RunStarted() if self.spawned:
                self.path = (*self.path, entry.agent)
            case e.RunResumed():
                self._running_since.clear()  # nobody knows how long these ran before the crash
            case e.Replied():
                turn = self.state.run.turns
                if self.state.run.held_reply is None:  # a held reply has opened its turn already
                    turn += 1
                for call in entry.message.calls:
                    self.calls[call.id] = StoredCall(call, entry.at, turn, self._offered(call.name))
            case e.Judged():
                if entry.call and entry.subject not in self.calls:
                    self._add_nested(entry.call, entry.at)
                if entry.subject in self.calls:
                    self.calls[entry.subject].verdicts.append(entry)
            case e.CallChanged() if entry.call_id in self.calls:
                self.calls[entry.call_id].changes.append(entry)
            case e.StepStarted() if entry.key in self.calls:
                stored = self.calls[entry.key]
                if self.state.run.phase_of(entry.key) != "suspended" or not stored.attempts:
                    stored.attempts += 1
                if stored.started_at is None:
                    stored.started_at, stored.position = entry.at, self.state.length
                self._running_since[entry.key] = entry.at
            case e.StepSuspended():
                self._stop_clock(entry.key, entry.at)
            case e.StepFinished():
                self._finish_nested(entry)
            case e.MessageAdded() if entry.message.result:
                self._finish(entry.message.result, entry.at, entry.message.author, entry.message.based_on)
            case e.Asked(question=question):
                self.questions[question.id] = StoredQuestion(question, entry.at)
                call_id = question.call_id or self.caller_of(question.subject)
                if call_id in self.calls:
                    self.calls[call_id].questions.append(self.questions[question.id])
            case e.Answered():
                asked = self.questions[entry.question_id]
                asked.answer = entry.answer
                asked.answered_at = asked.answered_at or entry.at
                asked.taken = True
            case e.Spawned():
                spawned = entry.replace(call_id=entry.call_id or self.caller_of(entry.key))  # format 1 has none
                child = StoredRun(entry.run_id, entry.child_session_id, self.path, spawned)
                child.parent, child.spawned_at = self, self.state.length + 1
                self.children.append(child)
                self.log.append(child)
            case e.InputChanged():
                self._changed_by[entry.id] = (*self._changed_by.get(entry.id, ()), entry.plugin)
            case e.Recorded(name="handoff", data={"from": _, "to": _, "run_id": run_id}):  # all that format 1 has
                for child in self.children:
                    child.has_conversation |= child.run_id == run_id

    def _offered(self, name: str) -> ToolSpec | None:
        tools = self.state.tools if self.state.run.prepared else ()
        return next((tool for tool in tools if tool.name == name), None)

    def _add_nested(self, call: Call, at: float) -> None:
        stored = StoredCall(call, at, self.state.run.turns, self._offered(call.name), nested=True)
        key = read_key(call.id, self.calls)
        if key:
            stored.caller_id = key.call_id
            stored.plugin = key.plugin
        else:  # no tool and no hook made it
            stored.hosted = True
        # Its arguments are changed before the gates see it, which is where it is first recorded.
        if call.id in self.state.run.changed_arguments:
            changes = [entry for entry in self.entries if isinstance(entry, e.CallChanged)]
            stored.changes = [change for change in changes if change.call_id == call.id]
        self.calls[call.id] = stored
        if not stored.hosted:
            self._log_nested(stored, Message("assistant", (call,), stored.plugin or ""))

    def _log_nested(self, stored: StoredCall, message: Message) -> None:
        calls = (stored,) if message.calls else ()
        line = Line(message, self, self.state.length + 1, speaker=self.started.agent, calls=calls)
        self.log.append(replace(line, aside=True, call_id=stored.caller_id))

    def _finish_nested(self, entry: e.StepFinished) -> None:
        key = read_key(entry.key, self.calls)
        is_call = entry.key in self.calls or (key is not None and key.kind == "call")
        if not (is_call and isinstance(entry.value, str)):
            return
        with suppress(ValueError):
            result = ToolResult.from_json(entry.value)
            if entry.key not in self.calls:  # it was invalid, so no gate saw it and its arguments are not recorded
                self._add_nested(Call(result.name, {}, entry.key), entry.at)
            self._finish(result, entry.at)
            self._log_nested(self.calls[entry.key], Message("tool", (result,)))

    def _finish(self, result: ToolResult, at: float, author: str = "", based_on: str = "") -> None:
        stored = self.calls.get(result.call_id)
        if stored is None:  # the call of an earlier run, which is being closed
            return
        if result.outcome != "interrupted":
            self._stop_clock(result.call_id, at)
        stored.result = result
        stored.finished_at = at
        stored.author = author
        stored.based_on = based_on

    def _stop_clock(self, call_id: str, at: float) -> None:
        since = self._running_since.pop(call_id, None)
        if since is not None:
            stored = self.calls[call_id]
            stored.seconds = round((stored.seconds or 0) + max(0, at - since), 3)


def _numbered(run: StoredRun, after: int, since: int) -> list[Line]:
    """Only the lines that are wanted are made, since a live feed asks again after each message."""
    lines = []
    number = after
    for line, aside in _in_order(run):
        number += not (aside or line.aside)
        if number < since:
            continue
        if aside and aside.spawned:
            lines.append(replace(line, number=number, aside=True, call_id=aside.spawned.call_id))
        else:
            lines.append(replace(line, number=number))
    return lines


def _in_order(run: StoredRun) -> Iterator[tuple[Line, StoredRun | None]]:
    """A child's lines stand where it was spawned. Each comes with the outermost child that makes it an aside."""
    holder_had_last_word = False
    for item in run.log:
        if isinstance(item, Line):
            if not (holder_had_last_word and item is run.last_word):
                yield item, None
        elif item.has_conversation:
            lines = list(_in_order(item))
            said = [line.message for line, aside in lines if not (aside or line.aside)]
            holder_had_last_word = _is_answered_by(run, item, said)
            yield from lines
        else:
            yield from ((line, item) for line, _ in _in_order(item))


def _is_answered_by(run: StoredRun, holder: StoredRun, said: list[Message]) -> bool:
    """Whether the run's output only repeats its holder's last reply."""
    if not (said and said[-1].role == "assistant" and run.ended and holder.ended):
        return False
    return holder.ended.status == "completed" and holder.ended.output == run.ended.output
