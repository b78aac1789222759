"""The words for an explanation's facts, which the terminal and the page share. Nothing here is escaped."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from seamline_audit._explain.calls import Data

NOT_ADMITTED = "(not shown, since the guardrails have not admitted it)"
OUTCOMES = {
    "ok": "ok",
    "error": "error",
    "denied": "denied, and not run",
    "offered": "offered to the model; the provider runs it, and no gate judges its uses",
    "not_run": "not run",
    "unknown": "unknown: it started, and may have had effects",
    "unfinished": "started, with no result: it is still running, or its process died",
    "waiting": "waiting for an answer",
    "suspended": "paused, and continues when the run is resumed",
    "pending": "not started yet",
}


def when(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def dollars(usd: float | None) -> str:
    if usd is None:
        return "no price recorded"
    return f"${usd:,.2f}" if usd >= 1 or not usd else f"${usd:.4f}" if usd >= 0.001 else f"${usd:.6f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}... [{len(text) - limit:,} more characters]"


def tokens(usage: Data) -> str:
    cached = f" ({usage['cache_read_tokens']:,} cached)" if usage["cache_read_tokens"] else ""
    return f"{usage['input_tokens']:,} tokens in{cached}, {usage['output_tokens']:,} out"


def spending(item: Data) -> str:
    usd = item["usage"]["cost_usd"]
    return tokens(item["usage"]) + ("" if usd is None else f", {dollars(usd)}")


def verdict(given: Data) -> str:
    return f"{given['plugin']}: {given['verdict']}" + (f" ({given['reason']})" if given["reason"] else "")


def wrapper(given: Data) -> str:
    """Of a reply or a result that a plugin gave or changed."""
    return f"{'rewritten' if given['how'] == 'rewritten' else 'given'} by the plugin {given['plugin']}"


def question_facts(question: Data) -> Iterator[tuple[str, str]]:
    askers = ", ".join(name.rstrip("^") + " of an ancestor" * name.endswith("^") for name in question["asked_by"])
    yield "asked", f"{question['reason']} (question {question['id']}, from {askers})"
    if question["choices"]:
        yield "choices", as_json(question["choices"])
    if question["detail"]:
        yield "shown", question["detail"]
    if (answer := question["answer"]) is None:
        yield "answer", "none" + (f"; expiry at {when(question['expires_at'])}" if question["expires_at"] else "")
        return
    value = answer["value"]
    said = value if isinstance(value, str) else answer["reason"]
    text = f"by {answer['by']} at {when(answer['at'])}, after {duration(answer['at'] - question['at'])}"
    text += f", and always for: {question['offer']}" if answer["always"] else ""
    text += "" if answer["used"] else " (the run has not read this answer)"
    if value is None:
        yield "answered", f"{text}, with the external result"  # the call shows it, as the wrappers left it
        return
    if answer["arguments"]:
        text += f", changing {as_json(answer['arguments'])}"
    yield "answered" if isinstance(value, str) else "approved" if value else "refused", text + f": {said}" * bool(said)


def call_facts(call: Data) -> Iterator[tuple[str, str]]:
    unknown = "not recorded: it is not among the run's recorded tools" if call["nested"] else "nobody: no such tool"
    yield "offered by", "the model's provider" if call["hosted"] else call["offered_by"] or unknown
    if call["nested"]:
        yield "called by", call["called_by"] + (f" (call {call['call_id']})" if call["call_id"] else "")
    is_broken = call["unparsed_arguments"] is not None
    if is_broken:
        yield "written as", call["unparsed_arguments"]
    elif call["changes"] and call["written_arguments"] is not None:
        yield "written as", as_json(call["written_arguments"])
    for number, change in enumerate(call["changes"]):
        label = "repaired by" if is_broken and not number else "changed by"
        who = change["plugin"] or f"{change['approver']}, who approved it"
        yield label, f"{who}, to {as_json(change['arguments'])}"
    for number, round_ in enumerate(call["gates"]):
        for given in round_["verdicts"]:
            yield "gate", verdict(given) + (f", on resuming at {when(round_['at'])}" if number else "")
    if not call["gates"]:
        yield "gate", "none is enabled" if call["attempts"] else "none has judged it"
    for question in call["questions"]:
        yield from question_facts(question)
    yield "outcome", outcome(call)
    if call["result_by"]:
        yield "author", f"the result was {wrapper(call['result_by'])}"


def outcome(work: Data) -> str:
    took = "" if work["seconds"] is None else f" ({duration(work['seconds'])})"
    return OUTCOMES[work["outcome"]] + took + (f", in {work['attempts']} attempts" if work["attempts"] > 1 else "")


def turn_facts(turn: Data) -> Iterator[tuple[str, str]]:
    """What is unusual about a turn."""
    for cause in turn["cache_broken_by"]:
        yield "cache", f"broken by {cause['plugin']}, which {cause['how']}"
    if turn["model_before"]:
        yield "cache", f"not shared with the turn before, which went to {turn['model_before']}"
    if turn["altered_by"]:
        yield "altered by", ", ".join(turn["altered_by"])
    if len(turn["attempts"]) > 1:
        yield "attempts", ", ".join(f"{a['model']} ({duration(a['seconds'])})" for a in turn["attempts"])
    if not turn["withheld"]:
        for use in turn["hosted"]:
            yield "hosted", f"{use['tool']}, run by the provider: {use['input']}".removesuffix(": ")
        for citation in turn["citations"]:
            yield "source", f"{citation['title']} {citation['url']}".strip()
    if turn["reply_by"]:
        yield "author", f"the reply was {wrapper(turn['reply_by'])}"
    if turn["withheld"]:
        yield "reply", NOT_ADMITTED
    elif turn["finish"] != "stop":
        yield (
            "reply",
            {"length": "cut off at the output limit", "refusal": "a refusal"}.get(turn["finish"], "none came"),
        )


def event(item: Data) -> tuple[str, str]:
    """A label and a sentence for anything but a turn, a call or a question."""
    match item["kind"]:
        case "message":
            text = NOT_ADMITTED if item["text"] is None else item["text"]
            changed = f", changed by {', '.join(item['changed_by'])}" if item["changed_by"] else ""
            return item["how"].replace("_", "-"), f"from {item['author']}{changed}: {text}"
        case "guardrails":
            return "guardrails", f"on the {item['subject']}: " + "; ".join(map(verdict, item["verdicts"]))
        case "dropped":
            fate = f"went to the child {item['passed_to']}" if item["passed_to"] else "was kept out of the conversation"
            return "passed on" if item["passed_to"] else "dropped", f"the {item['subject']} {fate}"
        case "step":
            return "step", f"{item['key']}: {outcome(item)}"
        case "side_call":
            return "side call", f"by {item['plugin']} to {item['model'] or 'no named model'}: {spending(item)}"
        case "child":
            return "child", f"{item['agent']} (run {item['child']}), started by {item['plugin']}"
        case "compacted":
            return "compacted", f"by {item['plugin']}, from {item['before']:,} messages to {item['after']:,}"
        case "reconfigured":
            return "changed", "the plugins or their options" if item["policy_changed"] else "a plugin's version"
        case "recorded":
            return "recorded", f"{item['plugin']} {item['name']}: {as_json(item['data'])}"
        case "resumed":
            crash = ", after its process died" if item["after_crash"] else ""
            return "resumed", f"by {item['by'] or 'its caller'} at {when(item['at'])}{crash}"
    by, why = f" by {item['by']}" if item["by"] else "", f": {item['why']}" if item["why"] else ""
    return item["status"], f"at {when(item['at'])}{by}{why}"


def timeline(run: Data) -> list[Data]:
    """The items in order. Beside turns, a step that went well is some plugin's bookkeeping, and is left out."""
    looping = {turn["run_id"] for turn in run["turns"]}
    events = [i for i in run["events"] if not (i["kind"] == "step" and i["outcome"] == "ok" and i["run_id"] in looping)]
    return sorted([*run["turns"], *run["calls"], *events], key=lambda item: item["order"])
