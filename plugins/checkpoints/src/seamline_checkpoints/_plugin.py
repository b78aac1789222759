"""The plugin: its options, and the hooks that tell the recorder what the run is doing."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import anyio
from pydantic import Field

from seamline import Agent, CallNext, Plugin, Run, SessionChange, ToolCall, home, hookimpl
from seamline import entries as e
from seamline_checkpoints._history import History
from seamline_checkpoints._pruning import erase
from seamline_checkpoints._recorder import Recorder
from seamline_checkpoints._scan import Scope
from seamline_checkpoints._store import Session, Store
from seamline_checkpoints._telling import tell_descendant, tell_of_undos

if TYPE_CHECKING:
    from seamline_frontend import Handle, Move

# Folders that tools fill and can fill again, for the workspace that has no .gitignore.
_ALWAYS_EXCLUDED = (
    "node_modules/", ".venv/", "__pycache__/", ".mypy_cache/", ".pytest_cache/", ".ruff_cache/", ".tox/",
)  # fmt: skip


class Checkpoints(Plugin):
    """Take snapshots of the workspace around the calls that may change it, so that they can be undone."""

    before: ClassVar[tuple[str, ...]] = ("workspace",)  # its background commands end before our last snapshot

    root: Path | None = None
    """The folder, relative to the agent's. By default the workspace's or, without one, the agent's own."""
    path: Path | None = None
    """The store. By default `checkpoints.db` in Seamline's home."""
    exclude: tuple[str, ...] = ()
    """More to leave out, in the syntax of .gitignore. With `!`, something to copy though it is ignored."""
    max_file_bytes: int = Field(default=20_000_000, gt=0, le=500_000_000)
    """A larger file is not copied."""
    max_files: int = Field(default=200_000, gt=0)
    """A workspace with more files and folders, not counting what ignored folders hold, gets no snapshots."""
    max_bytes: int = Field(default=1_000_000_000, ge=1_000_000)
    """The size of the store, beyond which the oldest checkpoints go. One folder's files may take half of it."""
    keep_days: float = Field(default=30, gt=0)
    """Older checkpoints go."""

    def history(self, agent: Agent[Any], session_id: str, *, tenant: str = "", user: str | None = None) -> History:
        """A session's changes, to see or undo. `agent` is one that has the session's journal.

        With a `user`, a session that is not theirs has none.
        """
        store = self._store(agent)
        return History(agent, Session(tenant, session_id), store, self._scope(store), user)

    def sessions_in(self, agent: Agent[Any], folder: Path, *, tenant: str = "") -> list[str]:
        """The sessions that changed files in, above or below a folder, the latest first. It blocks."""
        store = self._store(agent)
        if not store.path.exists():
            return []
        with store.transaction(write=False) as tables:
            return tables.sessions_in(tenant, folder.resolve())

    @hookimpl
    async def lifespan(self, call_next: CallNext) -> None:
        recorders: dict[tuple[str, str, str], Recorder] = {}
        await call_next(recorders)

    @hookimpl(tryfirst=True, inherit=True)
    async def wrap_run(self, run: Run, call_next: CallNext) -> Any:
        if run.owner is not run:
            tell_descendant(run)
        elif run.parent is None and not run.is_act:
            await tell_of_undos(run, self._store(run.agent))
        try:
            return await call_next()
        finally:
            recorder = _recorder_of(run)
            if recorder and run.owner is run:
                del run.resource[_key(run)]
                await recorder.close()
            elif recorder:
                recorder.background.discard(run.id)
                await recorder.update()

    @hookimpl(inherit=True)
    async def wrap_tool_call(self, run: Run, call: ToolCall, call_next: CallNext) -> Any:
        if run.replaying or not _may_change_files(run, call):
            return await call_next()
        recorder = _recorder_of(run) or await self._start_recording(run.owner)
        if recorder is None:
            return await call_next()
        recorder.include_files_named_by(call)
        recorder.calls[run.id, call.id] = "agent"
        try:
            await recorder.update(always=True)
            if call.arguments.get("background") is True:
                recorder.background.add(run.id)
            return await call_next()
        finally:
            recorder.calls.pop((run.id, call.id), None)
            await recorder.update()

    @hookimpl(inherit=True)
    async def on_commit(self, run: Run, entries: Sequence[e.Entry]) -> None:
        """While a call waits for a person or a child, the user has time to edit."""
        if not any(isinstance(entry, e.Asked | e.Answered | e.Spawned) for entry in entries):
            return
        recorder = _recorder_of(run)
        if recorder is None:
            return
        for entry in entries:
            match entry:
                case e.Asked():
                    recorder.questions.add(entry.question.id)
                case e.Answered():
                    recorder.questions.discard(entry.question_id)
                case e.Spawned(call_id=str(call_id)) if (run.id, call_id) in recorder.calls:
                    recorder.calls[run.id, call_id] = "either"
        await recorder.update()

    @hookimpl
    async def on_session(self, agent: Agent[Any], change: SessionChange) -> None:
        if change.kind != "created":
            await anyio.to_thread.run_sync(_follow, self._store(agent), change)

    @hookimpl(optional=True)
    async def erase_sessions(self, agent: Agent[Any], changes: Sequence[SessionChange]) -> None:
        sessions = [Session(change.tenant, change.session_id) for change in changes]
        await anyio.to_thread.run_sync(_erase, self._store(agent), sessions)

    @hookimpl(optional=True)
    async def export_user(self, agent: Agent[Any], tenant: str, user: str) -> dict[str, str]:
        """By session, its changes as a diff."""
        diffs = {}
        for info in await (await agent.journal()).user_sessions(tenant, user):
            diff = await self.history(agent, info.session_id, tenant=tenant).diff(whole_session=True)
            if diff:
                diffs[info.session_id] = diff
        return diffs

    @hookimpl(optional=True)
    def chat_commands(self) -> Mapping[str, Callable[[Handle, str], Any]]:
        from seamline_checkpoints._chat import Commands

        return Commands(self.history).by_usage()

    @hookimpl(optional=True)
    async def chat_entered(self, chat: Handle, move: Move) -> None:
        from seamline_checkpoints._chat import Commands

        if move.kind == "rewind":
            await Commands(self.history).offer_after_rewind(chat, move)

    async def _start_recording(self, run: Run) -> Recorder | None:
        """None if an ancestor's checkpoints cover these files already."""
        root, files = await self._workspace(run)
        ancestor = run.parent
        while ancestor:
            for plugin in ancestor.agent.wiring.enabled.values():
                if isinstance(plugin, Checkpoints) and root.is_relative_to((await plugin._workspace(ancestor))[0]):
                    return None
            ancestor = ancestor.parent
        store = self._store(run.agent)
        scope = replace(self._scope(store), unreadable=files.unreadable if files else None)
        recorder: Recorder = run.resource.setdefault(_key(run), Recorder(run, store, str(root), scope, self.keep_days))
        return recorder

    async def _workspace(self, run: Run) -> tuple[Path, Any]:
        """The folder, and the workspace's `Files` if there is one."""
        files = None
        if "workspace_files" in run.agent.wiring.seams:
            files = await run.seams.workspace_files()
        root = self.root or (files.root if files else Path())
        return _resolved(run.agent, root), files

    def _store(self, agent: Agent[Any]) -> Store:
        return Store(_resolved(agent, self.path or home().absolute() / "checkpoints.db"))

    def _scope(self, store: Store) -> Scope:
        return Scope(
            exclude=(*_ALWAYS_EXCLUDED, *self.exclude),
            max_file_bytes=self.max_file_bytes,
            max_files=self.max_files,
            max_bytes=self.max_bytes,
            skipped=frozenset({os.path.realpath(home()), str(store.path), f"{store.path}-journal"}),
        )


def _resolved(agent: Agent[Any], path: Path) -> Path:
    return Path(os.path.realpath(agent.folder / os.path.expanduser(path)))


def _key(run: Run) -> tuple[str, str, str]:
    return run.tenant, run.owner.session_id, run.owner.id


def _recorder_of(run: Run) -> Recorder | None:
    recorders: dict[tuple[str, str, str], Recorder] = run.resource or {}
    return recorders.get(_key(run))


def _may_change_files(run: Run, call: ToolCall) -> bool:
    effects = call.tool.effects
    if effects is None or "write" in effects or "execute" in effects:
        return True
    # A read that cannot be repeated, in a run that has a background command, is a wait for that command.
    recorder = _recorder_of(run)
    return recorder is not None and run.id in recorder.background and "read" in effects and call.tool.replay == "never"


def _follow(store: Store, change: SessionChange) -> None:
    session = Session(change.tenant, change.session_id)
    if change.kind == "deleted":
        _erase(store, [session])
    elif change.source and store.path.exists():
        with store.transaction() as tables:
            tables.share(Session(change.tenant, change.source), session)


def _erase(store: Store, sessions: Sequence[Session]) -> None:
    if store.path.exists():
        with store.transaction() as tables:
            erase(tables, sessions)
