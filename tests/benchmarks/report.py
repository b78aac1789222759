"""Keeps the figures in figures.json, and writes the tables of docs/performance.md from them."""

import json
import os
import platform
import re
from pathlib import Path

import plot
from environments import PEERS, ROOT

FIGURES, PAGE = Path(__file__).with_name("figures.json"), ROOT / "docs/performance.md"
ROWS = (  # a scenario, its figure, a title, and the target against the best peer
    ("steps-200", "cpu", "CPU a step of 200, ms", "at most 0.5"),
    ("steps-1000", "cpu", "CPU a step of 1,000, ms", "at most 0.25"),
    ("sqlite-200", "cpu", "with SQLite, of 200, ms", "at most 0.5"),
    ("sqlite-1000", "cpu", "with SQLite, of 1,000, ms", "at most 0.5"),
    ("sqlite-200", "stored", "stored a step of 200, kB", "at most 1"),
    ("deltas-20000", "cpu", "CPU a streamed delta, µs", "below 1"),
    ("cold", "cpu", "cold start, CPU ms", "below 1"),
    ("cold", "memory", "cold start, peak MB", "below 1"),
    ("runs-500", "cpu", "500 runs at once, CPU s", "at most 0.5"),
)
FORMATS = {"": "Chat Completions", "responses_": "Responses", "messages_": "Messages"}
SCENARIOS = [
    *dict.fromkeys(row[0] for row in ROWS),
    "runs-50",
    "help",
    *(prefix + scenario for prefix in FORMATS if prefix for scenario in ("steps-200", "deltas-20000")),
]


def update(scenario, systems, versions):
    """Replace one scenario's figures, so that those of a row always come from one run."""
    figures = json.loads(FIGURES.read_text()) if FIGURES.exists() else {"versions": {}, "scenarios": {}}
    figures["machine"] = machine()
    figures["versions"] |= versions
    figures["scenarios"][scenario] = systems
    FIGURES.write_text(json.dumps(figures, indent=1) + "\n")
    found, page = figures["scenarios"], PAGE.read_text()
    releases = ", ".join(f"{peer} {version}" for peer, version in figures["versions"].items())
    setting = f"Measured on {figures['machine']}, against {releases}."
    for name, text in {"peers": peers(found), "setting": setting, "own": own(found)}.items():
        page = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", lambda m, text=text: f"{m[1]}{text}\n{m[2]}", page)
    PAGE.write_text(page)
    panels = [(title, bars(found[scenario], name)) for scenario, name, title, _ in ROWS if scenario in found]
    (PAGE.parent / "images/performance.svg").write_text(plot.draw(panels))


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores ({processor}) with Python {platform.python_version()}"


def cell(found, name):
    if name not in found:
        return "error" if found.get("error") else "-"
    number = f"{found[name]:,.0f}" if found[name] >= 100 else f"{found[name]:#.3g}"
    return f"> {number}" if found["over"] else number + (f" ({found['failed']} failed)" if found.get("failed") else "")


def bars(systems, name):
    shown = {system: systems[system] for system in ("seamline", *PEERS) if name in systems.get(system, ())}
    return [(system, found[name], cell(found, name), found["over"]) for system, found in shown.items()]


def judged(ratio, target, text=""):
    """A result and its target. A miss is bold."""
    limit, text = float(target.split()[-1]), text or f"{ratio:.2f}"
    return [text if (ratio < limit if target.startswith("below") else ratio <= limit) else f"**{text}**", target]


def table(heads, rows):
    return "\n".join(["", *(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows)), ""])


def peers(found):
    rows = []
    for scenario, name, title, target in ROWS:
        systems = found.get(scenario, {})
        if rivals := [systems[peer] for peer in PEERS if name in systems.get(peer, ())]:
            best = min(rivals, key=lambda rival: (bool(rival.get("failed")), rival[name]))
            ratio = systems["seamline"][name] / best[name]
            cells = [cell(systems.get(system, {}), name) for system in ("seamline", *PEERS)]
            rows.append([title, *cells, *judged(ratio, target, f"< {ratio:.2f}" if best["over"] else "")])
    return table(["", "Seamline", *PEERS, "to the best peer", "target"], rows)


def own(found):
    def ratio(scenario, baseline):
        return found[scenario]["seamline"]["cpu"] / found[scenario][baseline]["cpu"]

    rows = []
    if "runs-500" in found and "runs-50" in found:
        many, few = found["runs-500"]["seamline"], found["runs-50"]["seamline"]
        rows.append(["500 runs at once: those that fail", *judged(many["failed"], "at most 0", str(many["failed"]))])
        rows.append(["their CPU, against that of 50 runs", *judged(many["cpu"] / few["cpu"], "at most 12")])
    if "help" in found:
        title = "`kernel --help`, against importing click and importlib-metadata"
        rows.append([title, *judged(ratio("help", "imports"), "at most 1.5")])
    for scenario, unit, target in (("steps-200", "a step", "at most 1.5"), ("deltas-20000", "a delta", "at most 1.3")):
        for prefix, api in FORMATS.items():
            if prefix + scenario in found:
                title = f"{unit} over {api}, against a bare httpx loop"
                rows.append([title, *judged(ratio(prefix + scenario, "httpx-loop"), target)])
    if "cold" in found:
        rows.append(["a cold start, against that loop", *judged(ratio("cold", "httpx-loop"), "at most 2.5")])
    return table(["", "result", "target"], rows)
