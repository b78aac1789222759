"""What became of one tool call, and of one question."""

from __future__ import annotations

import json
from typing import Any

from seamline import File, Image, ToolResult
from seamline import entries as e
from seamline_sessions import StoredCall, StoredQuestion, StoredRun

Data = dict[str, Any]
_OUTCOMES = {
    "ok": "ok",
    "error": "error",
    "denied": "denied",
    "invalid": "not_run",
    "not_run": "not_run",
    "timeout": "unknown",
    "interrupted": "unknown",
}
_PHASES = {None: "pending", "started": "unfinished", "suspended": "suspended", "finished": "ok"}


def copied(value: Any) -> Any:
    """A journal in memory hands out its own objects, which a caller must not be able to change."""
    return json.loads(json.dumps(value))


def is_over(run: StoredRun) -> bool:
    return run.state.run.status in ("completed", "cancelled") or run.followed_by is not None


def verdicts(entry: e.Judged) -> list[Data]:
    return [
        *({"plugin": plugin, "verdict": "pass", "reason": ""} for plugin in entry.passed),
        *({"plugin": o.plugin, "verdict": o.verdict, "reason": o.reason} for o in entry.objections),
    ]


def progress_of(run: StoredRun, key: str) -> str:
    """The outcome of a step, or of a call that has no result."""
    outcome = _PHASES[run.state.run.phase_of(key)]
    is_live = run.state.run.ended is None and run.followed_by is None
    if outcome == "unfinished" and not is_live:
        return "unknown"
    if outcome == "pending" and is_over(run):
        return "not_run"
    return outcome


def call_fields(run: StoredRun, stored: StoredCall) -> Data:
    call, result = stored.call, stored.result
    caller = run.calls.get(stored.caller_id or "")
    # Only the gates record a nested call's arguments, and an invalid one never reaches them.
    is_recorded = not stored.nested or bool(stored.verdicts)
    return {
        "id": call.id,
        "turn": stored.turn,
        "tool": call.name,
        "arguments": copied(stored.arguments) if is_recorded else None,
        "written_arguments": copied(call.arguments) if is_recorded else None,
        "unparsed_arguments": call.unparsed,
        "changes": [_change(change) for change in stored.changes],
        "offered_by": stored.tool.plugin if stored.tool else None,
        "nested": stored.nested and not stored.hosted,
        "hosted": stored.hosted,
        "call_id": stored.caller_id,
        "called_by": caller.call.name if caller else stored.plugin,
        "gates": _rounds(stored),
        "questions": [question_fields(question) for question in stored.questions],
        "outcome": _outcome(run, stored),
        "attempts": stored.attempts,
        "started_at": stored.started_at,
        "finished_at": stored.finished_at,
        "seconds": stored.seconds,
        "result": _result_text(result) if result else None,
        "result_by": _wrapper(stored),
    }


def question_fields(stored: StoredQuestion) -> Data:
    question = stored.question
    answer = None
    if stored.answer is not None:
        answer = {**copied(vars(stored.answer)), "at": round(stored.answered_at or 0, 3), "used": stored.taken}
    return {
        "id": question.id,
        "reason": question.reason,
        "detail": "" if question.about in ("input", "reply") else question.detail,  # that text may have been denied
        "offer": question.offer,
        "expires_at": question.expires_at,
        "wants": question.kind,
        "choices": list(question.choices),
        "asked_by": list(question.asked_by),
        "at": stored.asked_at,
        "answer": answer,
    }


def _change(change: e.CallChanged) -> Data:
    """It was made by a `plugin`, or else by an `approver`."""
    if change.question_id:
        return {"plugin": None, "approver": change.plugin, "arguments": copied(change.arguments)}
    return {"plugin": change.plugin, "arguments": copied(change.arguments)}


def _outcome(run: StoredRun, stored: StoredCall) -> str:
    if stored.result:
        return _OUTCOMES[stored.result.outcome]
    if any(question.answer is None for question in stored.questions) and not is_over(run):
        return "waiting"
    if stored.hosted:
        is_denied = any(objection.verdict == "deny" for objection in stored.verdicts[-1].objections)
        return "denied" if is_denied or not all(question.answer for question in stored.questions) else "offered"
    return progress_of(run, stored.call.id)


def _rounds(stored: StoredCall) -> list[Data]:
    """The gates run again on each resume. A round that says the same as the last is left out."""
    rounds: list[Data] = []
    for judged in stored.verdicts:
        found = verdicts(judged)
        if found and (not rounds or rounds[-1]["verdicts"] != found):
            rounds.append({"at": judged.at, "verdicts": found})
    return rounds


def _wrapper(stored: StoredCall) -> Data | None:
    """The plugin that gave the result in the tool's place, or changed it."""
    if stored.based_on:
        return {"plugin": stored.author, "how": "rewritten"}
    if stored.tool and stored.author not in ("", "kernel", stored.tool.plugin):
        return {"plugin": stored.author, "how": "answered"}
    return None


def _result_text(result: ToolResult) -> str:
    lines = []
    for part in result.content:
        if isinstance(part, File):
            lines.append(f"[{file_label(part)}]")
        else:
            lines.append(f"[{part.media_type}]" if isinstance(part, Image) else part.text)
    return "\n".join(lines)


def file_label(file: File) -> str:
    return f"{file.name}, {file.media_type}" if file.name else file.media_type
