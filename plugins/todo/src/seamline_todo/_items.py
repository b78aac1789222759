"""The todo list."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from seamline import Run, ToolError, tool

MAX_ITEMS = 200
MAX_ITEM_CHARS = 1_000
_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]", "cancelled": "[-]"}
_SPELLINGS = {
    "todo": "pending",
    "not_started": "pending",
    "doing": "in_progress",
    "done": "completed",
    "complete": "completed",
    "canceled": "cancelled",
}


class Item(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    content: str
    status: Literal["pending", "in_progress", "completed", "cancelled"] = "pending"

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        return {"content": given} if isinstance(given, str) else given

    @field_validator("status", mode="before")
    @classmethod
    def _spelling(cls, status: Any) -> Any:
        if isinstance(status, str):
            status = re.sub(r"[ -]", "_", status.strip().lower())
            return _SPELLINGS.get(status, status)
        return status

    @field_validator("content")
    @classmethod
    def _one_line(cls, content: str) -> str:
        if not 0 < len(content := " ".join(content.split())) <= MAX_ITEM_CHARS:
            raise ValueError(f"an item takes 1 to {MAX_ITEM_CHARS:,} characters, not {len(content):,}")
        return content

    def __str__(self) -> str:
        return f"{_MARKS[self.status]} {self.content}"


def current_items(run: Run) -> list[Item]:
    return [Item(**item) for item in run.session_state.get("items", ())]


def open_items(items: Sequence[Item]) -> list[Item]:
    return [item for item in items if item.status in ("pending", "in_progress")]


def checklist(items: Sequence[Item]) -> str:
    return "\n".join(map(str, items))


def _progress(items: Sequence[Item]) -> str:
    wanted = [item.status for item in items if item.status != "cancelled"]
    return f"{wanted.count('completed')} of {len(wanted)} done" if items else "The list is empty"


def show(run: Run, items: Sequence[Item], changed: Sequence[Item]) -> None:
    """A terminal shows one line for each notice, so each changed item gets its own."""
    for item in changed:
        run.emit("item", {"text": str(item), **item.model_dump()})
    run.emit("list", {"text": _progress(items), "items": [item.model_dump() for item in items]})


@tool(effects=(), replay="idempotent", parallel=False, max_chars=2 * MAX_ITEMS * MAX_ITEM_CHARS)
async def todo_write(run: Run, todos: list[Item] | None = None) -> str:
    """Plan work of several steps in a todo list that the user sees, and update it as you start and finish each.

    Args:
        todos: The whole list, which replaces the last. Leave it out to read the list.
    """
    before = current_items(run)
    if todos is None:
        return checklist(before) or "The list is empty."
    if len(todos) > MAX_ITEMS:
        raise ToolError(f"The list takes {MAX_ITEMS} items, not {len(todos)}, and is unchanged. Merge or drop some.")
    contents = {item.content for item in todos}
    dropped = [item for item in open_items(before) if item.content not in contents]
    if todos != before:
        run.session_state["items"] = stored = [item.model_dump() for item in todos]
        run.record("list", stored)
        for item in dropped:
            run.emit("dropped", {"text": f"Dropped: {item.content}", **item.model_dump()})
        show(run, todos, [item for item in todos if item not in before])
    warning = f"\nThese unfinished items are no longer on it:\n{checklist(dropped)}" if dropped else ""
    return f"Saved. {_progress(todos)}.{warning}"
