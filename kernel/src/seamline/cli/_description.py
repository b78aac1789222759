"""The views of `kernel describe`, for people, in 80 columns."""

from __future__ import annotations

import json
import os
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import click

from seamline._seams.policy import differences
from seamline.cli._output import printable, write

Description = dict[str, Any]
Section = tuple[str, str]


def show(sections: Iterable[Section]) -> None:
    """Headings are bold on a terminal, unless NO_COLOR is set."""
    for index, (heading, body) in enumerate(sections):
        heading = printable(heading).encode("ascii", "backslashreplace").decode()
        click.secho("\n" * bool(index) + heading, bold=True, color=False if os.environ.get("NO_COLOR") else None)
        if body:
            write(body)


def _table(heading: str, rows: Sequence[Sequence[str]]) -> Iterator[Section]:
    """The last column wraps."""
    if rows:
        widths = [min(24, max(len(row[column]) for row in rows)) for column in range(len(rows[0]) - 1)]
        indent, lines = " " * (2 + sum(widths) + 2 * len(widths)), []
        for *cells, last in rows:
            head = "  " + "".join(f"{cell:<{width}}  " for cell, width in zip(cells, widths, strict=True))
            lines.append(textwrap.fill(last, 80, initial_indent=head, subsequent_indent=indent) or head.rstrip())
        yield heading, "\n".join(lines)


def _short(text: str, width: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 3] + "..."


def _having(description: Description, status: str) -> list[dict[str, Any]]:
    return [plugin for plugin in description["plugins"] if plugin["status"] == status and plugin["name"] != "agent"]


def _option_rows(plugin: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """A row for each source, the defaults last and without the empty ones."""
    by_source: dict[str, list[str]] = {}
    for name, value in plugin["options"].items():
        source = plugin["sources"][name]
        if source != "default" or (any(value.values()) if isinstance(value, dict) else value not in (None, [], "")):
            by_source.setdefault(source, []).append(f"{name}={json.dumps(value, ensure_ascii=False)}")
    for index, source in enumerate(sorted(by_source, key=lambda source: source == "default")):
        yield "" if index else plugin["name"], source, " ".join(by_source[source])


def overview(description: Description) -> Iterator[Section]:
    seams, active = description["seams"], _having(description, "active")
    yield f"Model: {description['model'] or 'none'}", ""
    yield from _table(
        "Seams, with their plugins in call order",
        [(seam["name"], seam["mode"], ", ".join(seam["plugins"]) or "-") for seam in seams],
    )
    yield from _table(
        "Tools, with author and estimated tokens",
        [(t["name"], t["plugin"], f"~{t['tokens']}", _short(t["description"], 36)) for t in description["tools"]],
    )
    yield from _table(
        "Instructions, with author and estimated tokens",
        [
            (part["plugin"], f"~{part['tokens']}", _short(part["text"] or f"(needs a real run: {part['error']})", 56))
            for part in description["instructions"]
        ],
    )
    yield from _table("Active plugins, and why", [(p["name"], p["version"] or "-", p["enabled_by"]) for p in active])
    yield from _table("Options, and where they came from", [row for plugin in active for row in _option_rows(plugin)])
    yield from _table(
        "Hooks run in the plugins' order above, except that these place themselves",
        [(s["name"], move["plugin"], move["why"]) for s in seams if len(s["plugins"]) > 1 for move in s["order"]],
    )
    if unused := _having(description, "installed"):
        yield from _table("Installed but unused", [(", ".join(plugin["name"] for plugin in unused),)])
    yield from _table("Broken", [(plugin["name"], plugin["error"]) for plugin in _having(description, "broken")])


def prompt(description: Description) -> Iterator[Section]:
    for part in description["prompt"]:
        yield f"--- {part['kind']}, from {part['plugin']}, ~{part['tokens']} tokens", part["text"]
    total = sum(part["tokens"] for part in description["prompt"] if part["kind"] != "error")
    yield f"~{total} tokens in all, estimated at four bytes a token", ""


def compare(first: Description, second: Description) -> list[str]:
    def essence(description: Description) -> dict[str, Any]:
        return {
            **{key: description[key] for key in ("model", "settings", "max_turns")},
            "plugins": {plugin["name"]: plugin["options"] for plugin in _having(description, "active")},
            "tools": {tool["name"]: {**tool, "tokens": None} for tool in description["tools"]},
            "instructions": {part["plugin"]: part["text"] for part in description["instructions"]},
        }

    return list(differences(essence(first), essence(second)))


_LOOP = (
    *("lifespan", "wrap_run", "instructions", "tools", "input_guardrail", "compact", "transform_context"),
    *("wrap_model_call", "output_guardrail", "before_tool_call", "answer", "wrap_tool_call", "turn_end"),
)


def mermaid(description: Description) -> str:
    def text(name: str) -> str:
        return re.sub(r"[^A-Za-z0-9_, -]", lambda match: f"#{ord(match[0])};", name)

    lines = ["flowchart TD"]
    for seam in description["seams"]:
        plugins = f"<br>{text(', '.join(seam['plugins']))}" if seam["plugins"] else ""
        lines.append(f'  s_{seam["name"]}["<b>{seam["name"]}</b>{plugins}"]')
    lines += [f"  s_{first} --> s_{second}" for first, second in pairwise(_LOOP)]
    lines += ["  s_turn_end -->|next turn| s_compact", "  s_output_guardrail -->|no calls| s_turn_end"]
    lines += ["  s_wrap_model_call -.- s_models", "  s_wrap_run -.- s_journal", "  s_wrap_run -.- s_on_event"]
    lines += ["  s_journal -.- s_on_commit"]
    return "\n".join(lines)
