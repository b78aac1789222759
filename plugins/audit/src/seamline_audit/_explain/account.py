"""The account of one run: a single pass over its session's entries."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from seamline import Answer, Call, Message, ToolResult, Usage
from seamline import entries as e
from seamline.journal import Letter, SessionState
from seamline_audit._explain.calls import Data, Work, verdicts
from seamline_audit._explain.requests import Sent, estimate, message_parts, preamble

_UNTRIED = {"outcome": "pending", "attempts": 0, "started_at": None, "finished_at": None, "seconds": None}


def copied(value: Any) -> Any:
    """A journal in memory hands out its own objects, which a caller must not be able to change."""
    return json.loads(json.dumps(value))


def _text(message: Message) -> str:
    return "\n".join(p["text"] if p["kind"] == "text" else f"[{p['text']}]" for p in message_parts(message))


class Account:
    """`items` are the run's turns, calls and events in the order of the journal. `letters` are answers, by question."""

    def __init__(
        self, run_id: str, entries: Sequence[e.Entry], above: Sequence[str] | None, letters: Mapping[str, Letter]
    ) -> None:
        starts = [(index, entry) for index, entry in enumerate(entries) if isinstance(entry, e.RunStarted)]
        # The last of its id: a fork holds copies of runs, whose ids may have been freed since.
        first, started = next(((i, s) for i, s in reversed(starts) if s.run_id == run_id), (len(entries), None))
        last, follower = next(((i, s.run_id) for i, s in starts if i > first), (len(entries), None))
        self.run_id, self.started, self.follower, self._letters = run_id, started, follower, letters
        self.path = [] if above is None else [*above, started.agent if started else "?"]
        self.items: list[Data] = []
        self.sent: list[Sent] = []
        self.turns: list[Data] = []
        self.questions: dict[str, Data] = {}
        self.requests: list[Data] = []
        self.forked_from = next((x.session_id for x in reversed(entries[:first]) if isinstance(x, e.Forked)), None)
        self.last_at = entries[last - 1].at if started else None
        self.state = SessionState()
        self._work: dict[str, Work] = {}
        self._busy: dict[str, Work] = {}
        self._turn: Data | None = None  # whose request has been tried, and has no reply yet
        self._breaks: list[Data] = []
        self._model = ""  # of the session's latest reply
        self._measured = self._size = 0
        self._preamble_size: int | None = None
        for index in range(last):
            if index > first:
                self._read(entries[index])
            self.state.apply(entry := entries[index])
            if isinstance(entry, e.Replied):
                self._model = entry.message.author

    def _add(self, kind: str, at: float, /, **fields: Any) -> Data:
        item = {"kind": kind, "run_id": self.run_id, "path": self.path, "at": at, "turn": self.state.run.turns}
        self.items.append(item := item | fields)
        return item

    def _read(self, entry: e.Entry) -> None:
        """`state` is still that before the entry."""
        at = entry.at
        match entry:
            case e.Spent():
                self._spent(entry)
            case e.Replied():
                turn = self._open_turn(at)
                turn.update(reply=entry.message.text, finish=entry.finish, model=entry.message.author or turn["model"])
                turn["model_before"] = self._model if self._model not in ("", turn["model"]) else None
                self._turn = None
                for call in entry.message.calls:
                    self._call(call, at, turn=turn["turn"], called_by=turn["model"])
            case e.Judged():
                if entry.call and entry.subject not in self._work:
                    self._nested(entry.call, at)
                if work := self._work.get(entry.subject):
                    work.judge(entry)
                else:
                    queued = self.state.queue.get(entry.subject)
                    self._add("guardrails", at, subject=queued.kind if queued else "output", verdicts=verdicts(entry))
            case e.StepStarted(key=key):
                if key not in self._work:
                    self._work[key] = Work(self._add("step", at, key=key, call_id=self._caller(key), **_UNTRIED))
                self._busy[key] = self._work[key]
                self._work[key].start(at)
            case e.StepSuspended(key=key) if key in self._work:
                self._busy.pop(key, self._work[key]).stop(at, "suspended")
            case e.StepFinished():
                self._step_finished(entry)
            case e.MessageAdded(message=message) if result := message.result:
                if work := self._work.get(result.call_id):
                    self._busy.pop(result.call_id, work).finish(result, at, message.author == "kernel")
            case e.MessageAdded(message=message):
                how = "draft" if message.draft else "message"
                self._add("message", at, how=how, author=message.author, text=_text(message))
            case e.MessageQueued(message=message):
                self._add("message", at, how=entry.kind, author=message.author, text=_text(message))
            case e.MessageDecided(admitted=False):
                self._dropped(entry)
            case e.Asked():
                self._asked(entry)
            case e.Answered(question_id=key) if key in self.questions:
                self._answer(key, entry.answer, self._letters[key].at if key in self._letters else at, used=True)
            case e.Spawned():
                self._add("child", at, child=entry.run_id, plugin=entry.plugin, call_id=self._caller(entry.key))
            case e.Compacted():
                self._add("compacted", at, plugin=entry.plugin, before=len(self.state.view), after=len(entry.view))
                self._broken(entry.plugin, "compacted the conversation")
            case e.PrefixChanged():
                self._broken(entry.plugin, "changed what had already been sent")
            case e.Prepared():
                self._preamble_size = None
            case e.Configured() if (old := self.state.configured) and "input" in {i.get("how") for i in self.items}:
                self._add("reconfigured", at, policy_changed=old.policy != entry.policy)
            case e.Recorded(plugin="budget", name="price", data=int(usd) | float(usd)):
                self._price(usd)
            case e.Recorded():
                self._add("recorded", at, plugin=entry.plugin, name=entry.name, data=copied(entry.data))
            case e.RunResumed():
                self._add("resumed", at, by=entry.by, after_crash=self.state.run.ended is None)
                while self._busy:
                    self._busy.popitem()[1].since = None
            case e.RunEnded():
                self._add("ended", at, status=entry.status, by=entry.stopped_by, why=entry.error or entry.stop_reason)

    # Turns

    def _broken(self, plugin: str, how: str) -> None:
        self._breaks.append({"plugin": plugin, "how": how})
        self._measured = self._size = 0

    def _open_turn(self, at: float) -> Data:
        """The turn that awaits its reply, with its request as it stands now: a retry may follow a compaction."""
        state = self.state
        sent = Sent(state.instructions, state.tools, state.view)
        if (turn := self._turn) is None:
            turn = self._turn = self._add("turn", at, turn=state.run.turns + 1, model="", reply=None, finish=None)
            turn.update(attempts=[], cache_broken_by=[], model_before=None)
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
        self.requests.append(request)

    def _price(self, usd: float, model: str | None = None) -> None:
        """A price follows its request."""
        latest = next((request for request in reversed(self.requests) if model in (None, request["model"])), None)
        if latest:
            latest["usage"]["cost_usd"] = (latest["usage"]["cost_usd"] or 0) + usd

    def _dropped(self, entry: e.MessageDecided) -> None:
        if entry.id == "reply" and (reply := self.state.run.reply):
            self._add("dropped", entry.at, subject="reply", passed_to="")
            for call in reply.message.calls:
                self._work[call.id].stop(entry.at, "not_run")
        elif queued := self.state.queue.get(entry.id):
            self._add("dropped", entry.at, subject=queued.kind, passed_to=entry.passed_to)

    # Calls and steps

    def _call(self, call: Call, at: float, **fields: Any) -> Work:
        tools = self.state.tools if self.state.run.prepared else ()
        offered_by = next((tool.plugin for tool in tools if tool.name == call.name), None)
        data = self._add("call", at, id=call.id, tool=call.name, arguments=copied(call.arguments), **_UNTRIED)
        data.update(offered_by=offered_by, nested=False, call_id=None, gates=[], questions=[], result=None)
        data.update(fields)
        self._work[call.id] = Work(data)
        return self._work[call.id]

    def _nested(self, call: Call, at: float) -> Work:
        caller = self._caller(call.id)
        called_by = self._work[caller].data["tool"] if caller else call.id.partition("/")[0]
        return self._call(call, at, nested=True, call_id=caller, called_by=called_by)

    def _caller(self, key: str) -> str | None:
        """The call whose tool or wrapper made this key, which begins with that call's id."""
        while key := key.rpartition("/")[0]:
            if key in self._work and self._work[key].data["kind"] == "call":
                return key
        return None

    def _step_finished(self, entry: e.StepFinished) -> None:
        work, result = self._work.get(entry.key), None
        self._busy.pop(entry.key, None)
        if work and work.data["kind"] == "step":
            work.stop(entry.at, "ok")
            work.data["finished_at"] = entry.at
            return
        with suppress(ValueError):
            result = ToolResult.from_json(entry.value) if isinstance(entry.value, str) else None
        if result and result.call_id == entry.key:
            if work is None:  # refused before the gates, which are what records a nested call's arguments
                work = self._nested(Call(result.name, {}, entry.key), entry.at)
                work.data["arguments"] = None
            work.finish(result, entry.at)

    # Questions

    def _asked(self, entry: e.Asked) -> None:
        question = entry.question
        shown = {name: getattr(question, name) for name in ("id", "reason", "detail", "offer", "expires_at")}
        data = {**shown, "wants": question.kind, "asked_by": list(question.asked_by), "at": entry.at, "answer": None}
        owner = self._work.get(question.subject.removesuffix(" again")) or self._work.get(
            self._caller(question.subject) or ""
        )
        if owner and owner.data["kind"] == "call":
            owner.data["questions"].append(data)
        else:
            data = self._add("question", entry.at, **data)
        self.questions[question.id] = data
        if (letter := self._letters.get(question.id)) and letter.answer is not None:
            self._answer(question.id, letter.answer, letter.at, used=False)

    def _answer(self, key: str, answer: Answer, at: float, used: bool) -> None:
        self.questions[key]["answer"] = {**vars(answer), "at": round(at, 3), "used": used}
