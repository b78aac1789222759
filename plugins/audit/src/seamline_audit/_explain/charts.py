"""Bar charts of a run's turns, in SVG. Labels are HTML, so that they keep their size at any width."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from seamline_audit._explain import wording as w
from seamline_audit._explain.calls import Data
from seamline_audit._explain.markup import Markup, tag

MAX_BARS = 100


def turn_name(turn: Data) -> str:
    return " > ".join([*turn["path"], f"turn {turn['turn']:,}"])


def charts(run: Data) -> Iterator[Markup]:
    turns: list[Data] = run["turns"]
    guessed = sum(turn["context_basis"] == "estimate" for turn in turns)
    source = f"Estimated for {w.count(guessed, 'turn')} that the provider did not count." if guessed else ""
    yield _chart(
        "Context size per turn", source or "As the provider counted it.", run, lambda t: t["context_tokens"], _tokens
    )
    unpriced = sum(turn["usage"]["cost_usd"] is None for turn in turns)
    if unpriced == len(turns):
        note = "No price is recorded for these turns. The budget plugin prices requests."
        yield _chart("Output tokens per turn", note, run, lambda turn: turn["usage"]["output_tokens"], _tokens)
        return
    note = f"No price is recorded for {w.count(unpriced, 'turn')}." if unpriced else "As recorded."
    yield _chart("Cost per turn", note, run, lambda turn: turn["usage"]["cost_usd"] or 0, w.dollars)


def _tokens(value: float) -> str:
    return w.count(int(value), "token")


def _chart(title: str, note: str, run: Data, measure: Callable[[Data], float], show: Callable[[float], str]) -> Markup:
    turns: Sequence[Data] = run["turns"]
    each = -(-len(turns) // MAX_BARS)
    groups = [turns[start : start + each] for start in range(0, len(turns), each)]
    top, bars, kinds = max(map(measure, turns)), [], set()
    for index, group in enumerate(groups):
        turn = max(group, key=measure)
        broken = any(member["cache_broken_by"] for member in group)
        kinds.add(kind := "broken" if broken else "own" if turn["run_id"] == run["run_id"] else "child")
        height = round(max(0.5, 100 * measure(turn) / (top or 1)), 1)
        bar = tag(f"rect.{kind}", x=index * 10 + 1, y=round(100 - height, 1), width=8, height=height)
        label = tag("title", f"{turn_name(turn)}: {show(measure(turn))}")
        bars.append(tag("a", label, bar, href=f"#i{turn['order']}", tabindex=-1))
    note += f" A bar is the highest of {each:,} turns." if each > 1 else ""
    keys = {"own": "this run", "child": "a child", "broken": "cache broken"}
    legend = [tag(f"span.key.{kind}", text) for kind, text in keys.items() if kind in kinds]
    box = f"0 0 {10 * len(groups)} 100"
    ends = [turns[0], *turns[1:][-1:]]
    return tag(
        "figure",
        tag("figcaption", tag("h3", title), tag("span.dim", f"at most {show(top)}")),
        tag("svg.chart", bars, viewBox=box, preserveAspectRatio="none", role="img", aria_label=title),
        tag("p.axis", [tag("span", turn_name(turn)) for turn in ends]),
        tag("p.dim", legend) if kinds != {"own"} else None,
        tag("p.dim", note),
    )
