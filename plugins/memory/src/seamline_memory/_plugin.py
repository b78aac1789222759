"""The plugin's hooks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, cast

import anyio

from seamline import Agent, CallNext, ConfigError, Run, RunResult, SessionChange, Tool, Turn, hookimpl
from seamline_memory import _conversation as conversation
from seamline_memory import _erasing as erasing
from seamline_memory import _prompt as prompt
from seamline_memory._embedding import TextEmbedder
from seamline_memory._files import NoteFiles
from seamline_memory._memories import Memories, log, reason
from seamline_memory._options import Options
from seamline_memory._resources import Resources
from seamline_memory._seams import MemorySeams
from seamline_memory._tools import forget, recall, remember


class Memory(Options):
    """Notes that are always in the prompt, and an archive to search."""

    seams: ClassVar[type | None] = MemorySeams

    @hookimpl
    async def lifespan(self, agent: Agent[Any], call_next: CallNext) -> None:
        if self.embeds:
            await TextEmbedder(self, agent, None).check()
        resources = Resources(self._root(agent), anyio.create_task_group())
        try:
            async with resources.tasks:
                await call_next(resources)
        finally:
            resources.close()

    @classmethod
    def storage_options(cls) -> tuple[str, ...]:
        return ("folder", "project", "scopes")

    @hookimpl
    async def on_session(self, agent: Agent[Any], change: SessionChange) -> None:
        resources: Resources = agent.resource(self)
        if change.kind == "deleted" and resources.just_erased.pop(id(change), None) is None:
            await erasing.erase_sessions(agent, resources, [change])

    @hookimpl(optional=True)
    async def erase_sessions(self, agent: Agent[Any], changes: Sequence[SessionChange]) -> None:
        resources: Resources = agent.resource(self)
        await erasing.erase_sessions(agent, resources, changes)
        resources.just_erased = {id(change): change for change in changes}

    @hookimpl(optional=True)
    async def erase_user(self, agent: Agent[Any], tenant: str, user: str | None) -> None:
        await erasing.erase_user(agent, agent.resource(self), tenant, user)

    @hookimpl(optional=True)
    async def export_user(self, agent: Agent[Any], tenant: str, user: str) -> list[dict[str, Any]]:
        return await erasing.export_user(agent, tenant, user)

    @hookimpl
    def tools(self) -> list[Tool[..., Any]]:
        return [remember, forget, recall]

    @hookimpl
    async def instructions(self, run: Run) -> str:
        state = run.session_state
        if "snapshot" in state:
            await self._send_news(run)
        else:
            state["known"] = await self._visible(run)
            state["snapshot"] = [
                list(pair) for pair in state["known"].items()
            ]  # a journal may reorder an object's keys
            for scope in state["known"].keys() & set(self.scopes):
                log.warning("Some %s notes do not fit the prompt. Shorten them, or raise memory.max_chars.", scope)
        return prompt.instructions(line for _, line in state["snapshot"])

    @hookimpl
    async def turn_end(self, run: Run, turn: Turn) -> None:
        if turn.results:
            await self._send_news(run)

    @hookimpl(optional=True)
    def web_routes(self) -> Any:
        from seamline_memory._web import router  # it needs the server's packages

        return router

    @hookimpl(optional=True)
    def chat_panels(self) -> list[Any]:
        from seamline_memory._panel import archive_panel, panel  # only a front end pays for the import

        return [panel(self), archive_panel()]

    @hookimpl(optional=True)
    def keep_after_compaction(self, run: Run) -> str | None:
        state = run.session_state
        title = "Your notes have changed since the instructions were written:"
        return prompt.changes(dict(state.get("snapshot", ())), state.get("known", {}), title)

    @hookimpl(optional=True)
    def shows_private_text(self, run: Run) -> bool:
        return bool(run.session_state.get("snapshot") or run.session_state.get("known"))

    @hookimpl(when=lambda self: self.archive or self.curate)
    async def wrap_run(self, run: Run, call_next: CallNext) -> RunResult[Any]:
        if run.is_act:  # nothing is said in it
            return cast("RunResult[Any]", await call_next())
        start = run.state.setdefault("start", len(run.messages))
        conversation.begin(run, start)
        result: RunResult[Any] = await call_next()
        if result.status == "completed" and not run.replaying and run.parent is None:
            try:
                await self._keep(run, conversation.spoken(run, start))
            except Exception as error:  # the answer is worth more than its copy
                log.warning("Memory could not archive run %s: %s", run.id, reason(error))
        return result

    async def _keep(self, run: Run, texts: list[str]) -> None:
        if not texts:
            return
        memories = await Memories.of(run)
        passages = await conversation.keep(run, memories, texts)
        if self.curate and passages:
            from seamline_memory._curation import curate

            turn = run.resource.curation_turn(run.tenant, run.user)
            await run.resource.tasks.start(curate, run, memories, passages, turn)

    async def _visible(self, run: Run) -> dict[str, str]:
        store = await run.seams.memory_notes(agent=run.agent, tenant=run.tenant)
        if store is None:
            store = NoteFiles(self._root(run.agent)) if run.replaying else run.resource.notes
        elif run.replaying:
            return {}
        places = self.shown_places(run.agent, run.tenant, run.user)
        return await anyio.to_thread.run_sync(prompt.visible, store, places, self.max_chars)

    async def _send_news(self, run: Run) -> None:
        if run.replaying or "known" not in run.session_state:
            return
        try:
            now = await self._visible(run)
        except ConfigError as error:  # perhaps somebody is halfway through an edit
            if run.state.get("unreadable") != str(error):
                run.state["unreadable"] = str(error)
                log.warning("Memory continues with the notes that it had: %s", error)
            return
        if news := prompt.changes(run.session_state["known"], now, "Your notes have changed (this needs no reply):"):
            run.add_message(news)
        run.session_state["known"] = now
