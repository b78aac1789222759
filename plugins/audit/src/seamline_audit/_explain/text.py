"""An explanation for the terminal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from seamline.cli import printable
from seamline_audit._explain import wording as w
from seamline_audit._explain.calls import Data

SHORT = 200


def explanation_text(explanation: dict[str, Any], *, full: bool = False) -> str:
    """What `kernel why` prints for a run, a call or a turn. Control characters are spelt out.

    Recorded text is cut to one line, but for a single call, or with `full`.
    """
    kind = explanation["kind"]
    lines = _run if kind == "run" else _turn if kind == "turn" else _one_call
    return printable("\n".join(lines(explanation, full)))


def _line(text: str, limit: int = 2_000) -> str:
    """Recorded text never starts a line, where it could pass for a verdict."""
    return "\\n".join(w.clipped(text, limit).splitlines())


def _facts(facts: Iterable[tuple[str, str]], indent: str, full: bool, limit: int = 2_000) -> Iterator[str]:
    for label, text in facts:
        first, *rest = (text.splitlines() or [""]) if full else [_line(text, limit)]
        yield f"{indent}{label:<11} {first}"
        yield from (f"{indent}{'|':>11} {line}" for line in rest)


def _place(item: Data) -> str:
    return f"[{_line(' > '.join(item['path']))}] " if item["path"] else ""


def _call(call: Data, indent: str, full: bool) -> Iterator[str]:
    yield f"{indent}{_place(call)}call {_line(call['id'])}: {_line(call['tool'], SHORT)}"
    arguments = "not recorded" if call["arguments"] is None else w.as_json(call["arguments"])
    yield from _facts([("arguments", arguments)], indent + "  ", full, SHORT)
    yield from _facts(w.call_facts(call), indent + "  ", full)
    if call["result"] is not None:
        yield from _facts([("result", call["result"])], indent + "  ", full, SHORT)


def _run(run: Data, full: bool) -> Iterator[str]:
    yield f"{_place(run)}Run {run['run_id']} of {_line(run['agent'])}, in session {run['session_id']}"
    facts = [("started", w.when(run["started_at"])), ("plugins", ", ".join(run["plugins"]) or "none")]
    facts += [("user", run["user"])] if run["user"] else []
    facts += [("act", run["act"])] if run["act"] else []
    facts += [("child of", run["parent_run_id"])] if run["parent_run_id"] else []
    facts += [("forked from", f"session {run['forked_from']}")] if run["forked_from"] else []
    yield from _facts(facts, "  ", full)
    yield ""
    for item in w.timeline(run):
        indent, kind = "    " * (len(item["path"]) - len(run["path"])), item["kind"]
        if kind == "turn":
            spent = f"{w.spending(item)}, {w.duration(item['seconds'])}"
            yield f"{indent}{_place(item)}Turn {item['turn']}: {_line(item['model'])}, {spent}"
            said = [("said", item["reply"])] if item["reply"] else []
            yield from _facts([*w.turn_facts(item), *said], indent + "  ", full, SHORT)
        elif kind == "call":
            yield from _call(item, indent + "  ", full)
        elif kind == "question":
            yield from _facts(w.question_facts(item), indent, full)
        else:
            yield from _facts([w.event(item)], indent, full, SHORT if kind in ("message", "recorded") else 2_000)
    yield ""
    facts = [("status", run["status"]), ("why", run["why"])]
    yield from _facts(facts, "", full)
    if run["status"] == "completed":
        yield from _facts([("output", w.as_text(run["output"]))], "", full, SHORT)
    counts = f"{w.count(len(run['turns']), 'turn')}, {w.count(len(run['calls']), 'call')}"
    yield from _facts([("in all", f"{counts}, {w.spending(run)}")], "", full)


def _one_call(call: Data, _: bool) -> Iterator[str]:
    yield f"Run {call['run_id']}, " + (f"turn {call['turn']}, " if call["turn"] else "") + w.when(call["at"])
    yield from _call(call, "", True)
    for child in call["children"]:
        told = f"{' > '.join(child['path'])} (run {child['run_id']}), {child['status']}. {child['why']}"
        yield from _facts([("child", told)], "  ", False)
    for inner in call["calls"]:
        yield from _call(inner, "    ", False)


def _turn(turn: Data, full: bool) -> Iterator[str]:
    yield f"{_place(turn)}Turn {turn['turn']} of run {turn['run_id']}, at {w.when(turn['at'])}"
    cost = w.dollars(turn["usage"]["cost_usd"])
    facts = [("model", f"{turn['model']} ({w.duration(turn['seconds'])})"), ("usage", w.tokens(turn["usage"]))]
    facts += [
        ("cost", cost),
        *([] if turn["cache_broken_by"] or turn["model_before"] else [("cache", "no plugin broke it")]),
    ]
    yield from _facts([*facts, *w.turn_facts(turn)], "  ", full)
    if turn["altered_by"]:
        yield "\nThe journal keeps only a digest of an alteration, so these parts are the request before it."
        yield f"It had {w.count(turn['messages'], 'message')}, and the request as sent had {turn['messages_sent']:,}."
    width = min(40, max((len(author) for author in turn["tokens_by_author"]), default=0))
    yield f"\n{'tokens':>8}  {'author':<{width}}  part"
    for part in turn["parts"]:
        tokens = "?" if part["tokens"] is None else f"{part['tokens']:,}"
        label = _line(f"{part['kind']} {part['name']}".strip(), SHORT)
        head = f"{tokens:>8}  {_line(part['author'], SHORT):<{width}}  {label}:"
        yield head if full else f"{head} {_line(part['text'], 70)}"
        yield from (f"{'|':>11} {line}" for line in part["text"].splitlines() if full)
    yield "\nBy author: " + _line(", ".join(f"{name} {n:,}" for name, n in turn["tokens_by_author"].items()))
    yield turn["tokens_note"]
