"""The notes, as the front ends show and edit them."""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from functools import partial

from seamline_frontend import Action, Block, Field, Handle, Panel, Row, Rows
from seamline_memory._items import Filter, Item, Scope
from seamline_memory._memories import Memories
from seamline_memory._options import Options

LISTED = 200
LEFT_OUT = "not in the prompt, for lack of room"


def panel(options: Options) -> Panel:
    scope = Field("scope", "Scope", value=options.default_scope, choices=tuple(options.scopes))
    add = Action("add", _add, label="Add a note", fields=[Field("text", "Note", multiline=True), scope])

    async def read(chat: Handle, phrase: str) -> list[Block]:
        """List the notes, or search them and the archive."""
        rows: list[Row] = []
        for user in _owners(chat):
            async with _open(chat, user) as memories:
                if phrase:
                    found = await memories.recall(phrase, limit=LISTED)
                else:
                    found = await memories.list(only=Filter(pinned=True), limit=LISTED)
                left_out = await memories.left_out()
            rows += [_row(item, user, chat, left_out) for item in found]
        empty = "No notes yet. What you or the agent save here lasts across sessions."
        content: list[Block] = [
            Rows(rows, actions=[add], empty="Nothing matches. Try other words." if phrase else empty)
        ]
        if len(rows) >= LISTED:
            content.append(f"These are the first {len(rows)}. Search to find the others.")
        return content

    return Panel("memory", "Memory", read, searchable=True)


def archive_panel() -> Panel:
    async def read(chat: Handle, phrase: str) -> list[Block]:
        """List the newest memories that are not in the prompt."""
        rows: list[Row] = []
        for user in _owners(chat):
            async with _open(chat, user) as memories:
                found = await memories.list(only=Filter(pinned=False), limit=LISTED)
            rows += [_row(item, user, chat, ()) for item in found]
        content: list[Block] = [Rows(rows, empty="The archive is empty.")]
        if len(rows) >= LISTED:
            content.append(f"These are the newest {len(rows)}. Search the memory to find the others.")
        return content

    return Panel("archive", "Archive", read)


def _owners(chat: Handle) -> list[str]:
    """Their own and, for staff, those that have no user."""
    return [chat.owner, ""] if chat.staff and chat.owner else [chat.owner]


def _open(chat: Handle, user: str) -> AbstractAsyncContextManager[Memories]:
    return Memories.open(chat.agent, tenant=chat.tenant, user=user)


def _row(item: Item, user: str, chat: Handle, left_out: Collection[str]) -> Row:
    facts = [item.kind if item.pinned else f"{item.kind} in the archive", *(f"#{tag}" for tag in item.tags)]
    if item.id in left_out:
        facts.append(LEFT_OUT)
    if user != chat.owner:
        facts.append("the staff's")
    if item.created:
        facts.append(f"{item.created:%Y-%m-%d}")
    if item.expires:
        facts.append(f"expires {item.expires:%Y-%m-%d}")
    edit = Action("edit", partial(_edit, item, user), fields=[Field("text", "Note", value=item.text, multiline=True)])
    forget = Action("forget", partial(_forget, item, user), confirm=f"Forget this note?\n{item.text}")
    return Row(item.id, item.text, status=item.scope, facts=facts, actions=[edit, forget])


async def _add(chat: Handle, text: str, scope: Scope) -> str:
    async with _open(chat, chat.owner) as memories:
        await memories.remember(text, scope=scope)
    return "Saved."


async def _edit(old: Item, user: str, chat: Handle, text: str) -> str:
    if text != old.text:
        kept = {name: getattr(old, name) for name in ("kind", "tags", "source", "expires", "pinned")}
        async with _open(chat, user) as memories:
            await memories.remember(text, supersedes=old.id, **kept)
    return "Saved."


async def _forget(item: Item, user: str, chat: Handle) -> str:
    async with _open(chat, user) as memories:
        await memories.forget(item.id)
    return "Forgotten."
