"""What happened in a run, in words."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from seamline import Answer, HostedUse, Message, Usage
from seamline import entries as e
from seamline_sessions._export import blocks, call_text
from seamline_sessions._stored import StoredRun


@dataclass(frozen=True)
class Moment:
    """`at` is in seconds since the epoch. `path` names the children that lead to the run where it happened.

    `data` has, by `kind`: for "model", the `cost_usd`, and the `turn` if it was a turn's request; for "recorded", the
    plugin's `value`; for "child", its `run_id`.
    """

    at: float
    run_id: str
    path: tuple[str, ...]
    kind: str
    text: str
    data: dict[str, Any] = field(default_factory=dict, hash=False)


def timeline(run: StoredRun) -> list[Moment]:
    """The moments of a run and its descendants. Their paths start at that run."""
    return [replace(moment, path=moment.path[len(run.path) :]) for moment in _interleave(run)]


def _interleave(run: StoredRun) -> list[Moment]:
    """Times are in whole milliseconds, so within one a child goes after its start and before its parent's reaction."""
    moments: list[Moment] = []
    pending: deque[Moment] = deque()
    children = iter(run.children)
    requests = _requests(run.entries)
    for entry, kind, text in _narrate(run):
        data: dict[str, Any] = {}
        if isinstance(entry, e.Spent) and id(entry) in requests:
            data = requests[id(entry)]
        elif _price(entry) is not None:
            continue  # it is shown with its request
        elif isinstance(entry, e.Recorded):
            data = {"value": entry.data}
        elif isinstance(entry, e.Spawned):
            data = {"run_id": entry.run_id}
        while pending and (pending[0].at < entry.at or (pending[0].at == entry.at and kind != "resumed")):
            moments.append(pending.popleft())
        moments.append(Moment(entry.at, run.run_id, run.path, kind, text, data))
        if isinstance(entry, e.Spawned):
            pending = deque(sorted([*pending, *_interleave(next(children))], key=lambda moment: moment.at))
    return [*moments, *pending]


def _price(entry: e.Entry) -> float | None:
    """What an entry says that an earlier request cost, if that is all it says."""
    match entry:
        case e.Spent(usage=Usage(requests=0, total_tokens=0)):
            return entry.usage.cost_usd
        case e.Recorded(plugin="budget", name="price", data=int(usd) | float(usd)):  # format 1
            return usd
    return None


def _requests(entries: Sequence[e.Entry]) -> dict[int, dict[str, Any]]:
    """The turn and the cost of each `Spent`, by its `id()`. One that only prices an earlier request is left out."""
    found: dict[int, dict[str, Any]] = {}
    unpriced: dict[str, dict[str, Any]] = {}  # the latest request that has no price, by model and under ""
    turn = 1
    is_reply_held = False
    for entry in entries:
        price = _price(entry)
        model = entry.model if isinstance(entry, e.Spent) else ""
        if price is not None and model in unpriced:
            unpriced.pop(model)["cost_usd"] = price
        elif isinstance(entry, e.Spent) and not entry.prices_all:
            data = found[id(entry)] = {"cost_usd": entry.usage.cost_usd}
            if entry.purpose == "turn":
                data["turn"] = turn
            if entry.usage.is_unpriced:
                unpriced[model] = unpriced[""] = data
        elif isinstance(entry, e.MessageHeld) and entry.kind == "reply":
            turn += 1
            is_reply_held = True
        elif isinstance(entry, e.Replied):
            if not is_reply_held:  # which has opened the turn already
                turn += 1
            is_reply_held = False
    return found


def _content(message: Message) -> str:
    return "\n".join(f"[{label}] {text}" if label else text for label, text in blocks(message))


def _answered(answer: Answer) -> tuple[str, str]:
    """What kind of answer it is, and what it says."""
    if answer.has_result:
        return "answered", "with a result"
    if isinstance(answer.value, str):
        return "answered", answer.value
    if answer.arguments:
        return "approved", f"with {json.dumps(answer.arguments, ensure_ascii=False)} {answer.reason}".rstrip()
    return "approved" if answer else "denied", answer.reason


def _never_admitted(entries: Sequence[e.Entry]) -> set[int]:
    """The positions of the messages and replies that the guardrails denied, or have yet to admit."""
    undecided: dict[str, int] = {}  # by id
    objected: set[str] = {"reply"}  # a reply is queued only for the guardrails, and a message also without any
    denied = set()
    for position, entry in enumerate(entries):
        match entry:
            case e.MessageQueued():
                undecided[entry.id] = position
            case e.Replied(held=True):
                undecided["reply"] = position
            case e.Judged() if entry.objections:
                objected.add(entry.subject)
            case e.MessageDecided() if entry.id in undecided:
                queued_at = undecided.pop(entry.id)
                if not entry.admitted and not entry.passed_to:
                    denied.add(queued_at)
    return denied | {position for key, position in undecided.items() if key in objected}


def _narrate(run: StoredRun) -> Iterator[tuple[e.Entry, str, str]]:
    """Each entry that matters to a reader, with a kind and a text."""
    names = {key: stored.call.name for key, stored in run.calls.items()}
    # Format 1 stored a text before the guardrails had judged it. One that they never admitted is not told.
    withheld = _never_admitted(run.entries)
    for position, entry in enumerate(run.entries):
        if position in withheld:
            continue
        match entry:
            case e.RunStarted():
                user = f", for {entry.user}" if entry.user else ""
                task = f", to do: {entry.title}" if entry.is_act else ""
                yield entry, "started", f"agent {entry.agent}{user}{task}"
            case e.RunResumed():
                yield entry, "resumed", f"by {entry.by}" if entry.by else ""
            case e.Configured(policy=policy):
                plugins = ", ".join(policy.get("plugins", ())) or "none"
                yield entry, "configured", f"model {policy.get('model') or 'none'}; plugins: {plugins}"
            case e.MessageQueued():
                yield entry, entry.kind, f"{entry.message.author}: {_content(entry.message)}"
            case e.InputChanged():
                yield entry, "changed", f"{entry.plugin} changed the {'input' if entry.id == 'input' else 'message'}"
            case e.MessageHeld(raw=False):
                yield entry, "held", f"the {entry.kind.replace('_', '-')}, for the guardrails"
            case e.MessageDecided(admitted=False, passed_to=""):
                yield entry, "dropped", "the reply" if entry.id == "reply" else "the message"
            case e.Spent(usage=usage):
                tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {entry.seconds:.1f} s"
                purpose = "" if entry.purpose == "turn" else f" for {entry.purpose}"
                yield entry, "model", f"{entry.model}{purpose}: {tokens}"
            case e.Replied(message=message):
                for part in message.parts:
                    if isinstance(part, HostedUse):
                        yield entry, "hosted", f"{part.tool} {part.input}".rstrip()
                if message.text:
                    yield entry, "reply", message.text
                for citation in message.citations:
                    yield entry, "source", f"{citation.title} {citation.url}".strip()
                for call in message.calls:
                    yield entry, "call", call_text(call)
            case e.CallChanged():
                arguments = json.dumps(entry.arguments, ensure_ascii=False)
                stored = run.calls.get(entry.call_id)
                verb = "repaired" if stored and stored.call.error and entry is stored.changes[0] else "gave"
                who = f"{entry.plugin}, approving," if entry.question_id else entry.plugin
                yield entry, "changed", f"{who} {verb} {names.get(entry.call_id, entry.call_id)} {arguments}"
            case e.Judged():
                if entry.call and run.calls[entry.subject].hosted:
                    yield entry, "hosted", f"the gates judge whether to offer {entry.call.name}"
                elif entry.call:
                    yield entry, "call", call_text(entry.call)
                for objection in entry.objections:
                    subject = names.get(entry.subject, f"the {entry.about}")
                    yield entry, "gate", f"{objection.plugin} says {objection.verdict} to {subject}: {objection.reason}"
            case e.Asked(question=question):
                choices = f" ({' / '.join(question.choices)})" if question.choices else ""
                yield entry, "asked", f"{question.id}: {question.reason}{choices}"
            case e.Answered(answer=answer):
                verb, said = _answered(answer)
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
