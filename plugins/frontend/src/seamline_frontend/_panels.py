"""Panels, and carrying out their actions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from seamline import ConfigError, suggest
from seamline_frontend._content import Action, Block, Row, Rows, blocks
from seamline_frontend._handle import Handle, called


@dataclass(frozen=True)
class Panel:
    """Content that is read whenever it is shown. `/NAME` shows it, unless a command has that name.

    Args:
        read: `read(chat, phrase)`, sync or async, gives the content, or None if there is nothing to show. The first
            line of its docstring is the help.
        pinned: Keep it in view by the input box, and read it again as a run goes on. Otherwise it is a screen of its
            own on the page, where `chat.session_id` may be empty.
        searchable: The user may give a `phrase`. Otherwise that is empty.
    """

    name: str
    title: str
    read: Callable[[Handle, str], Any]
    _: KW_ONLY
    pinned: bool = False
    searchable: bool = False

    async def content(self, chat: Handle, phrase: str = "") -> list[Block]:
        """What it shows now."""
        return blocks(await called(self.read, chat, phrase if self.searchable else ""))

    async def perform(
        self, chat: Handle, action: str, row_id: str = "", values: Mapping[str, str] | None = None, phrase: str = ""
    ) -> list[Block]:
        """Carry out an action whose form and confirmation the user has seen, if the panel still offers it."""
        content = await self.content(chat, phrase)
        row = next((row for row in rows_of(content) if row.id == row_id), None)
        if row_id and row is None:
            raise ConfigError(f"{self.title} no longer has that row. Show the panel again.")
        found = find_action(content, row, action)
        return blocks(await called(found.function, chat, **_checked(found, values or {})))

    async def perform_asking(
        self, chat: Handle, action: Action, row: Row | None = None, phrase: str = ""
    ) -> list[Block]:
        """`perform`, for a front end without forms: the fields and the confirmation are asked one by one."""
        values = await _fill_in(chat, action)
        if values is None:
            return ["Nothing was done."]
        return await self.perform(chat, action.name, row.id if row else "", values, phrase) or ["Done."]


def rows_of(content: Sequence[Block]) -> list[Row]:
    """The rows of all the lists, in order."""
    return [row for block in content if isinstance(block, Rows) for row in block.rows]


def find_action(content: Sequence[Block], row: Row | None, name: str) -> Action:
    """A row's action or, without a row, one of the whole list."""
    holders: list[Row | Rows] = [row] if row else [block for block in content if isinstance(block, Rows)]
    offered = {action.name: action for holder in holders for action in holder.actions}
    if name not in offered:
        where = "on that row" if row else "without a row"
        raise ConfigError(f"There is no action {name!r:.80} {where}. {suggest(name, offered)}".strip())
    return offered[name]


def _checked(action: Action, given: Mapping[str, str]) -> dict[str, str]:
    values = {}
    for field in action.fields:
        value = values[field.name] = given.get(field.name, field.value)
        if field.required and not value.strip():
            raise ConfigError(f"'{field.label}' needs a value.")
        if value and field.choices and value not in field.choices:
            raise ConfigError(f"'{field.label}' is one of {', '.join(field.choices)}, not {value!r:.80}.")
    return values


async def _fill_in(chat: Handle, action: Action) -> dict[str, str] | None:
    """None if the user backs out."""
    values = {}
    for field in action.fields:
        value = await chat.ask(f"{field.label}. {field.hint}".strip(), field.choices, default=field.value)
        if value is None:
            return None
        values[field.name] = value
    if action.confirm and not await chat.confirm(action.confirm):
        return None
    return values
