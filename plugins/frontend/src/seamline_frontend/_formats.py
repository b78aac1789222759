"""Content as JSON and as Markdown, and an error as a sentence."""

import re
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from seamline import SeamlineError
from seamline_frontend._content import Action, Block, Checklist, Diff, Markdown, Row, Rows, Table, blocks

_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]", "cancelled": "[-]"}


def problem(error: BaseException) -> str:
    """What to tell the user of an exception."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    text = str(error) if isinstance(error, SeamlineError) else f"{type(error).__name__}: {error}"
    return " ".join([text, *(f"({note})" for note in getattr(error, "__notes__", ()))])


def as_json(content: object) -> list[dict[str, Any]]:
    """Each block's fields, and its `type`: text, markdown, diff, checklist, table or rows. Functions are left out."""
    found = []
    for block in blocks(content):
        if isinstance(block, str):
            found.append({"type": "text", "text": block})
        else:
            found.append({"type": type(block).__name__.lower(), **_data(block)})
    return found


def _data(value: Any) -> Any:
    if is_dataclass(value):
        data = {field.name: _data(getattr(value, field.name)) for field in fields(value) if field.name != "function"}
        if isinstance(value, Action):
            data["label"] = value.label or value.name.capitalize()
        return data
    if isinstance(value, list | tuple):
        return [_data(item) for item in value]
    return value if isinstance(value, bool) else str(value)


def how_to_act(rows: Rows) -> str:
    """The commands that stand for the buttons of a list whose rows are numbered from 1."""
    on_rows = dict.fromkeys(action.name for row in rows.rows for action in row.actions)
    return " · ".join([*(f"/do {action.name}" for action in rows.actions), *(f"/do {name} N" for name in on_rows)])


def as_markdown(content: object) -> str:
    """For a front end that can show only Markdown."""
    return "\n\n".join(map(_markdown, blocks(content)))


def _markdown(block: Block) -> str:
    match block:
        case Markdown():
            return block.text
        case Diff():
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
            return f"{fence}diff\n{block.text.rstrip()}\n{fence}"
        case Checklist():
            return "\n".join(f"- {_MARKS[item.status]} {_escaped(item.text, ' ')}" for item in block.items)
        case Table():
            width = max(map(len, [block.header, *block.rows]))
            lines = [_cells(block.header, width), "|" + " --- |" * width, *(_cells(row, width) for row in block.rows)]
            return "\n".join(lines) if width else ""
        case Rows():
            listed = "\n".join(f"{number}. {_row(row)}" for number, row in enumerate(block.rows, 1))
            return f"{listed or _escaped(block.empty)}\n\n{how_to_act(block)}".strip()
    return _escaped(block)


def _cells(cells: Sequence[str], width: int) -> str:
    padded = [*cells, *[""] * (width - len(cells))]
    return "| " + " | ".join(_escaped(str(cell), " ") for cell in padded) + " |"


def _row(row: Row) -> str:
    facts = " · ".join(filter(None, [row.status, *row.facts]))
    return _escaped("\n".join(filter(None, [row.title, row.text, facts])), "  \n    ")


def _escaped(text: str, line_break: str = "  \n") -> str:
    return re.sub(r"[\\`*_\[\]<>|#~&]", r"\\\g<0>", text).replace("\n", line_break)
