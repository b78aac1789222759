"""Compacting between runs, for /compact. It is a run of the session, so its summary is wrapped and counted."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from seamline import ConfigError, Message, Plugin, Run, Transcript

Shorten = Callable[[Run, Transcript], Awaitable[tuple[Sequence[Message] | None, str]]]


def commands(plugin: Plugin, shorten: Shorten) -> dict[str, Any]:
    async def work(run: Run) -> str:
        view, report = await shorten(run, run.view)
        if view:
            run.replace_view(view)
        return report

    async def compact(chat: Any, text: str) -> str:
        """Shorten what the model sees of this session, now."""
        journal = await chat.agent.journal()
        if not await journal.read(chat.tenant, chat.session_id):
            raise ConfigError("This session is empty, so there is nothing to compact.")
        return str(await chat.act(work, plugin=plugin, title="/compact"))

    return {"compact": compact}
