"""A run as one HTML page that loads nothing and has no script."""

from __future__ import annotations

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from typing import Any

from seamline_audit._explain import wording as w
from seamline_audit._explain.calls import Data
from seamline_audit._explain.charts import charts
from seamline_audit._explain.markup import Content, Markup, tag

MAX_TEXT = 4_000
MAX_NOTABLE = 30
GROUP = 100  # rows; a closed group costs the browser no layout
_TONES = {"ok": "good", "completed": "good", "error": "bad", "denied": "bad", "failed": "bad", "unknown": "bad"}


def report_html(run: dict[str, Any]) -> str:
    """The page of `kernel runs report`, from what `explain_run` gave."""
    style = files(__package__).joinpath("report.css").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"Run {run['run_id']}: {run['status']}"),
        tag("style", Markup(style)),
    )
    timeline = _Timeline(run)
    sections = [
        _overview(run),
        tag("div.charts", charts(run)) if run["turns"] else None,
        _section("Approvals, denials and errors", _notable(run)),
        _section("Children", [_child(child, timeline) for child in run["children"]]),
        tag("h2", "Timeline"),
        tag("div.card", timeline.rows(run["run_id"])),
    ]
    return f"<!doctype html>\n{tag('html', head, tag('body', tag('main', sections)), lang='en')}\n"


def _badge(state: str) -> Markup:
    return tag(f"span.badge.{_TONES.get(state, 'warn')}", state.replace("_", " "))


def _facts(facts: Iterable[tuple[str, str]], **attributes: object) -> Markup:
    pairs = [(tag("dt", label), tag("dd", w.clipped(text, MAX_TEXT))) for label, text in facts]
    return tag("dl.facts", pairs, **attributes)


def _section(title: str, rows: Sequence[Markup]) -> Content:
    if len(rows) > MAX_NOTABLE:
        more = tag("details", tag("summary", f"{len(rows) - 10:,} more"), tag("ul", rows[10:]))
        rows = [*rows[:10], tag("li", more)]
    return (tag("h2", title), tag("ul.card", rows)) if rows else None


def _overview(run: Data) -> Iterator[Markup]:
    usage = run["usage"]
    yield tag("h1", f"Run {run['run_id']} ", _badge(run["status"]))
    yield tag("p", w.clipped(run["why"], MAX_TEXT))
    figures = {
        "Time": w.duration(run["last_at"] - run["started_at"]),
        "Turns": f"{len(run['turns']):,}",
        "Tool calls": f"{len(run['calls']):,}",
        "Tokens in": f"{usage['input_tokens']:,}",
        "From cache": f"{usage['cache_read_tokens'] / (usage['input_tokens'] or 1):.0%}",
        "Tokens out": f"{usage['output_tokens']:,}",
        "Cost": "unknown" if usage["cost_usd"] is None else w.dollars(usage["cost_usd"]),
    }
    yield tag("dl.figures", [tag("div", tag("dt", name), tag("dd", value)) for name, value in figures.items()])
    facts = {
        "act": run["act"],
        "input": w.clipped(run["input"], 600),
        "output": w.clipped(w.as_text(run["output"]), 600) if run["status"] == "completed" else "",
        "agent": " > ".join(run["path"] or [run["agent"]]) + (f", on {run['model']}" if run["model"] else ""),
        "plugins": ", ".join(run["plugins"]),
        "started": w.when(run["started_at"]),
        "session": run["session_id"] + (f", forked from {run['forked_from']}" if run["forked_from"] else ""),
        "user": run["user"],
        "child of": run["parent_run_id"],
    }
    yield tag("div.card", _facts((label, text) for label, text in facts.items() if text))


def _is_notable(item: Data) -> bool:
    if item["kind"] == "call":
        return bool(item["outcome"] not in ("ok", "offered") or item["questions"])
    return item["kind"] == "question" or any(given["verdict"] != "pass" for given in item.get("verdicts", ()))


def _notable(run: Data) -> list[Markup]:
    rows = []
    for item in filter(_is_notable, w.timeline(run)):
        asked = [item] if item["kind"] == "question" else item.get("questions", ())
        told = [" ".join(list(w.question_facts(question))[-1]) for question in asked if question["answer"]]
        if item["kind"] == "call":
            name, state = item["tool"], _badge(item["outcome"])
            told = told or [item["result"] or "", *(question["reason"] for question in asked)]
        else:
            name, state = item["kind"], None
            told = [item["reason"], *told] if asked else [w.event(item)[1]]
        link = tag("a", w.clipped(" > ".join([*item["path"], name]), 120), href=f"#i{item['order']}")
        rows.append(tag("li", link, " ", state, " ", tag("span.dim", w.clipped(" ".join(told), 200))))
    return rows


def _child(child: Data, timeline: _Timeline) -> Markup:
    link = tag("a", " > ".join(child["path"]), href=f"#i{timeline.spawns[child['run_id']]}")
    told = f"run {child['run_id']}, started by {child['started_by']}; {w.spending(child)}. {child['why']}"
    return tag("li", link, " ", _badge(child["status"]), " ", tag("span.dim", w.clipped(told, 400)))


class _Timeline:
    def __init__(self, run: Data) -> None:
        self.start, self.span = run["started_at"], max(run["last_at"] - run["started_at"], 0.001)
        self.children = {child["run_id"]: child for child in run["children"]}
        self.spawns = {item["child"]: item["order"] for item in run["events"] if item["kind"] == "child"}
        self.items: dict[str, list[Data]] = defaultdict(list)
        for item in w.timeline(run):
            self.items[item["run_id"]].append(item)

    def rows(self, run_id: str) -> Iterator[Markup]:
        items = self.items[run_id]
        if len(items) <= GROUP:
            yield from map(self._row, items)
            return
        groups: list[list[Data]] = [[]]
        for item in items:
            if len(groups[-1]) >= GROUP and (item["kind"] == "turn" or len(groups[-1]) >= 2 * GROUP):
                groups.append([])
            groups[-1].append(item)
        for group in groups:
            turns = [item["turn"] for item in group if item["kind"] == "turn"]
            title = f"Turns {turns[0]:,} to {turns[-1]:,}" if turns else w.count(len(group), "event")
            notable = sum(map(_is_notable, group))
            since = tag("span.dim", f" from +{w.duration(group[0]['at'] - self.start)} ")
            summary = tag("summary", title, since, tag("span.badge.warn", f"{notable} to note") if notable else None)
            yield tag("details.group", summary, map(self._row, group))

    def _row(self, item: Data) -> Markup:
        kind, seconds, inner = item["kind"], item.get("seconds") or 0, None
        title: Content
        if kind == "turn":
            marks = _badge("cache broken") if item["cache_broken_by"] else None
            title = tag("b", f"Turn {item['turn']:,}"), " ", tag("span.dim", w.spending(item)), " ", marks
            context = f"{item['context_tokens']:,} tokens" + " (estimated)" * (item["context_basis"] == "estimate")
            facts = [("model", f"{item['model']} ({w.duration(seconds)})"), *w.turn_facts(item)]
            facts += [("context", f"{context} in {w.count(item['messages_sent'], 'message')}")]
            facts += [("said", item["reply"])] if item["reply"] else []
        elif kind == "call":
            arguments = "not recorded" if item["arguments"] is None else w.as_json(item["arguments"])
            title = w.clipped(item["tool"], 120), " ", _badge(item["outcome"]), " ", tag("span.dim", _start(arguments))
            facts = [("call", item["id"]), ("arguments", arguments), *w.call_facts(item)]
            facts += [] if item["result"] is None else [("result", item["result"])]
        elif kind == "child":
            child = self.children[item["child"]]
            title = tag("b", f"Child {child['agent']}"), " ", _badge(child["status"])
            facts = [w.event(item), ("why", child["why"]), ("usage", w.spending(child))]
            seconds, inner = (child["last_at"] or item["at"]) - item["at"], tag("div.inner", self.rows(item["child"]))
        else:
            facts = list(w.question_facts(item)) if kind == "question" else [w.event(item)]
            title = facts[0][0], " ", tag("span.dim", _start(facts[0][1]))
        offset = (item.get("started_at") or item["at"]) - self.start
        bar = tag(
            "rect.child" if inner else "rect.own",
            x=f"{min(max(100 * offset / self.span, 0), 99):.1f}%",
            width=f"{max(100 * seconds / self.span, 1):.1f}%",
            height="100%",
        )
        time = tag("time", f"+{w.duration(item['at'] - self.start)}")
        summary = tag("summary", time, tag("span", title), tag("svg.track", bar, aria_hidden="true"))
        # The anchor is inside, so that following a link opens the row and all that holds it.
        return tag(f"details.row.{kind}", summary, _facts(facts, id=f"i{item['order']}"), inner)


def _start(text: str) -> str:
    return text if len(text) <= 80 else f"{text[:80]}…"
