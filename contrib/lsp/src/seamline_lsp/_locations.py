"""The places that a server names, held to what the workspace lets the run read."""

from typing import Any

from seamline import ToolError
from seamline_lsp._source import Source, path_of
from seamline_lsp._withheld import is_readable
from seamline_lsp._wording import clip, listing
from seamline_workspace import Files

Locations = dict[str, set[int]]
"""Rows, by their file's URI."""


def locations_in(answer: Any) -> Locations:
    found: Locations = {}
    for item in [answer] if isinstance(answer, dict) else answer or ():
        linked = "targetUri" in item
        uri, span = (item["targetUri"], item["targetSelectionRange"]) if linked else (item["uri"], item["range"])
        found.setdefault(uri, set()).add(int(span["start"]["line"]))
    return found


def describe(files: Files, locations: Locations, limit: int) -> str:
    lines: list[str] = []
    total = withheld = 0
    for uri, rows in sorted(locations.items()):
        if not (path := path_of(uri)) or not is_readable(files, path):
            withheld += len(rows)
            continue
        total += len(rows)
        if len(lines) < limit:
            try:
                source = Source.read(files, path)
            except ToolError:  # too large, or gone
                source = Source(path, files.name(path), "")
            lines += [f"{source.name}:{row + 1}: {clip(source.line(row), 200)}" for row in sorted(rows)[:limit]]
    note = f"[{withheld:,} in files that the workspace does not let you read, such as libraries. Try lsp_hover.]"
    return "\n".join(filter(None, [listing(lines, limit, total), note if withheld else ""]))


def any_guarded(files: Files, locations: Locations) -> bool:
    """Whether one is in a file that is kept from the model. Outside the root, only a rule makes it so."""
    for path in filter(None, map(path_of, locations)):
        if path.is_relative_to(files.root) and not is_readable(files, path):
            return True
        if files.unreadable(path.parent, [path.name]):
            return True
    return False
