"""The SQLite file that holds the snapshots. All of it blocks."""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from seamline_checkpoints._states import Change, CheckpointError, State

if TYPE_CHECKING:
    import sqlite3

# `files` is each folder's last snapshot, which sessions share, and the folder's `stamp` changes with it. A checkpoint
# is what changed from one snapshot to a later one, and belongs to its `holders`: a session and its forks. A watch says
# whose the next changes are.
_FORMAT_1 = [
    "CREATE TABLE blobs (name BLOB NOT NULL UNIQUE, data BLOB NOT NULL)",
    "CREATE TABLE folders (id INTEGER PRIMARY KEY, root BLOB NOT NULL UNIQUE, stamp BLOB)",
    """CREATE TABLE files (
        folder INTEGER, path BLOB, signature TEXT, kind TEXT, mode INTEGER, blob BLOB, PRIMARY KEY (folder, path)
    ) WITHOUT ROWID""",
    """CREATE TABLE checkpoints (
        id INTEGER PRIMARY KEY AUTOINCREMENT, folder INTEGER, kind TEXT, run_id TEXT, turn INTEGER, at REAL,
        undone INTEGER DEFAULT 0, lost TEXT DEFAULT ''
    )""",
    """CREATE TABLE holders (
        tenant TEXT, session_id TEXT, checkpoint INTEGER, PRIMARY KEY (tenant, session_id, checkpoint)
    ) WITHOUT ROWID""",
    """CREATE TABLE changes (
        id INTEGER PRIMARY KEY, checkpoint INTEGER, path BLOB, sure INTEGER,
        before_kind TEXT, before_mode INTEGER, before_blob BLOB, after_kind TEXT, after_mode INTEGER, after_blob BLOB
    )""",
    "CREATE INDEX changes_by_checkpoint ON changes (checkpoint)",
    """CREATE TABLE watches (
        checkpoint INTEGER PRIMARY KEY, folder INTEGER, tenant TEXT, session_id TEXT, pid INTEGER, sure INTEGER
    )""",
]


class Session(NamedTuple):
    tenant: str
    session_id: str


class Checkpoint(NamedTuple):
    """Its `kind` is agent, undo or redo. If some of its changes are not stored, `lost` says why."""

    id: int
    root: str
    kind: str
    run_id: str
    turn: int
    at: float
    undone: bool
    lost: str


class Store:
    def __init__(self, path: Path) -> None:
        from seamline_sqlite import FileFormat, SqliteFile

        file_format = FileFormat(
            noun="store of checkpoints",
            package="seamline-checkpoints",
            elsewhere="set the option checkpoints.path",
            error=CheckpointError,
            application_id=0x534D4350,
            steps=[_FORMAT_1],
            new_file_settings=["auto_vacuum = FULL"],  # so that the file shrinks
        )
        self.path = path
        # Another session's first snapshot of a large tree may take a while.
        self._file = SqliteFile(path, file_format, busy_seconds=120)

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[Tables]:
        with self._file.transaction(write=write) as db:
            yield Tables(db)


class Tables:
    """The store within one transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def save(self, name: bytes, data: bytes) -> None:
        if not self.db.execute("SELECT 1 FROM blobs WHERE name = ?", [name]).fetchone():
            self.db.execute("INSERT INTO blobs VALUES (?, ?)", [name, zlib.compress(data, 1)])

    def load(self, name: bytes) -> bytes:
        if not name:
            return b""
        row = self.db.execute("SELECT data FROM blobs WHERE name = ?", [name]).fetchone()
        if row is None:
            raise CheckpointError("The snapshot has just been dropped from the store. Try again to see what is left.")
        try:
            return zlib.decompress(row[0])
        except zlib.error as error:
            raise CheckpointError("The store of checkpoints is damaged. Delete it to start over.") from error

    def folder(self, root: str) -> int:
        self.db.execute("INSERT OR IGNORE INTO folders (root) VALUES (?)", [os.fsencode(root)])
        return int(self.db.execute("SELECT id FROM folders WHERE root = ?", [os.fsencode(root)]).fetchone()[0])

    def add_checkpoint(self, session: Session, root: str, kind: str, run_id: str, turn: int = 0, lost: str = "") -> int:
        values = [self.folder(root), kind, run_id, turn, time.time(), lost]
        sql = "INSERT INTO checkpoints (folder, kind, run_id, turn, at, lost) VALUES (?, ?, ?, ?, ?, ?)"
        checkpoint = self.db.execute(sql, values).lastrowid or 0
        self.db.execute("INSERT INTO holders VALUES (?, ?, ?)", [*session, checkpoint])
        return checkpoint

    def checkpoints(self, session: Session) -> list[Checkpoint]:
        """The oldest first."""
        rows = self.db.execute(
            """SELECT checkpoints.id, root, kind, run_id, turn, at, undone, lost
            FROM holders JOIN checkpoints ON checkpoint = checkpoints.id JOIN folders ON folder = folders.id
            WHERE tenant = ? AND session_id = ? ORDER BY checkpoints.id""",
            session,
        )
        return [Checkpoint(number, os.fsdecode(root), *rest) for number, root, *rest in rows]

    def add_changes(self, checkpoint: int, changes: Iterable[Change]) -> None:
        rows = ((checkpoint, os.fsencode(each.path), each.sure, *each.before, *each.after) for each in changes)
        self.db.executemany("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def changes(self, checkpoints: Iterable[Checkpoint]) -> list[Change]:
        """In the order in which they happened."""
        rows: list[Any] = []
        for checkpoint in checkpoints:
            rows += self.db.execute("SELECT * FROM changes WHERE checkpoint = ?", [checkpoint.id])
        return [
            Change(os.fsdecode(path), State(*states[:3]), State(*states[3:]), bool(sure))
            for _, _, path, sure, *states in sorted(rows)
        ]

    def share(self, source: Session, fork: Session) -> None:
        self.db.execute(
            "INSERT OR IGNORE INTO holders SELECT ?, ?, checkpoint FROM holders WHERE tenant = ? AND session_id = ?",
            [*fork, *source],
        )

    def sessions_in(self, tenant: str, folder: Path) -> list[str]:
        """The sessions that changed files in, above or below a folder, the latest first."""
        rows = self.db.execute(
            """SELECT session_id, root
            FROM holders JOIN checkpoints ON checkpoint = checkpoints.id JOIN folders ON folder = folders.id
            WHERE tenant = ? AND (lost != ''
                OR checkpoints.id IN (SELECT checkpoint FROM watches)
                OR EXISTS (SELECT 1 FROM changes WHERE changes.checkpoint = checkpoints.id))
            ORDER BY checkpoints.id DESC""",
            [tenant],
        )
        return list(dict.fromkeys(session_id for session_id, root in rows if overlap(os.fsdecode(root), folder)))


def overlap(one: str | Path, other: str | Path) -> bool:
    """Whether one of two folders holds the other."""
    return Path(one).is_relative_to(other) or Path(other).is_relative_to(one)
