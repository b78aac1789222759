"""Plugins' content as an editor takes it."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from acp import schema

from seamline import Text
from seamline.cli import printable
from seamline_acp._content import block_of
from seamline_frontend import Block, Checklist, Diff, as_markdown

_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")


def markdown(content: object) -> str:
    return printable(as_markdown(content))


def card_content(content: Sequence[Block], folder: str, file: str | None = None) -> list[Any]:
    """A diff that names its files becomes the editor's own kind of diff.

    Relative names start at `folder`, unless the `file` that was changed is known.
    """
    found: list[Any] = []
    for block in content:
        edits = _edits(block.text, folder) if isinstance(block, Diff) else []
        if file:
            edits = [edit.model_copy(update={"path": file}) for edit in edits]
        found += edits or [schema.ContentToolCallContent(content=block_of(Text(markdown(block))))]
    return found


def plan_entries(content: Iterable[Block]) -> list[schema.PlanEntry]:
    return [
        schema.PlanEntry(content=item.text, priority="medium", status=item.status)
        for block in content
        if isinstance(block, Checklist)
        for item in block.items
        if item.status != "cancelled"  # the protocol has no such status
    ]


def _edits(text: str, folder: str) -> list[schema.FileEditToolCallContent]:
    """One for each hunk. There are none if a hunk is cut short or has no file, so that it is all shown as text."""
    edits = []
    names = {"---": "", "+++": ""}
    lines = iter(_lines(text))
    for line in lines:
        if line.startswith(("--- ", "+++ ")):
            names[line[:3]] = line[4:].removesuffix("\n").partition("\t")[0]
        hunk = _HUNK.match(line)
        if hunk is None:
            continue
        old_count, new_count = (int(count or 1) for count in hunk.groups())
        old: list[str] = []
        new: list[str] = []
        while len(old) < old_count or len(new) < new_count:
            row = next(lines, None)
            if row is None:
                return []
            if not row.startswith("+"):
                old.append(row[1:])
            if not row.startswith("-"):
                new.append(row[1:])
        name = _file_name(names["---"], names["+++"])
        if not name:
            return []
        old_text = None if names["---"] == "/dev/null" else "".join(old)
        path = os.path.normpath(os.path.join(folder, name))
        edits.append(schema.FileEditToolCallContent(path=path, old_text=old_text, new_text="".join(new)))
    return edits


def _lines(diff: str) -> list[str]:
    """Each with its line break, unless the diff says that the file has none there."""
    lines: list[str] = []
    for line in diff.removesuffix("\n").split("\n"):
        if not line.startswith("\\"):
            lines.append(f"{line or ' '}\n")  # some tools leave out the space that marks an empty line as unchanged
        elif lines:
            lines[-1] = lines[-1].removesuffix("\n")
    return lines


def _file_name(before: str, after: str) -> str:
    is_from_git = before.startswith(("a/", "/dev/null")) and after.startswith(("b/", "/dev/null"))
    name = before if after == "/dev/null" else after
    return name[2:] if is_from_git else name
