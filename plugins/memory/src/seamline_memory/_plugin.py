"""The plugin: its options and its hooks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import timedelta
from pathlib import Path
from typing import Any, ClassVar, Self

import anyio
from pydantic import Field, model_validator

from seamline import Agent, CallNext, ConfigError, Plugin, Run, RunResult, Tool, Turn, home, hookimpl
from seamline_memory import _prompt as prompt
from seamline_memory._conversation import spoken
from seamline_memory._embedding import Embedder
from seamline_memory._files import NoteFiles
from seamline_memory._items import Place, Scope
from seamline_memory._memories import Memories, log, reason
from seamline_memory._resources import Resources
from seamline_memory._seams import MemorySeams
from seamline_memory._tools import forget, recall, remember, source_of


class Memory(Plugin):
    """Notes that are always in the prompt, and an archive to search."""

    seams: ClassVar[type | None] = MemorySeams

    scopes: tuple[Scope, ...] = Field(default=("user", "project", "agent"), min_length=1)
    scope: Scope | None = None
    project: str | None = Field(default=None, min_length=1)
    folder: Path | None = None
    max_chars: int = Field(default=4_000, ge=100, le=200_000)
    archive: bool = True
    archive_days: float | None = Field(default=None, gt=0, le=36_500)
    recall_limit: int = Field(default=8, ge=1, le=100)
    embedder: str | Callable[[list[str]], Any] | None = None
    embedder_function: str | None = None
    embedder_version: str = ""
    min_similarity: float = Field(default=0.2, ge=-1, le=1)
    curate: bool = False
    expand_queries: bool = False
    summarise_recall: bool = False
    model: str | None = None
    side_timeout: float = Field(default=60, gt=0)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.scope and self.scope not in self.scopes:
            raise ValueError(f"scope '{self.scope}' is not among the scopes. Add it there, or choose one of them")
        if self.embedder and self.embedder_function:
            raise ValueError("give embedder or embedder_function, not both")
        return self

    def required(self) -> Iterable[str]:
        return [f"{name.partition(':')[0]}:" for name in (self.model, self.embedder) if isinstance(name, str)]

    @property
    def default_scope(self) -> Scope:
        return self.scope or ("project" if "project" in self.scopes else self.scopes[0])

    @property
    def embeds(self) -> bool:
        return bool(self.embedder or self.embedder_function)

    def places(self, agent: Agent[Any], tenant: str) -> list[Place]:
        names = {"user": "", "project": self.project or str(agent.folder), "agent": agent.name}
        return [Place(tenant, scope, names[scope]) for scope in dict.fromkeys(self.scopes)]

    def _root(self, agent: Agent[Any]) -> Path:
        return agent.folder / self.folder.expanduser() if self.folder else home() / "memory"

    @hookimpl
    async def lifespan(self, agent: Agent[Any], call_next: CallNext) -> None:
        if self.embeds:
            await Embedder(self, agent, None).check()
        resources = Resources(self._root(agent), anyio.create_task_group())
        try:
            async with resources.tasks:
                await call_next(resources)
        finally:
            resources.close()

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
    def keep_after_compaction(self, run: Run) -> str | None:
        state = run.session_state
        title = "Your notes have changed since the instructions were written:"
        return prompt.changes(dict(state.get("snapshot", ())), state.get("known", {}), title)

    @hookimpl(when=lambda self: self.archive or self.curate)
    async def wrap_run(self, run: Run, call_next: CallNext) -> RunResult[Any]:
        start = run.state.setdefault("start", len(run.messages))
        result: RunResult[Any] = await call_next()
        if result.status == "completed" and not run.replaying and run.parent is None:
            try:
                await self._keep(run, await spoken(run, start))
            except Exception as error:  # the answer is worth more than its copy
                log.warning("Memory could not archive run %s: %s", run.id, reason(error))
        return result

    async def _keep(self, run: Run, passages: list[str]) -> None:
        if not passages:
            return
        memories = await Memories.of(run)
        if self.archive:
            expires = timedelta(days=self.archive_days) if self.archive_days else None
            await memories.archive(passages, kind="conversation", source=source_of(run), expires=expires)
        if self.curate:
            from seamline_memory._curation import curate

            await run.resource.tasks.start(curate, run, memories, passages, run.resource.curation_turn(run.tenant))

    async def _visible(self, run: Run) -> dict[str, str]:
        store = await run.seams.memory_notes(agent=run.agent, tenant=run.tenant)
        if store is None:
            store = NoteFiles(self._root(run.agent)) if run.replaying else run.resource.notes
        elif run.replaying:
            return {}
        return await anyio.to_thread.run_sync(prompt.visible, store, self.places(run.agent, run.tenant), self.max_chars)

    async def _send_news(self, run: Run) -> None:
        if run.replaying or "known" not in run.session_state:
            return
        try:
            now = await self._visible(run)
        except ConfigError as error:  # perhaps somebody is halfway through an edit
            if run.state.get("unreadable") != str(error):
                run.state["unreadable"] = str(error)
                log.warning("Memory goes on with the notes that it had: %s", error)
            return
        if news := prompt.changes(run.session_state["known"], now, "Your notes have changed (this needs no reply):"):
            run.add_message(news)
        run.session_state["known"] = now


def enabled_in(agent: Agent[Any]) -> tuple[str, Memory]:
    for name, plugin in agent.plugins.items():
        if isinstance(plugin, Memory):
            return name, plugin
    raise ConfigError("The agent has no memory. Add 'memory' to its plugins.")
