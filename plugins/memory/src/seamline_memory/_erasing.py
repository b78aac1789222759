"""Erasing what came from sessions that are being deleted, and erasing or exporting all of a user's."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import Any

from anyio.to_thread import run_sync

from seamline import Agent, SessionChange
from seamline_memory._files import NoteFiles
from seamline_memory._forgetting import is_record
from seamline_memory._items import Filter
from seamline_memory._library import Library
from seamline_memory._memories import Memories
from seamline_memory._resources import Resources
from seamline_memory._sqlite import SqliteIndex


async def erase_sessions(agent: Agent[Any], resources: Resources, changes: Sequence[SessionChange]) -> None:
    """As `forget(source=)` does. What children saved has their root's session for a source."""
    sources: dict[tuple[str, str], set[str]] = {}
    for change in changes:
        sources.setdefault((change.tenant, change.user), set()).add(f"session:{change.session_id}")
    for (tenant, user), theirs in sources.items():
        memories = await Memories._of(agent, tenant, user, None)
        async with resources.curation_turn(tenant, user):  # a curation that is under way would save it again
            await run_sync(_erase_sources, memories, tenant, user, theirs)


def _erase_sources(memories: Memories, tenant: str, user: str, sources: Collection[str]) -> None:
    library = memories._library
    erased = list(memories._forget((), sources, ""))
    if not isinstance(library.index, SqliteIndex):
        return
    # The agent's folder or name may have been another when a session ran, and with it the places.
    for place in library.index.places(tenant, user, sources):
        places = [place, *(other for other in library.places if other.scope != place.scope)]
        erased += Memories(memories._options, replace(library, places=places), None)._forget((), sources, "")
    if erased:
        library.index.rewrite()


async def erase_user(agent: Agent[Any], resources: Resources, tenant: str, user: str | None) -> None:
    """Our own files are emptied whole. Another plugin's store is asked for this agent's places."""
    library = (await Memories._of(agent, tenant, user or "", None))._library
    if not (isinstance(library.notes, NoteFiles) and isinstance(library.index, SqliteIndex)):
        users = {user} if user else {"", *await _users_of(agent, tenant)}
        for name in users:
            await run_sync(_empty, (await Memories._of(agent, tenant, name, None))._library)
    async with resources.curation_turn(tenant, user or ""):
        await run_sync(resources.empty, tenant, user)


async def _users_of(agent: Agent[Any], tenant: str) -> set[str]:
    journal = await agent.journal()
    found = [await journal.find_session(tenant, info.session_id) for info in await journal.sessions(tenant)]
    return {info.user for info in found if info}


def _empty(library: Library) -> None:
    for place in library.places:
        if library.notes.read(place):
            library.notes.update(place, lambda text: "")
    ids = [item.id for item in library.index.select(library.places, Filter(history=True))]
    if ids:
        library.index.erase(library.places, ids)


async def export_user(agent: Agent[Any], tenant: str, user: str) -> list[dict[str, Any]]:
    """Their notes and archive, from every project, with what is superseded or expired and not erased yet."""
    library = (await Memories._of(agent, tenant, user, None))._library

    def read() -> list[dict[str, Any]]:
        library.catch_up()
        places = library.places
        if isinstance(library.index, SqliteIndex):
            places = library.index.places(tenant, user)
        return [asdict(item) for item in library.index.select(places, Filter(history=True)) if not is_record(item)]

    return await run_sync(read)
