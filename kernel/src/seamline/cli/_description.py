"""`kernel describe`, for people, in 80 columns."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any


def _table(title: str, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The last column wraps."""
    if rows:
        yield f"\n{title}"
        widths = [min(24, max(len(row[column]) for row in rows)) for column in range(len(rows[0]) - 1)]
        indent = " " * (2 + sum(widths) + 2 * len(widths))
        for *cells, last in rows:
            head = "  " + "".join(f"{cell:<{width}}  " for cell, width in zip(cells, widths, strict=True))
            yield textwrap.fill(last, 80, initial_indent=head, subsequent_indent=indent) or head.rstrip()


def _options(options: dict[str, Any]) -> str:
    shown = {name: value for name, value in options.items() if value not in (None, [], {})}
    return " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in shown.items())


def _short(text: str, width: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 3] + "..."


def render(description: dict[str, Any]) -> str:
    def having(status: str) -> list[dict[str, Any]]:
        return [plugin for plugin in description["plugins"] if plugin["status"] == status and plugin["name"] != "agent"]

    seams = [(seam["name"], seam["mode"], ", ".join(seam["plugins"]) or "-") for seam in description["seams"]]
    tools = [
        (tool["name"], tool["plugin"], f"~{tool['tokens']}", _short(tool["description"], 36))
        for tool in description["tools"]
    ]
    parts = [
        (part["plugin"], f"~{part['tokens']}", _short(part["text"] or f"(needs a real run: {part['error']})", 56))
        for part in description["instructions"]
    ]
    active = [(plugin["name"], plugin["version"] or "-", _options(plugin["options"])) for plugin in having("active")]
    return "\n".join(
        [
            f"Model: {description['model'] or 'none'}",
            *_table("Seams, with their plugins in call order", seams),
            *_table("Tools, with author and estimated tokens", tools),
            *_table("Instructions, with author and estimated tokens", parts),
            *_table("Active plugins", active),
            *_table(
                "Installed but unused",
                [(", ".join(p["name"] for p in having("installed")),)] * bool(having("installed")),
            ),
            *_table("Broken", [(plugin["name"], plugin["error"]) for plugin in having("broken")]),
        ]
    )
