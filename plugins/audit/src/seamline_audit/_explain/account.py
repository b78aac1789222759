"""The account of one run: its turns, calls and events, in the order of its entries."""

from __future__ import annotations

from typing import Any

from seamline import HostedUse, Message, Usage
from seamline import entries as e
from seamline.journal import SessionState
from seamline_audit._costs import recorded_price
from seamline_audit._explain.calls import Data, call_fields, copied, progress_of, question_fields, verdicts
from seamline_audit._explain.requests import Sent, estimate, message_parts, preamble
from seamline_sessions import StoredRun


def _text(message: Message) -> str:
    return "\n".join(p["text"] if p["kind"] == "text" else f"[{p['text']}]" for p in message_parts(message))


class Account:
    """`items` are the run's turns, calls and events. `sent` has the request of each of its `turns`."""

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        self.path = list(run.path)
        if not run.entries:  # a child that never began has not recorded its agent's name
            self.path.append("?")
        self.items: list[Data] = []
        self.sent: list[Sent] = []
        self.turns: list[Data] = []
        self._state = SessionState()  # as it was before the entry that is being read
        self._requests: list[Data] = []
        self._calls: dict[str, Data] = {}  # by id
        self._messages: dict[str, Data] = {}  # those that were queued, by id
        self._steps: dict[str, Data] = {}  # by key
        self._running_since: dict[str, float] = {}  # by a step's key
        self._turn: Data | None = None  # whose request has been tried, and has no reply yet
        self._breaks: list[Data] = []
        earlier = (entry.message.model for entry in reversed(run.before) if isinstance(entry, e.Replied))
        self._model = next(earlier, "")  # of the session's latest reply
        self._measured = self._size = 0
        self._preamble_size: int | None = None
        for state, entry in run.history():
            self._state = state
            self._read(entry)
        self._withhold()

    def _add(self, kind: str, at: float, /, **fields: Any) -> Data:
        place = {"kind": kind, "run_id": self.run.run_id, "path": self.path, "at": at, "turn": self._state.run.turns}
        self.items.append(place | fields)
        return self.items[-1]

    def _read(self, entry: e.Entry) -> None:
        at = entry.at
        match entry:
            case e.Spent():
                self._spent(entry)
            case e.MessageHeld(kind="reply"):
                self._close_turn(at, entry.finish).update(withheld=True)
            case e.Replied():
                self._replied(entry)
            case e.Judged() if entry.subject in self.run.calls:
                self._call(entry.subject)
            case e.Judged():
                queued = self._state.queue.get(entry.subject)
                self._add("guardrails", at, subject=queued.kind if queued else "output", verdicts=verdicts(entry))
            case e.StepStarted() | e.StepSuspended() | e.StepFinished():
                self._step(entry)
            case e.MessageAdded(message=message) if not message.result:
                how = "draft" if message.draft else "message"
                self._add("message", at, how=how, author=message.author, text=_text(message), changed_by=[])
            case e.MessageHeld() | e.MessageQueued():
                self._queued(entry)
            case e.InputChanged() if entry.id in self._messages:
                self._messages[entry.id]["changed_by"].append(entry.plugin)
            case e.MessageDecided(admitted=False):
                self._dropped(entry)
            case e.Asked(question=question):
                if (question.call_id or self.run.caller_of(question.subject)) not in self.run.calls:
                    self._add("question", at, **question_fields(self.run.questions[question.id]))
            case e.Spawned():
                caller = entry.call_id or self.run.caller_of(entry.key)
                self._add("child", at, child=entry.run_id, plugin=entry.plugin, call_id=caller)
            case e.Compacted():
                self._add("compacted", at, plugin=entry.plugin, before=len(self._state.view), after=len(entry.view))
                self._broken(entry.plugin, "compacted the conversation")
            case e.PrefixChanged():
                self._broken(entry.plugin, "changed what had already been sent")
            case e.Prepared():
                self._preamble_size = None
            case e.Configured() if self._state.configured and (self._messages or self._state.run.resumptions):
                self._add("reconfigured", at, policy_changed=self._state.configured.policy != entry.policy)
            case e.Recorded() if recorded_price(entry) is not None:
                self._price(entry.data)
            case e.Recorded():
                self._add("recorded", at, plugin=entry.plugin, name=entry.name, data=copied(entry.data))
            case e.RunResumed():
                self._add("resumed", at, by=entry.by, after_crash=self._state.run.ended is None)
                self._running_since.clear()
            case e.RunEnded():
                self._add("ended", at, status=entry.status, by=entry.stopped_by, why=entry.error or entry.stop_reason)

    # Messages

    def _queued(self, entry: e.MessageHeld | e.MessageQueued) -> None:
        """A message that was held gets its text once it is admitted."""
        if entry.id not in self._messages:
            self._messages[entry.id] = self._add(
                "message", entry.at, how=entry.kind, author=entry.author, text=None, changed_by=[]
            )
        if isinstance(entry, e.MessageQueued):
            self._messages[entry.id]["text"] = _text(entry.message)

    def _withhold(self) -> None:
        """A journal of format 1 has the text that was denied or awaits an answer. Take out what `_dropped` has not."""
        state = self.run.state
        if state.run.held:
            self.turns[-1].update(reply=None, withheld=True)
        for key in state.queue.keys() & state.run.judged.keys() & self._messages.keys():
            if state.run.judged[key].objections:
                self._messages[key]["text"] = None

    def _dropped(self, entry: e.MessageDecided) -> None:
        if entry.id == "reply":
            self._add("dropped", entry.at, subject="reply", passed_to="")
            self.turns[-1].update(reply=None, withheld=True)
            reply = self._state.run.reply
            for call in reply.message.calls if reply else ():
                self._calls[call.id]["outcome"] = "not_run"
            return
        self._add("dropped", entry.at, subject=self._state.queue[entry.id].kind, passed_to=entry.passed_to)
        if entry.id in self._messages and not entry.passed_to:
            self._messages[entry.id]["text"] = None

    # Turns

    def _close_turn(self, at: float, finish: str) -> Data:
        turn = self._open_turn(at)
        turn["finish"] = finish
        self._turn = None
        return turn

    def _replied(self, entry: e.Replied) -> None:
        message = entry.message
        turn = self.turns[-1] if self._state.run.held_reply else self._close_turn(entry.at, entry.finish)
        models = {attempt["model"] for attempt in turn["attempts"]}
        names_a_model = message.author in {*models, ""} or ":" in message.author
        if message.based_on or not names_a_model:
            turn["reply_by"] = {"plugin": message.author, "how": "rewritten" if models else "answered"}
        turn.update(reply=message.text, withheld=False, model=message.based_on or turn["model"] or message.author)
        if self._model not in ("", turn["model"]):
            turn["model_before"] = self._model
        self._model = turn["model"]
        turn["hosted"] = [
            {"tool": part.tool, "input": part.input, "output": part.output}
            for part in message.parts
            if isinstance(part, HostedUse)
        ]
        turn["citations"] = [dict(vars(citation)) for citation in message.citations]
        for call in message.calls:
            self._call(call.id)["called_by"] = message.author or turn["model"]

    def _broken(self, plugin: str, how: str) -> None:
        self._breaks.append({"plugin": plugin, "how": how})
        self._measured = self._size = 0

    def _open_turn(self, at: float) -> Data:
        """The turn that awaits its reply, with its request as it stands now: a retry may follow a compaction."""
        state = self._state
        sent = Sent(state.instructions, state.tools, state.view)
        if (turn := self._turn) is None:
            turn = self._turn = self._add("turn", at, turn=state.run.turns + 1, model="", reply=None, finish=None)
            turn.update(attempts=[], cache_broken_by=[], model_before=None, reply_by=None, withheld=False)
            turn.update(hosted=[], citations=[])
            self.turns.append(turn)
            self.sent.append(sent)
        if self._preamble_size is None:
            self._preamble_size = estimate(preamble(sent))
        self._size += sum(estimate(message_parts(message)) for message in state.view[self._measured :])
        self._measured, self.sent[-1] = len(state.view), sent
        counted = turn["attempts"][-1]["usage"]["input_tokens"] if turn["attempts"] else 0
        turn["cache_broken_by"] += self._breaks
        self._breaks = []
        turn.update(
            messages=len(state.view),
            context_tokens=counted or self._preamble_size + self._size,
            context_basis="provider" if counted else "estimate",
            altered_by=[name for name in state.marks if name],
            messages_sent=state.marks[""][0] if "" in state.marks else len(state.view),
        )
        return turn

    def _spent(self, entry: e.Spent) -> None:
        usage, began = entry.usage, round(entry.at - entry.seconds, 3)
        if usage.cost_usd is not None and usage.replace(cost_usd=None) == Usage():
            if entry.model:  # else it is a sum for the run, which belongs to no one request
                self._price(usage.cost_usd, entry.model)
            return
        request = {"model": entry.model, "seconds": entry.seconds, "usage": dict(vars(usage))}
        if entry.purpose == "turn":
            turn = self._open_turn(began)
            turn["attempts"].append(request)
            self._open_turn(began)["model"] = entry.model
        else:
            request = self._add("side_call", began, plugin=entry.purpose, **request)
        self._requests.append(request)

    def _price(self, usd: float, model: str | None = None) -> None:
        """A price follows its request."""
        latest = next((request for request in reversed(self._requests) if model in (None, request["model"])), None)
        if latest:
            latest["usage"]["cost_usd"] = (latest["usage"]["cost_usd"] or 0) + usd

    # Calls and steps

    def _call(self, call_id: str) -> Data:
        """A call's item, which is added where the call is first recorded."""
        if call_id not in self._calls:
            stored = self.run.calls[call_id]
            self._calls[call_id] = self._add("call", stored.at, **call_fields(self.run, stored))
        return self._calls[call_id]

    def _step(self, entry: e.StepStarted | e.StepSuspended | e.StepFinished) -> None:
        key, at = entry.key, entry.at
        if key in self.run.calls:
            self._call(key)
        elif isinstance(entry, e.StepStarted):
            if key not in self._steps:
                self._steps[key] = self._add("step", at, key=key, call_id=self.run.caller_of(key), attempts=0)
                self._steps[key].update(
                    outcome=progress_of(self.run, key), started_at=at, finished_at=None, seconds=None
                )
            if self._state.run.phase_of(key) != "suspended":
                self._steps[key]["attempts"] += 1
            self._running_since[key] = at
        elif key in self._running_since:
            step = self._steps[key]
            step["seconds"] = round((step["seconds"] or 0) + max(0, at - self._running_since.pop(key)), 3)
            if isinstance(entry, e.StepFinished):
                step["finished_at"] = at
