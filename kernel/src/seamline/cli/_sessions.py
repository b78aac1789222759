"""Which session `--continue` means."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seamline.journal import Journal


def folder_metadata() -> dict[str, str]:
    """What to give a run as its `metadata`, so that `last_session` finds its session from this folder."""
    return {"folder": os.getcwd()}


async def last_session(journal: Journal, tenant: str, user: str | None) -> str | None:
    """The session of this user, or of none, that was last worked on in the current folder."""
    here = os.getcwd()
    for limit in (50, None):  # it is nearly always among the latest
        for info in await journal.sessions(tenant, limit=limit):
            if not info.root and info.user == (user or "") and info.metadata.get("folder") == here:
                return info.session_id
    return None
