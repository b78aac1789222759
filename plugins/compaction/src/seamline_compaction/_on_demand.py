"""Compacting between runs, for /compact.

The summary is written in a run of the session, so that it is wrapped and counted like any model call. That run has no
turn at which the kernel would record a view, so the view is added after its end, without the run's own messages.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ClassVar

import anyio

from seamline import CallNext, ConfigError, Finish, Message, Plugin, Run, SeamlineError, Transcript, hookimpl
from seamline.entries import Compacted
from seamline.journal import fold

Shorten = Callable[[Run, Transcript], Awaitable[tuple[Sequence[Message] | None, str]]]


class CompactNow(Plugin):
    """Takes the loop's place, inside the wrappers that meter a run and outside those that hand it on."""

    before: ClassVar[tuple[str, ...]] = ("subagents", "graph")
    work: Callable[[Run], Awaitable[str]]

    @hookimpl(trylast=True)
    async def wrap_run(self, run: Run, call_next: CallNext) -> Finish:
        """Without `call_next` it would claim the role "loop", which a graph or a team may have already."""
        return Finish(await self.work(run))


def commands(shorten: Shorten) -> dict[str, Any]:
    async def compact(chat: Any, text: str) -> str:
        """Shorten what the model sees of this session, now."""
        journal, items = await chat.agent.journal(), list[int | Message]()
        if not fold(await journal.read(chat.tenant, chat.session_id)).view:
            raise ConfigError("This session is empty, so there is nothing to compact.")

        async def work(run: Run) -> str:
            old = fold(await run.entries()).view
            view, report = await shorten(run, old)
            places = {id(message): index for index, message in enumerate(old)}
            items.extend(places.get(id(m), m.replace(author=m.author or "compaction")) for m in view or old)
            return report

        agent = chat.agent.clone(output_type=None).with_plugins(CompactNow(work=work))
        result = await agent.run("/compact", session_id=chat.session_id, tenant=chat.tenant)
        chat.count(result.usage)
        if result.status != "completed":
            raise SeamlineError(f"Nothing was compacted: the run was {result.status}. {result.stop_reason or ''}")
        with anyio.CancelScope(shield=True):
            lease = await journal.acquire(chat.tenant, chat.session_id)
            try:
                state = fold(await journal.read(chat.tenant, chat.session_id))
                if not items or state.run.started.run_id != result.run_id:
                    raise SeamlineError("Nothing was compacted, since something else took the session. Try again.")
                await lease.append(chat.session_id, state.length, [Compacted("compaction", tuple(items))])
            finally:
                await lease.release()
        return str(result.output)

    return {"compact": compact}
