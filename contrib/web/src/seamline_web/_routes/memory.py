"""An agent's memory notes."""

from contextlib import AbstractAsyncContextManager
from typing import Annotated, Any

from fastapi import APIRouter, Query

from seamline import Agent
from seamline_memory import Filter, Item, Memories, Memory
from seamline_web import _bodies as bodies
from seamline_web import _shapes as shapes
from seamline_web._context import Context, Id, RequestContext
from seamline_web._refusals import Refusal

router = APIRouter(tags=["memory"])
Json = dict[str, Any]


@router.get("/memory", response_model=shapes.Notes)
async def list_notes(
    context: Context,
    q: Annotated[str, Query(max_length=1_000)] = "",
    scope: bodies.MemoryScope | None = None,
    limit: Annotated[int, Query(ge=1, le=1_000)] = 200,
) -> Json:
    """The newest first or, with `q`, the best matches. 404 if the agent has no memory."""
    async with _open(context) as memories:
        found = await (memories.recall(q, scope=scope, limit=limit) if q else memories.list(scope=scope, limit=limit))
    return {"notes": [vars(item) for item in found]}


@router.post("/memory", status_code=201, response_model=shapes.Note)
async def add_note(context: Context, body: bodies.NewNote) -> Json:
    """Save a note."""
    async with _open(context) as memories:
        return vars(await memories.remember(body.text, **body.model_dump(exclude={"text"})))


@router.put("/memory/{note_id}", response_model=shapes.Note)
async def replace_note(context: Context, note_id: Id, body: bodies.NoteText) -> Json:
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


def has_memory(agent: Agent[Any]) -> bool:
    return any(isinstance(plugin, Memory) for plugin in agent.plugins.values())


def _open(context: RequestContext) -> AbstractAsyncContextManager[Memories]:
    if not has_memory(context.agent):
        raise Refusal(404, f"The agent '{context.agent.name}' has no memory. Add 'memory' to its plugins.")
    return Memories.open(context.agent, tenant=context.tenant)


async def _note(memories: Memories, note_id: str) -> Item:
    for item in await memories.list(only=Filter(id=note_id)):
        return item
    raise Refusal(404, f"There is no note {note_id!r}. List the notes for their ids.")
