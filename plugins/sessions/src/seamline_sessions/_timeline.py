"""What happened in a run, in words."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from seamline import Message
from seamline import entries as e
from seamline_sessions._export import blocks, call_text


@dataclass(frozen=True)
class Moment:
    """`at` is in seconds since the epoch. `path` names the children that lead to the run where it happened."""

    at: float
    run_id: str
    path: tuple[str, ...]
    kind: str
    text: str


def stretch(entries: Sequence[e.Entry], run_id: str) -> Sequence[e.Entry]:
    """A run's own entries. It is the last of its id, since a fork's copied runs may have been deleted since."""
    starts = [(index, entry.run_id) for index, entry in enumerate(entries) if isinstance(entry, e.RunStarted)]
    first = max((index for index, name in starts if name == run_id), default=len(entries))
    return entries[first : next((index for index, _ in starts if index > first), None)]


def interleave(family: Mapping[str, Sequence[e.Entry]], run_id: str, path: tuple[str, ...] = ()) -> list[Moment]:
    """Times are in whole milliseconds, so within one a child goes after its start and before its parent's reaction."""
    moments: list[Moment] = []
    pending: deque[Moment] = deque()
    for entry, kind, text in _narrate(family[run_id]):
        while pending and (pending[0].at < entry.at or (pending[0].at == entry.at and kind != "resumed")):
            moments.append(pending.popleft())
        moments.append(Moment(entry.at, run_id, path, kind, text))
        if isinstance(entry, e.Spawned) and (own := family[entry.run_id]) and isinstance(own[0], e.RunStarted):
            child = interleave(family, entry.run_id, (*path, own[0].agent))
            pending = deque(sorted([*pending, *child], key=lambda moment: moment.at))
    return [*moments, *pending]


def _content(message: Message) -> str:
    return "\n".join(f"[{label}] {text}" if label else text for label, text in blocks(message))


def _narrate(entries: Sequence[e.Entry]) -> Iterator[tuple[e.Entry, str, str]]:
    """Each entry that matters to a reader, with a kind and a text."""
    names: dict[str, str] = {}
    queued: dict[str, str] = {"reply": "the reply"}
    for entry in entries:
        match entry:
            case e.RunStarted():
                yield entry, "started", f"agent {entry.agent}"
            case e.RunResumed():
                yield entry, "resumed", f"by {entry.by}" if entry.by else ""
            case e.Configured(policy=policy):
                plugins = ", ".join(policy.get("plugins", ())) or "none"
                yield entry, "configured", f"model {policy.get('model') or 'none'}; plugins: {plugins}"
            case e.MessageQueued():
                queued[entry.id] = _content(entry.message)
                yield entry, entry.kind, f"{entry.message.author}: {queued[entry.id]}"
            case e.MessageDecided(admitted=False, passed_to=""):
                yield entry, "dropped", queued.get(entry.id, "")
            case e.Spent(usage=usage):
                tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {entry.seconds:.1f} s"
                yield (
                    entry,
                    "model",
                    f"{entry.model}{'' if entry.purpose == 'turn' else f' for {entry.purpose}'}: {tokens}",
                )
            case e.Replied(message=message):
                if message.text:
                    yield entry, "reply", message.text
                for call in message.calls:
                    names[call.id] = call.name
                    yield entry, "call", call_text(call)
            case e.Judged():
                if entry.call:
                    names[entry.call.id] = entry.call.name
                    yield entry, "call", call_text(entry.call)
                for objection in entry.objections:
                    subject = names.get(entry.subject, entry.subject)
                    yield entry, "gate", f"{objection.plugin} says {objection.verdict} to {subject}: {objection.reason}"
            case e.Asked(question=question):
                yield entry, "asked", f"{question.id}: {question.reason}"
            case e.Answered(answer=answer):
                verb = "answered" if isinstance(answer.value, str) else "approved" if answer else "denied"
                said = answer.value if isinstance(answer.value, str) else answer.reason
                yield entry, verb, f"{entry.question_id} by {answer.by}" + (f": {said}" if said else "")
            case e.StepStarted():
                yield entry, "running", names.get(entry.key, entry.key)
            case e.MessageAdded(message=message) if result := message.result:
                yield entry, "error" if result.is_error else "result", f"{result.name}: {_content(message)}"
            case e.MessageAdded(message=message):
                yield entry, "draft" if message.draft else "message", f"{message.author}: {_content(message)}"
            case e.Spawned():
                yield entry, "child", f"{entry.run_id}, started by {entry.plugin}"
            case e.Compacted():
                yield entry, "compacted", f"by {entry.plugin}, to {len(entry.view)} messages"
            case e.PrefixChanged():
                yield entry, "rewritten", f"{entry.plugin} changed what had been sent"
            case e.Recorded():
                yield entry, "recorded", f"{entry.plugin} {entry.name}: {json.dumps(entry.data, ensure_ascii=False)}"
            case e.RunEnded():
                yield entry, entry.status, entry.error or entry.stop_reason or ""
