"""What a plugin shows: plain data, which each front end draws in its own way. A `str` is plain text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Markdown:
    """Text in Markdown. HTML in it is shown as text."""

    text: str


@dataclass(frozen=True)
class Diff:
    """A unified diff."""

    text: str


@dataclass(frozen=True)
class Check:
    """An item of a `Checklist`."""

    text: str
    status: Literal["pending", "in_progress", "completed", "cancelled"] = "pending"


@dataclass(frozen=True)
class Checklist:
    """Steps, each with its status. In a pinned panel, an editor shows it as the plan."""

    items: Sequence[Check]


@dataclass(frozen=True)
class Table:
    """Rows of cells, which are plain text."""

    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()


@dataclass(frozen=True)
class Field:
    """A text that an `Action` asks for. `value` is filled in at first, and with `choices` it must be one of them."""

    name: str
    label: str
    _: KW_ONLY
    value: str = ""
    hint: str = ""
    choices: Sequence[str] = ()
    required: bool = True
    multiline: bool = False


@dataclass(frozen=True)
class Action:
    """Something that the user can do in a panel: a button on the page, and `/do NAME [ROW]` elsewhere.

    `function(chat, **values)`, sync or async, gets each field's text by its name, and may return content to show.
    With `confirm`, that question is put first. `name` is one word, and the label unless one is given.
    """

    name: str
    function: Callable[..., Any]
    _: KW_ONLY
    label: str = ""
    fields: Sequence[Field] = ()
    confirm: str = ""


@dataclass(frozen=True)
class Row:
    """One thing in `Rows`. Its `id` is unique in the panel, and `session_id` links to a session."""

    id: str
    text: str
    _: KW_ONLY
    title: str = ""
    status: str = ""
    facts: Sequence[str] = ()
    session_id: str = ""
    actions: Sequence[Action] = ()


@dataclass(frozen=True)
class Rows:
    """A list of things, with actions on each and on the whole. `empty` is shown if there are none.

    Actions work only in a panel.
    """

    rows: Sequence[Row]
    _: KW_ONLY
    actions: Sequence[Action] = ()
    empty: str = ""


Block = str | Markdown | Diff | Checklist | Table | Rows
Content = Block | Sequence[Block]


def blocks(content: object) -> list[Block]:
    """Content as a list, without what is empty. Any other value becomes its text."""
    parts = content if isinstance(content, list | tuple) else [content]
    return [part if isinstance(part, Block) else str(part) for part in parts if part]
