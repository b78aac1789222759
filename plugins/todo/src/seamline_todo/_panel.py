"""The list and the goal, as the front ends show them."""

from collections.abc import Iterable, Mapping
from typing import Any

from seamline import Plugin
from seamline_frontend import Block, Check, Checklist, Handle, Panel
from seamline_todo._goal import Goal


def as_checklist(items: Iterable[Mapping[str, Any]]) -> Checklist:
    return Checklist([Check(item["content"], item["status"]) for item in items])


def panel(plugin: Plugin) -> Panel:
    async def read(chat: Handle, phrase: str) -> list[Block]:
        """Show the todo list and the goal."""
        state = await chat.session_state(plugin)
        content: list[Block] = []
        if state.get("goal"):
            content.append(str(Goal(**state["goal"])))
        if state.get("items"):
            content.append(as_checklist(state["items"]))
        return content

    return Panel("todo", "Todo", read, pinned=True)
