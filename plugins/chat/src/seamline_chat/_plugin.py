"""The plugin, and the chat's names for the front ends' seams and handle."""

from typing import Any, ClassVar

import anyio

from seamline import Agent, Plugin, SessionChange, hookimpl
from seamline.entries import MessageQueued
from seamline_chat import _history_files
from seamline_frontend import FrontendSeams, Handle

ChatSeams = FrontendSeams
Conversation = Handle


class Chat(Plugin):
    """Declare the seams of `kernel chat`, which works without this being enabled."""

    seams: ClassVar[type | None] = ChatSeams

    @hookimpl
    async def on_session(self, agent: Agent[Any], change: SessionChange) -> None:
        if change.kind == "deleted":
            entries = await (await agent.journal()).read(change.tenant, change.session_id)
            said = {entry.message.text.strip() for entry in entries if isinstance(entry, MessageQueued)}
            await anyio.to_thread.run_sync(_history_files.erase, change.tenant, change.session_id, said)
