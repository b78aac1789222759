"""The routes of /api/memory. Only the web server imports this."""

from contextlib import AbstractAsyncContextManager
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


class NoteText(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    text: str = Field(min_length=0, examples=["Prefers tea."])  # any constraint makes pydantic refuse lone surrogates


class NewNote(NoteText):
    scope: Scope | None = None
    kind: Name = "fact"
    tags: list[Name] = Field(default=[], max_length=100)
    pinned: bool = Field(default=True, description="A pinned note stands in the prompt. Others are found by searching.")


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


class Notes(BaseModel):
    notes: list[Note]


@router.get("/memory", response_model=Notes)
async def list_notes(
    context: Context,
    q: Annotated[str, Query(max_length=1_000)] = "",
    scope: Scope | None = None,
    limit: Annotated[int, Query(ge=1, le=1_000)] = 200,
) -> Json:
    """The newest first or, with `q`, the best matches."""
    async with _open(context) as memories:
        found = await (memories.recall(q, scope=scope, limit=limit) if q else memories.list(scope=scope, limit=limit))
    return {"notes": [vars(item) for item in found]}


@router.post("/memory", status_code=201, response_model=Note)
async def add_note(context: Context, body: NewNote) -> Json:
    """Save a note."""
    async with _open(context) as memories:
        return vars(await memories.remember(body.text, **body.model_dump(exclude={"text"})))


@router.put("/memory/{note_id}", response_model=Note)
async def replace_note(context: Context, note_id: Id, body: NoteText) -> Json:
    """Supersede a note with another text. An id follows from the text, so it changes."""
    async with _open(context) as memories:
        old = await _note(memories, note_id)
        kept: Json = {name: getattr(old, name) for name in ("kind", "tags", "source", "expires", "pinned")}
        return vars(await memories.remember(body.text, supersedes=old.id, **kept))


@router.delete("/memory/{note_id}", status_code=204)
async def delete_note(context: Context, note_id: Id) -> None:
    """Erase a note, with those that it superseded."""
    async with _open(context) as memories:
        await memories.forget((await _note(memories, note_id)).id)


def _open(context: RequestContext) -> AbstractAsyncContextManager[Memories]:
    return Memories.open(context.agent, tenant=context.tenant)


async def _note(memories: Memories, note_id: str) -> Item:
    for item in await memories.list(only=Filter(id=note_id)):
        return item
    raise HTTPException(404, f"There is no note {note_id!r}. List the notes for their ids.")
