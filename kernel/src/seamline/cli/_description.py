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

Description = dict[str, Any]  # what `Agent.describe` gives
Section = tuple[str, str]  # a heading, and the text under it
Row = tuple[str, ...]

WIDTH = 80
MAX_COLUMN_WIDTH = 24


def show(sections: Iterable[Section]) -> None:
    """Print the sections. Headings are bold on a terminal, unless NO_COLOR is set."""
    color = False if os.environ.get("NO_COLOR") else None  # None leaves it to click
    for index, (heading, body) in enumerate(sections):
        if index:
            write("")
        ascii_heading = printable(heading).encode("ascii", "backslashreplace").decode()
        click.secho(ascii_heading, bold=True, color=color)
        if body:
            write(body)


def overview(description: Description) -> Iterator[Section]:
    seams = description["seams"]
    active = _plugins(description, "active")
    unused = ", ".join(plugin["name"] for plugin in _plugins(description, "installed"))
    broken = _plugins(description, "broken")
    hosted = description["settings"]["hosted_tools"]
    tables: dict[str, Iterable[Row]] = {
        "Seams, with their plugins in call order": map(_seam_row, seams),
        "Tools, with author and estimated tokens": map(_tool_row, description["tools"]),
        "Tools that the provider runs: gates can refuse the offer, but not single uses": [(name,) for name in hosted],
        "Instructions, with author and estimated tokens": map(_instruction_row, description["instructions"]),
        "Active plugins, and why": map(_plugin_row, active),
        "Options, and where they came from": _option_rows(active),
        "Hooks run in the plugins' order above, except these, which set their own order": _order_rows(seams),
        "Installed but unused": [(unused,)] if unused else [],
        "Broken": [(plugin["name"], plugin["error"]) for plugin in broken],
    }
    yield f"Model: {description['model'] or 'none'}", ""
    for heading, rows in tables.items():
        body = _table(list(rows))
        if body:
            yield heading, body


def _plugins(description: Description, status: str) -> list[dict[str, Any]]:
    """The plugins of one status. The built-in "agent" is left out, since its parts have tables of their own."""
    return [plugin for plugin in description["plugins"] if plugin["status"] == status and plugin["name"] != "agent"]


def _seam_row(seam: dict[str, Any]) -> Row:
    return seam["name"], seam["mode"], ", ".join(seam["plugins"]) or "-"


def _tool_row(tool: dict[str, Any]) -> Row:
    return tool["name"], tool["plugin"], f"~{tool['tokens']}", _shorten(tool["description"], 36)


def _instruction_row(part: dict[str, Any]) -> Row:
    text = part["text"] or f"(needs a real run: {part['error']})"
    return part["plugin"], f"~{part['tokens']}", _shorten(text, 56)


def _plugin_row(plugin: dict[str, Any]) -> Row:
    return plugin["name"], plugin["version"] or "-", plugin["enabled_by"]


def _option_rows(plugins: list[dict[str, Any]]) -> Iterator[Row]:
    """For each plugin, a row for each source of its options. The defaults come last, without the empty ones."""
    for plugin in plugins:
        by_source: dict[str, list[str]] = {}
        for name, value in plugin["options"].items():
            source = plugin["sources"][name]
            if source != "default" or not _is_empty(value):
                by_source.setdefault(source, []).append(f"{name}={json.dumps(value, ensure_ascii=False)}")
        label = plugin["name"]
        for source in sorted(by_source, key=lambda source: source == "default"):
            yield label, source, " ".join(by_source[source])
            label = ""


def _is_empty(value: Any) -> bool:
    if isinstance(value, dict):
        return not any(value.values())
    return value in (None, [], "")


def _order_rows(seams: list[dict[str, Any]]) -> Iterator[Row]:
    for seam in seams:
        if len(seam["plugins"]) > 1:
            for move in seam["order"]:
                yield seam["name"], move["plugin"], move["why"]


def _table(rows: Sequence[Row]) -> str:
    """Rows in columns, of which the last one wraps."""
    columns = list(zip(*rows, strict=True))
    widths = [min(MAX_COLUMN_WIDTH, max(map(len, column))) for column in columns[:-1]]
    indent = " " * (2 + sum(widths) + 2 * len(widths))
    lines = []
    for *cells, last in rows:
        start = "  " + "".join(f"{cell:<{width}}  " for cell, width in zip(cells, widths, strict=True))
        wrapped = textwrap.fill(last, WIDTH, initial_indent=start, subsequent_indent=indent)
        lines.append(wrapped or start.rstrip())
    return "\n".join(lines)


def _shorten(text: str, width: int) -> str:
    line = " ".join(text.split())
    if len(line) > width:
        return line[: width - 3] + "..."
    return line


def prompt(description: Description) -> Iterator[Section]:
    """The first request, part by part."""
    parts = description["prompt"]
    for part in parts:
        yield f"--- {part['kind']}, from {part['plugin']}, ~{part['tokens']} tokens", part["text"]
    total = sum(part["tokens"] for part in parts if part["kind"] != "error")
    yield f"~{total} tokens in all, estimated at four bytes a token", ""


def compare(first: Description, second: Description) -> list[str]:
    """How two agents differ, in sentences."""
    return list(differences(_comparable(first), _comparable(second)))


def _comparable(description: Description) -> dict[str, Any]:
    """What decides how an agent behaves, by name, so that no difference is given by its place in a list."""
    return {
        "model": description["model"],
        "settings": description["settings"],
        "max_turns": description["max_turns"],
        "plugins": {plugin["name"]: plugin["options"] for plugin in _plugins(description, "active")},
        "tools": {tool["name"]: {**tool, "tokens": None} for tool in description["tools"]},
        "instructions": {part["plugin"]: part["text"] for part in description["instructions"]},
    }


# The kernel's seams in the order in which a turn meets them, and the diagram's other arrows.
_LOOP = (
    "lifespan", "wrap_run", "instructions", "tools", "transform_input", "input_guardrail", "compact",
    "transform_context", "wrap_model_call", "output_guardrail", "transform_call", "before_tool_call", "answer",
    "wrap_tool_call", "turn_end",
)  # fmt: skip
_OTHER_ARROWS = (
    "s_turn_end -->|next turn| s_compact",
    "s_output_guardrail -->|no calls| s_turn_end",
    "s_wrap_model_call -.- s_models",
    "s_wrap_run -.- s_journal",
    "s_wrap_run -.- s_on_event",
    "s_journal -.- s_on_commit",
    "s_journal -.- s_on_session",
)


def mermaid(description: Description) -> str:
    """A flowchart of the loop, with the plugins on each seam."""
    statements = []
    for seam in description["seams"]:
        label = f"<b>{seam['name']}</b>"
        if seam["plugins"]:
            label += "<br>" + _mermaid_text(", ".join(seam["plugins"]))
        statements.append(f's_{seam["name"]}["{label}"]')
    statements += [f"s_{first} --> s_{second}" for first, second in pairwise(_LOOP)]
    statements += _OTHER_ARROWS
    return "\n  ".join(["flowchart TD", *statements])


def _mermaid_text(text: str) -> str:
    """The text with numeric entities for all that Mermaid could take for syntax."""
    return re.sub(r"[^A-Za-z0-9_, -]", lambda match: f"#{ord(match[0])};", text)
