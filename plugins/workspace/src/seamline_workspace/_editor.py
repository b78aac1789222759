"""What an editor is told of a call of a file tool."""

import os
from contextlib import suppress
from typing import Any

from seamline import Call, ToolError
from seamline_workspace._policy import Policy
from seamline_workspace._root import Root
from seamline_workspace._tools import ACCESS

MAX_COMPARED_BYTES = 1_000_000


def card(call: Call, start: Root, policy: Policy, upcoming: bool) -> dict[str, Any] | None:
    """`start` is the root of the call's own tool, which may be a child's."""
    if call.name not in ACCESS:
        return None
    facts: dict[str, Any] = {"kind": "search"} if ACCESS[call.name] == "browse" else {}
    given = {name: value for name, value in call.arguments.items() if isinstance(value, str)}
    if "path" not in given:
        return facts
    facts["path"] = os.path.normpath(start.path / given["path"])
    line = call.arguments.get("start_line")
    if type(line) is int and 0 < line < 2**32:
        facts["line"] = line
    if call.name == "edit_file" and not call.arguments.get("edits"):  # several are shown by their unified diff
        facts |= {"old_text": given.get("old"), "new_text": given.get("new")}
    elif call.name == "write_file" and upcoming:
        before = _present_text(given["path"], start, policy)
        # New text alone means a new file. Where the old text is not at hand, the tool's unified diff is shown.
        if before is not None or not os.path.lexists(facts["path"]):
            facts |= {"old_text": before, "new_text": given.get("content")}
    return facts


def _present_text(path: str, start: Root, policy: Policy) -> str | None:
    """Only of a text file inside the root that may be read unasked."""
    with suppress(ToolError, OSError, ValueError):
        place = start.locate(path)
        file = place.target
        is_readable = start.holds(file) and policy.on_content(place) is None
        if is_readable and file.is_file() and file.stat().st_size <= MAX_COMPARED_BYTES:
            return file.read_bytes().decode()
    return None
