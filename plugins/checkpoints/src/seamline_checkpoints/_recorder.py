"""Following a run and its descendants, to take a snapshot whenever the agent starts or stops changing files."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Literal

import anyio

from seamline import Run, ToolCall
from seamline_checkpoints._pruning import prune, size
from seamline_checkpoints._scan import Scope
from seamline_checkpoints._snapshots import Snapshot, take_snapshot, watch
from seamline_checkpoints._states import CheckpointError
from seamline_checkpoints._store import Session, Store

_MAX_PATH = 1024
_logger = logging.getLogger("seamline.checkpoints")

Author = Literal["user", "agent", "either"]


def _top_of(run: Run) -> Run:
    while run.parent:
        run = run.parent
    return run


class Recorder:
    """One attempt at one run. If a snapshot fails, the user is told, and the run goes on without."""

    def __init__(self, run: Run, store: Store, root: str, scope: Scope, keep_days: float) -> None:
        self.root = root
        self.calls: dict[tuple[str, str], Author] = {}
        """The running calls that may change files, by run and call."""
        self.background: set[str] = set()
        """The runs that have started a command in the background."""
        self.questions: set[str] = set()
        self._run, self._top = run, _top_of(run)
        self._session = Session(run.tenant, self._top.session_id)
        self._store, self._scope, self._keep_days = store, scope, keep_days
        self._lock = anyio.Lock()
        self._author: Author = "user"
        self._snapshot: Snapshot | None = None
        self._watched: int | None = None
        self._checkpoint_of_turn: dict[int, int] = {}
        self._has_failed = False

    def include_files_named_by(self, call: ToolCall) -> None:
        """So an edit of an ignored file can be undone too."""
        named: set[str] = set()
        for value in call.arguments.values():
            if isinstance(value, str) and len(value) < _MAX_PATH and value.isprintable():
                path = Path(os.path.realpath(os.path.join(self.root, value)))
                named.update(map(str, [path, *path.parents]))
        self._scope = replace(self._scope, named=self._scope.named | named)

    async def update(self, *, always: bool = False) -> None:
        """Take a snapshot if the changes from now on are somebody else's."""
        with anyio.CancelScope(shield=True):
            async with self._lock:
                author = self._present_author()
                if self._has_failed or (author == self._author and not always):
                    return
                try:
                    await anyio.to_thread.run_sync(self._hand_over, author, self._top.turns)
                except (CheckpointError, OSError) as error:
                    self._has_failed = True
                    self._run.emit("failed", {"text": f"This run's changes cannot be undone. {error}"})
                    await anyio.to_thread.run_sync(self._note_loss, str(error))
                self._author = author

    async def close(self) -> None:
        self.calls.clear()
        self.background.clear()
        await self.update()
        if self._checkpoint_of_turn and not self._has_failed:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._prune)

    def _present_author(self) -> Author:
        if "agent" in self.calls.values() and not self.questions:
            return "agent"
        if self.calls or self.background:
            return "either"
        return "user"

    def _hand_over(self, author: Author, turn: int) -> None:
        with self._store.transaction() as tables:
            self._snapshot = take_snapshot(tables, self.root, self._scope, closing=self._watched, last=self._snapshot)
            checkpoint = None
            if author != "user":
                checkpoint = self._checkpoint_of_turn.get(turn)
                is_whole = tables.db.execute("SELECT 1 FROM checkpoints WHERE id = ? AND lost = ''", [checkpoint])
                if checkpoint is None or not is_whole.fetchone():
                    checkpoint = tables.add_checkpoint(self._session, self.root, "agent", self._top.id, turn)
                self._checkpoint_of_turn[turn] = checkpoint
                watch(tables, self._session, self.root, checkpoint, sure=author == "agent")
            if size(tables) > self._scope.max_bytes:
                prune(tables, self._keep_days, self._scope.max_bytes)
        self._watched = checkpoint

    def _note_loss(self, reason: str) -> None:
        try:
            with self._store.transaction() as tables:
                lost = f"No snapshot could be taken. {reason}"
                tables.add_checkpoint(self._session, self.root, "agent", self._top.id, self._top.turns, lost)
        except CheckpointError as error:
            _logger.warning("%s", error)

    def _prune(self) -> None:
        try:
            with self._store.transaction() as tables:
                prune(tables, self._keep_days, self._scope.max_bytes)
        except CheckpointError as error:
            _logger.warning("%s", error)
