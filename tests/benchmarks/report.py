"""Keeps the figures in figures.json, and writes the tables of docs/performance.md and README.md from them."""

import json
import os
import platform
import re
from pathlib import Path
from typing import NamedTuple

import plot
from environments import PEERS, ROOT

FIGURES = Path(__file__).with_name("figures.json")


class Row(NamedTuple):
    title: str
    unit: str
    scenario: str
    figure: str = "cpu"
    ours: str = "seamline"


ROWS = (
    Row("a message in a stored chat of 100", "ms", "chat-100"),
    Row("the same, with the `default` preset", "ms", "chat-100", ours="default-preset"),
    Row("a message in a stored chat of 500", "ms", "chat-500"),
    Row("the same, with the `default` preset", "ms", "chat-500", ours="default-preset"),
    Row("a cold start", "ms", "cold"),
    Row("a step in a run of 200", "ms", "steps-200"),
    Row("a step in a run of 1,000", "ms", "steps-1000"),
    Row("a step of 200, stored in SQLite", "ms", "sqlite-200"),
    Row("a streamed delta", "µs", "deltas-20000"),
    Row("200 runs at once", "s", "runs-200"),
    Row("peak memory of a cold start", "MB", "cold", figure="memory"),
    Row("disk space for a step", "kB", "sqlite-200", figure="stored"),
)
SCENARIOS = list(dict.fromkeys(row.scenario for row in ROWS))


def update(scenario, systems, versions):
    """Replace one scenario's figures, so that those of a row always come from one run."""
    figures = json.loads(FIGURES.read_text()) if FIGURES.exists() else {"versions": {}, "scenarios": {}}
    figures["machine"] = machine()
    figures["versions"] |= versions
    figures["scenarios"][scenario] = systems
    FIGURES.write_text(json.dumps(figures, indent=1) + "\n")
    for path, text in documents(figures).items():
        path.write_text(text)


def documents(figures):
    """Each file that shows the figures, with the text that it should have."""
    rows = [(row, figures["scenarios"][row.scenario]) for row in ROWS if row.scenario in figures["scenarios"]]
    releases = ", ".join(f"{peer} {version}" for peer, version in figures["versions"].items())
    setting = f"Measured on {figures['machine']}, against {releases}."
    page, readme = ROOT / "docs/performance.md", ROOT / "README.md"
    panels = [(f"{row.title}, {row.unit}", bars(row, systems)) for row, systems in rows if row.ours == "seamline"]
    return {
        page: filled(page.read_text(), peers=every_peer(rows), setting=setting),
        readme: filled(readme.read_text(), speed=best_peer(rows)),
        ROOT / "docs/images/performance.svg": plot.draw(panels),
    }


def filled(text, **sections):
    """Put each section between its marks, `<!-- NAME -->` and `<!-- end -->`."""
    for name, section in sections.items():
        before, mark, rest = text.partition(f"<!-- {name} -->\n")
        text = f"{before}{mark}{section}\n{rest[rest.index('<!-- end -->') :]}"
    return text


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores ({processor}) with Python {platform.python_version()}"


def cell(found, figure):
    if figure not in found:
        return "error" if found.get("error") else "-"
    value = found[figure]
    number = f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
    if found["over"]:
        return f"> {number}"
    if found.get("failed"):
        return f"{number} ({found['failed']} failed)"
    return number


def bars(row, systems):
    names = {"seamline": "seamline", "default-preset": "default preset"} | {peer: peer for peer in PEERS}
    shown = {name: systems[system] for system, name in names.items() if row.figure in systems.get(system, ())}
    return [(name, found[row.figure], cell(found, row.figure), found["over"]) for name, found in shown.items()]


def best_of(row, systems):
    """The peer with the lowest figure, among those with no failed run if there are any."""
    measured = [peer for peer in PEERS if row.figure in systems.get(peer, ())]
    return min(measured, key=lambda peer: (bool(systems[peer].get("failed")), systems[peer][row.figure]))


def share(row, systems):
    """Ours over the best peer's. It is bold where we lose."""
    best = systems[best_of(row, systems)]
    ratio = systems[row.ours][row.figure] / best[row.figure]
    if best["over"]:
        return f"< {ratio:.2f}"
    return f"**{ratio:.2f}**" if round(ratio, 2) > 1 else f"{ratio:.2f}"


def table(heads, lines):
    return "\n".join(["", *(f"| {' | '.join(line)} |" for line in (heads, ["---"] * len(heads), *lines)), ""])


def every_peer(rows):
    peers = [peer for peer in PEERS if any(peer in systems for _, systems in rows)]
    lines = []
    for row, systems in rows:
        cells = [cell(systems.get(system, {}), row.figure) for system in (row.ours, *peers)]
        lines.append([f"{row.title}, {row.unit}", *cells, share(row, systems)])
    return table(["", "Seamline", *peers, "ours ÷ the best"], lines)


def best_peer(rows):
    lines = []
    for row, systems in rows:
        if row.figure == "cpu":
            peer = best_of(row, systems)
            ours, theirs = cell(systems[row.ours], "cpu"), cell(systems[peer], "cpu")
            lines.append([row.title, f"{ours} {row.unit}", f"{theirs} {row.unit} ({peer})", share(row, systems)])
    return table(["CPU time for", "Seamline", "the best of the others", "ours ÷ theirs"], lines)
