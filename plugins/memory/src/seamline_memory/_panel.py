"""The notes, as the front ends show and edit them."""

from functools import partial

from seamline_frontend import Action, Block, Field, Handle, Panel, Row, Rows
from seamline_memory._items import Filter, Item, Scope
from seamline_memory._memories import Memories
from seamline_memory._options import Options

LISTED = 200


def panel(options: Options) -> Panel:
    scope = Field("scope", "Scope", value=options.default_scope, choices=tuple(options.scopes))
    add = Action("add", _add, label="Add a note", fields=[Field("text", "Note", multiline=True), scope])

    async def read(chat: Handle, phrase: str) -> list[Block]:
        """List the notes, or search them and the archive."""
        async with Memories.open(chat.agent, tenant=chat.tenant) as memories:
            if phrase:
                found = await memories.recall(phrase, limit=LISTED)
                empty = "Nothing matches. Try other words."
            else:
                found = await memories.list(only=Filter(pinned=True), limit=LISTED)
                empty = "No notes yet. What you or the agent save here lasts across sessions."
        content: list[Block] = [Rows([_row(item) for item in found], actions=[add], empty=empty)]
        if len(found) == LISTED:
            content.append(f"These are the first {LISTED}. Search to find the others.")
        return content

    return Panel("memory", "Memory", read, searchable=True)


def archive_panel() -> Panel:
    async def read(chat: Handle, phrase: str) -> list[Block]:
        """List the newest memories that are not in the prompt."""
        async with Memories.open(chat.agent, tenant=chat.tenant) as memories:
            found = await memories.list(only=Filter(pinned=False), limit=LISTED)
        content: list[Block] = [Rows([_row(item) for item in found], empty="The archive is empty.")]
        if len(found) == LISTED:
            content.append(f"These are the newest {LISTED}. Search the memory to find the others.")
        return content

    return Panel("archive", "Archive", read)


def _row(item: Item) -> Row:
    facts = [item.kind if item.pinned else f"{item.kind} in the archive", *(f"#{tag}" for tag in item.tags)]
    if item.created:
        facts.append(f"{item.created:%Y-%m-%d}")
    if item.expires:
        facts.append(f"expires {item.expires:%Y-%m-%d}")
    edit = Action("edit", partial(_edit, item), fields=[Field("text", "Note", value=item.text, multiline=True)])
    forget = Action("forget", partial(_forget, item), confirm=f"Forget this note?\n{item.text}")
    return Row(item.id, item.text, status=item.scope, facts=facts, actions=[edit, forget])


async def _add(chat: Handle, text: str, scope: Scope) -> str:
    async with Memories.open(chat.agent, tenant=chat.tenant) as memories:
        await memories.remember(text, scope=scope)
    return "Saved."


async def _edit(old: Item, chat: Handle, text: str) -> str:
    if text != old.text:
        kept = {name: getattr(old, name) for name in ("kind", "tags", "source", "expires", "pinned")}
        async with Memories.open(chat.agent, tenant=chat.tenant) as memories:
            await memories.remember(text, supersedes=old.id, **kept)
    return "Saved."


async def _forget(item: Item, chat: Handle) -> str:
    async with Memories.open(chat.agent, tenant=chat.tenant) as memories:
        await memories.forget(item.id)
    return "Forgotten."
