"""`History`: one session's checkpoints."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

import anyio

from seamline import Agent, ConfigError, SessionBusy
from seamline_checkpoints._diffs import unified_diff
from seamline_checkpoints._disk import Disk
from seamline_checkpoints._plans import Outcome, Plan, make_plan
from seamline_checkpoints._restoring import Restoration
from seamline_checkpoints._scan import Scope
from seamline_checkpoints._snapshots import abandon, take_snapshot
from seamline_checkpoints._store import Checkpoint, Session, Store, Tables

T = TypeVar("T")
Choice = Callable[[Tables, list[Checkpoint]], list[Checkpoint]]


class History:
    """What a session has changed. `Checkpoints.history` gives one.

    Making a plan changes no file, and gives None if there is nothing to undo. While the session is running, all but
    `diff` raise SessionBusy.
    """

    def __init__(
        self, agent: Agent[Any], session: Session, store: Store, scope: Scope, user: str | None = None
    ) -> None:
        self._user = user
        self._agent, self._session, self._store, self._scope = agent, session, store, scope

    async def plan_undo(self, *, turn: bool = False) -> Plan | None:
        """For the last run that changed files and is not undone yet, or only for its last `turn` that did."""
        return await self._plan("undo", partial(_last_step, kinds=("agent", "redo"), turn=turn))

    async def plan_redo(self) -> Plan | None:
        """For taking back the last undo."""
        return await self._plan("redo", partial(_last_step, kinds=("undo",), turn=False))

    async def plan_rewind(self, run_ids: Sequence[str]) -> Plan | None:
        """For all that the session has changed since the first of these runs began."""

        def since(tables: Tables, held: list[Checkpoint]) -> list[Checkpoint]:
            for position, checkpoint in enumerate(held):
                if checkpoint.run_id in run_ids:
                    return held[position:]
            return []

        return await self._plan("undo", since)

    async def apply(self, plan: Plan, *, overwrite: bool = False) -> Outcome:
        """Put the files back. The plan's `conflicts` are left as they are, unless you say `overwrite`."""
        if not await self._is_reachable():
            raise ConfigError(f"User '{self._user}' has no session '{self._session.session_id}'. Check the id.")
        restoration = Restoration(self._store, self._session, plan, self._scope.max_file_bytes)
        return await self._while_idle(partial(restoration.run, overwrite))

    async def diff(self, *, turn: bool = False, whole_session: bool = False) -> str:
        """The changes that `plan_undo` is about, or all that are not undone, as a unified diff."""

        def read() -> str:
            if not self._store.path.exists():
                return ""
            with self._store.transaction(write=False) as tables:
                held = tables.checkpoints(self._session)
                if whole_session:
                    chosen = [each for each in held if each.kind != "undo" and not each.undone]
                else:
                    chosen = _last_step(tables, held, ("agent", "redo"), turn)
                if not chosen:
                    return ""
                losses = dict.fromkeys(f"Some changes are not shown. {each.lost}\n" for each in chosen if each.lost)
                return "".join(losses) + unified_diff(tables, tables.changes(chosen), chosen[-1].root)

        return await anyio.to_thread.run_sync(read) if await self._is_reachable() else ""

    async def _is_reachable(self) -> bool:
        if self._user is None:
            return True
        async with self._agent.clone() as holder:
            session = await (await holder.journal()).find_session(*self._session)
        return session is not None and session.user == self._user

    async def _plan(self, kind: Literal["undo", "redo"], choose: Choice) -> Plan | None:
        def work_out() -> Plan | None:
            with self._store.transaction() as tables:
                for root in abandon(tables, self._session):  # a crash has left the last snapshot untaken
                    take_snapshot(tables, root, self._scope)
                chosen = choose(tables, tables.checkpoints(self._session))
                changes = tables.changes(chosen)
            if not chosen:
                return None
            return make_plan(kind, chosen, changes, Disk(self._scope.max_file_bytes))

        if not (self._store.path.exists() and await self._is_reachable()):
            return None
        return await self._while_idle(work_out)

    async def _while_idle(self, work: Callable[[], T]) -> T:
        """The session's lease keeps its runs out, and unlike a run of our own it leaves a paused one as it is."""
        async with self._agent.clone() as holder:  # leaving the agent itself would shut its runs down
            journal = await holder.journal()
            try:
                lease = await journal.acquire(*self._session)
            except SessionBusy as error:
                raise SessionBusy("Files cannot be put back during a run. Wait for its end, or cancel it.") from error
            try:
                return await anyio.to_thread.run_sync(work)
            finally:
                with anyio.CancelScope(shield=True):
                    await lease.release()


def _last_step(tables: Tables, held: list[Checkpoint], kinds: tuple[str, ...], turn: bool) -> list[Checkpoint]:
    standing = [each for each in held if each.kind in kinds and not each.undone]
    for last in reversed(standing):
        if last.lost or _matters(tables, last):
            return [each for each in standing if each.run_id == last.run_id and (each.turn == last.turn or not turn)]
    return []


def _matters(tables: Tables, checkpoint: Checkpoint) -> bool:
    """Running the tests changes ignored files, and that is nothing to undo."""
    return any({each.before.kind, each.after.kind} - {"ignored", "absent"} for each in tables.changes([checkpoint]))
