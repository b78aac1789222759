"""The routes of /api/memory. Only the web server imports this."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field

from seamline_memory._items import Filter, Item, Scope
from seamline_memory._memories import Memories
from seamline_web import Context, Id, RequestContext

router = APIRouter(tags=["memory"])
Json = dict[str, Any]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Whose = Annotated[
    str | None, Query(max_length=200, description="For staff: this user's or, if it is empty, those with no user.")
]


class NoteText(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    text: str = Field(min_length=0, examples=["Prefers tea."])  # any constraint makes pydantic refuse lone surrogates


class NewNote(NoteText):
    scope: Scope | None = None
    kind: Name = "fact"
    tags: list[Name] = Field(default=[], max_length=100)
    pinned: bool = Field(default=True, description="A pinned note is in the prompt. Others are found by searching.")


class Note(BaseModel):
    id: str
    text: str
    scope: Scope
    kind: str
    tags: list[str]
    source: str
    created: datetime | None
    expires: datetime | None
    pinned: bool
    in_prompt: bool = Field(description="False for the archive, and for a note for which the prompt has no room.")


class Notes(BaseModel):
    notes: list[Note]


@router.get("/memory", response_model=Notes)
async def list_notes(
    context: Context,
    q: Annotated[str, Query(max_length=1_000)] = "",
    scope: Scope | None = None,
    pinned: Annotated[
        bool | None, Query(description="True for only the notes, and false for only the archive.")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=1_000)] = 200,
    user: Whose = None,
) -> Json:
    """The notes and then the archive, each with the newest first. With `q`, the best matches."""
    async with _open(context, user) as memories:
        found: list[Item] = []
        if q:
            found += await memories.recall(q, scope=scope, only=Filter(pinned=pinned), limit=limit)
        else:
            for is_note in (True, False) if pinned is None else (pinned,):
                found += await memories.list(scope=scope, only=Filter(pinned=is_note), limit=limit)
        return {"notes": await _shown(memories, found[:limit])}


@router.post("/memory", status_code=201, response_model=Note)
async def add_note(context: Context, body: NewNote, user: Whose = None) -> Json:
    """Save a note."""
    async with _open(context, user) as memories:
        saved = await memories.remember(body.text, **body.model_dump(exclude={"text"}))
        return (await _shown(memories, [saved]))[0]


@router.put("/memory/{note_id}", response_model=Note)
async def replace_note(context: Context, note_id: Id, body: NoteText, user: Whose = None) -> Json:
    """Supersede a note with another text. An id follows from the text, so it changes."""
    async with _open(context, user) as memories:
        old = await _note(memories, note_id)
        kept: Json = {name: getattr(old, name) for name in ("kind", "tags", "source", "expires", "pinned")}
        saved = await memories.remember(body.text, supersedes=old.id, **kept)
        return (await _shown(memories, [saved]))[0]


@router.delete("/memory/{note_id}", status_code=204)
async def delete_note(context: Context, note_id: Id, user: Whose = None) -> None:
    """Erase a note, with those that it superseded."""
    async with _open(context, user) as memories:
        await memories.forget((await _note(memories, note_id)).id)


@asynccontextmanager
async def _open(context: RequestContext, user: str | None) -> AsyncIterator[Memories]:
    if user not in (None, context.user) and not context.staff:
        raise HTTPException(403, "Only staff may reach another's notes. Leave out `user`.")
    async with Memories.open(
        context.agent, tenant=context.tenant, user=context.user if user is None else user
    ) as found:
        yield found


async def _shown(memories: Memories, items: Sequence[Item]) -> list[Json]:
    left_out = await memories.left_out()
    return [{**vars(item), "in_prompt": item.pinned and item.id not in left_out} for item in items]


async def _note(memories: Memories, note_id: str) -> Item:
    for item in await memories.list(only=Filter(id=note_id)):
        return item
    raise HTTPException(404, f"There is no note {note_id!r}. List the notes for their ids.")
