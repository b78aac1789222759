"""Erasing what was archived or saved in a session that is being deleted."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from anyio.to_thread import run_sync

from seamline import Agent, SessionChange
from seamline_memory._memories import Memories
from seamline_memory._resources import Resources
from seamline_memory._sqlite import SqliteIndex


async def erase_session(agent: Agent[Any], resources: Resources, change: SessionChange) -> None:
    """As `forget(source=)` does. What children saved has their root's session for a source."""
    memories = await Memories._of(agent, change.tenant, None)
    library, source = memories._library, f"session:{change.session_id}"
    async with resources.curation_turn(change.tenant):  # a curation that is under way would save it again
        await memories.forget(source=source)
        if not isinstance(library.index, SqliteIndex):
            return
        # The agent's folder or name may have been another when the session ran, and with it the places.
        for place in await run_sync(library.index.places_with, change.tenant, source):
            places = [place, *(other for other in library.places if other.scope != place.scope)]
            await Memories(memories._options, replace(library, places=places), None).forget(source=source)
