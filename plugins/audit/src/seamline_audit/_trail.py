"""What the log says of each entry of a run's journal."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from seamline import Call, File, HostedUse, Message, Question, Run, ToolResult
from seamline import entries as e
from seamline_audit._masking import Masker

TIMINGS = "plugin_seconds"  # the name of the record of the time in each plugin
Fields = dict[str, Any]
_CONTENT = ("text", "arguments", "output", "detail", "data", "title", "choices", "hosted", "files", "result")


class Trail:
    """One attempt at a run. Without `content`, lines say what happened and leave out what was said."""

    def __init__(self, run: Run, masker: Masker, content: bool) -> None:
        self._mask, self._content = masker, content
        who = {"run_id": run.id, "session_id": run.session_id} | ({"tenant": run.tenant} if run.tenant else {})
        self.common = b"," + json.dumps(who, separators=(",", ":"))[1:-1].encode()
        self._tools: dict[str, str] = {}  # by call id, until the call has its result
        self._started: dict[str, float] = {}
        self._broken: set[str] = set()  # the calls whose arguments were not JSON
        for message in reversed(run.view):  # a resumed run's open calls
            if message.role == "assistant":
                self._tools = {call.id: masker.text(call.name) for call in message.calls}
                break

    def records(self, entries: Sequence[e.Entry]) -> list[Fields]:
        records = []
        for entry in entries:
            if (describe := _DESCRIBE.get(type(entry))) and (fields := describe(self, entry)):
                fields["at"] = entry.at
                records.append(fields if self._content else _without_content(fields))
        return records

    def _run_started(self, entry: e.RunStarted) -> Fields:
        fields: Fields = {"event": "run_started", "agent": entry.agent, "parent_run_id": entry.parent_run_id}
        if entry.user:
            fields["user"] = entry.user
        if entry.model:
            fields["model"] = entry.model
        if entry.is_act:
            fields |= {"is_act": True, "title": self._mask.text(entry.title)}
        return fields

    def _run_resumed(self, entry: e.RunResumed) -> Fields:
        return {"event": "run_resumed", "by": entry.by}

    def _run_ended(self, entry: e.RunEnded) -> Fields:
        said = {"stop_reason": entry.stop_reason, "error": entry.error, "output": entry.output}
        how = {"status": entry.status, "stopped_by": entry.stopped_by, "stop_kind": entry.stop_kind}
        return {"event": "run_ended", **how, **self._mask.json(said)}

    def _configured(self, entry: e.Configured) -> Fields:
        policy = dict(entry.policy)
        plugins = {name: self._mask.json(options) for name, options in policy.pop("plugins", {}).items()}
        return {"event": "configured", **self._mask.json(policy), "plugins": plugins, "versions": entry.versions}

    def _input_changed(self, entry: e.InputChanged) -> Fields:
        return {"event": "input_changed", "id": entry.id, "plugin": entry.plugin}

    def _held(self, entry: e.MessageHeld) -> Fields | None:
        if entry.raw:  # it waits for no guardrail yet
            return None
        return {"event": "held", "id": entry.id, "kind": entry.kind, "author": entry.author}

    def _decided(self, entry: e.MessageDecided) -> Fields | None:
        return None if entry.admitted or entry.passed_to else {"event": "refused", "id": entry.id}

    def _queued(self, entry: e.MessageQueued) -> Fields:
        return {**self._message(entry.message), "id": entry.id, "kind": entry.kind}

    def _message(self, message: Message) -> Fields:
        fields: Fields = {"event": "message", "role": message.role, "author": message.author}
        fields["text"] = self._mask.text(message.text)
        files = [part.name or part.media_type for part in message.parts if isinstance(part, File)]
        if files:
            fields["files"] = self._mask.json(files)
        return fields

    def _added(self, entry: e.MessageAdded) -> Fields:
        message = entry.message
        result = message.result if message.role == "tool" else None
        if result and result.call_id in self._tools:
            return {**self._finished(result, entry.at), **_authors(message)}
        return {**self._message(message), "text": self._mask.text(result.text)} if result else self._message(message)

    def _spent(self, entry: e.Spent) -> Fields:
        usage = {name: count for name, count in vars(entry.usage).items() if count}
        return {"event": "usage", "model": entry.model, "purpose": entry.purpose, "seconds": entry.seconds, **usage}

    def _replied(self, entry: e.Replied) -> Fields:
        calls = [self._call(call) for call in entry.message.calls]
        fields: Fields = {
            "event": "reply",
            **_authors(entry.message),
            "text": self._mask.text(entry.message.text),
            "calls": calls,
        }
        hosted = [part for part in entry.message.parts if isinstance(part, HostedUse)]
        if hosted:
            fields["hosted_tools"] = [self._mask.text(use.tool) for use in hosted]
            fields["hosted"] = self._mask.json([{"input": use.input, "output": use.output} for use in hosted])
        return fields

    def _call_changed(self, entry: e.CallChanged) -> Fields:
        fields: Fields = {"event": "call_changed", "call_id": entry.call_id}
        if entry.question_id:
            fields |= {"by": self._mask.text(entry.plugin), "question_id": entry.question_id}
        else:
            fields["plugin"] = entry.plugin
        if entry.call_id in self._broken:
            self._broken.remove(entry.call_id)
            fields["repaired"] = True
        return {**fields, "arguments": self._mask.json(entry.arguments)}

    def _call(self, call: Call) -> Fields:
        tool = self._tools[call.id] = self._mask.text(call.name)
        if call.unparsed is not None:
            self._broken.add(call.id)
        return {"call_id": call.id, "tool": tool, "arguments": self._mask.json(call.unparsed or call.arguments)}

    def _judged(self, entry: e.Judged) -> Fields:
        subject = entry.subject
        about = {"call_id": subject, "tool": self._tools[subject]} if subject in self._tools else {"subject": subject}
        objections = [
            {"plugin": objection.plugin, "verdict": objection.verdict, "reason": self._mask.text(objection.reason)}
            for objection in entry.objections
        ]
        verdict = max(objection.verdict for objection in entry.objections) if objections else "pass"  # deny > ask
        about = self._call(entry.call) if entry.call else about
        who = {"passed": entry.passed, "objected_by": [objection.plugin for objection in entry.objections]}
        return {"event": "verdict", **about, "verdict": verdict, **who, "objections": objections}

    def _asked(self, entry: e.Asked) -> Fields:
        return {"event": "question", **question_fields(entry.question, self._mask, True)}

    def _answered(self, entry: e.Answered) -> Fields:
        answer = entry.answer
        given: Fields = {"approved": answer.value}
        if answer.has_result:  # which is logged as the call's, once the wrappers have had it
            given = {}
        elif isinstance(answer.value, str):
            given = {"text": self._mask.text(answer.value)}
        elif answer.arguments:
            given["arguments"] = self._mask.json(answer.arguments)
        how = {"by": self._mask.text(answer.by), "reason": self._mask.text(answer.reason), "always": answer.always}
        return {"event": "answer", "question_id": entry.question_id, **given, **how}

    def _step_started(self, entry: e.StepStarted) -> Fields:
        if entry.key not in self._tools:
            return {"event": "step_started", "key": self._mask.text(entry.key)}
        self._started[entry.key] = entry.at
        return {"event": "tool_started", "call_id": entry.key, "tool": self._tools[entry.key]}

    def _step_finished(self, entry: e.StepFinished) -> Fields:
        if entry.key in self._tools:
            return self._finished(ToolResult.from_json(entry.value), entry.at)
        return {"event": "step_finished", "key": self._mask.text(entry.key)}

    def _finished(self, result: ToolResult, at: float) -> Fields:
        began = self._started.pop(result.call_id, None)
        return {
            "event": "tool_finished",
            "call_id": result.call_id,
            "tool": self._tools.pop(result.call_id),
            "is_error": result.is_error,
            "outcome": result.outcome,
            "seconds": began and round(at - began, 3),
            "text": self._mask.text(result.text),
        }

    def _spawned(self, entry: e.Spawned) -> Fields:
        return {"event": "spawned", "child_run_id": entry.run_id, "plugin": entry.plugin}

    def _history(self, entry: e.HistoryGiven) -> Fields:
        text = "\n".join(f"{message.role}: {message.text}" for message in entry.messages)
        return {"event": "history", "messages": len(entry.messages), "text": self._mask.text(text)}

    def _compacted(self, entry: e.Compacted) -> Fields:
        return {"event": "compacted", "plugin": entry.plugin, "messages": len(entry.view)}

    def _recorded(self, entry: e.Recorded) -> Fields:
        return {"event": "recorded", "plugin": entry.plugin, "name": entry.name, "data": self._mask.json(entry.data)}


_DESCRIBE: dict[type[e.Entry], Any] = {
    e.RunStarted: Trail._run_started,
    e.RunResumed: Trail._run_resumed,
    e.RunEnded: Trail._run_ended,
    e.Configured: Trail._configured,
    e.MessageHeld: Trail._held,
    e.MessageDecided: Trail._decided,
    e.InputChanged: Trail._input_changed,
    e.CallChanged: Trail._call_changed,
    e.MessageQueued: Trail._queued,
    e.MessageAdded: Trail._added,
    e.Spent: Trail._spent,
    e.Replied: Trail._replied,
    e.Judged: Trail._judged,
    e.Asked: Trail._asked,
    e.Answered: Trail._answered,
    e.StepStarted: Trail._step_started,
    e.StepFinished: Trail._step_finished,
    e.Spawned: Trail._spawned,
    e.HistoryGiven: Trail._history,
    e.Compacted: Trail._compacted,
    e.Recorded: Trail._recorded,
}


def _authors(message: Message) -> Fields:
    """If a wrapper changed a reply or a result, it is the author, and `based_on` the model or the tool's plugin."""
    return {"author": message.author, "based_on": message.based_on} if message.based_on else {"author": message.author}


def question_fields(question: Question, masker: Masker, content: bool) -> Fields:
    if question.about in ("input", "reply"):  # its detail is the text in question, which may yet be denied
        question = question.replace(detail="")
    shown = ("kind", "about", "subject", "reason", "tool", "arguments", "detail", "choices", "asked_by", "expires_at")
    fields = {"question_id": question.id, **masker.json({name: getattr(question, name) for name in shown})}
    return fields if content else _without_content(fields)


def _without_content(fields: Fields) -> Fields:
    kept = {name: value for name, value in fields.items() if name not in _CONTENT}
    return {**kept, "calls": list(map(_without_content, kept["calls"]))} if "calls" in kept else kept
