"""Opening a SQLite file that has a versioned format. All of it blocks."""

from __future__ import annotations

import errno
import os
import sqlite3
import stat
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from seamline_sqlite._disk import beside, connect, flush_folder, size_of
from seamline_sqlite._failures import FAILURES, Damaged, InUse, explain, is_busy, may_lack_room
from seamline_sqlite._handles import Handle

Step = Sequence[str] | Callable[[sqlite3.Connection], None]

# Closing any descriptor of a file drops all this process's locks on it. So only SQLite opens the database, but for
# its creation, which no thread may overtake.
_creating = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """A kind of SQLite file: how to recognise it, how to build it, and what to say when it cannot be used."""

    noun: str
    """What messages call the file, such as "ledger"."""
    package: str
    """The distribution to upgrade when the file is newer."""
    elsewhere: str
    """How to use another file, as a clause: "set the option budget.path"."""
    error: Callable[[str], Exception]
    """Makes the exception from its message."""
    application_id: int
    """The number in the file's header that tells it from other databases."""
    steps: Sequence[Step]
    """The first builds format 1 in an empty file, and each later one raises the format by one. A step is a list of
    statements, or a function of the connection."""
    wal: bool = False
    """Whether to keep a write-ahead log. Commits are faster with one, but deleted text stays in it for a while."""
    new_file_settings: Sequence[str] = ()
    """Pragmas that only an empty file takes, such as "page_size = 1024"."""

    @property
    def version(self) -> int:
        return len(self.steps)


class SqliteFile:
    """A SQLite file of a `FileFormat`, which threads, processes and forked children may share.

    The first transaction creates the file for its owner alone, or brings it up to the newest format. Another
    program's database, or a newer format, is refused and left untouched. Deleted rows are overwritten.
    """

    def __init__(self, path: Path, format: FileFormat, *, busy_seconds: float = 30, keep_open: bool = False) -> None:
        self.path, self.format = path.absolute(), format
        self._busy_seconds, self._keep_open = busy_seconds, keep_open
        self._handle = Handle()

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[sqlite3.Connection]:
        """A connection for one transaction, which commits unless the block raises. Threads take turns."""
        handle = self._handle
        with handle.in_use:
            try:
                if handle.db is None:
                    handle.db = open_file(self.path, self.format, self._busy_seconds)
                with handle.db as db:
                    db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                    stored_version(db, self.path, self.format)  # a newer release may have upgraded it meanwhile
                    yield db
            except FAILURES as error:
                raise failure(self.path, self.format, error) from error
            finally:
                if not self._keep_open:
                    handle.close()

    def rewrite(self) -> None:
        """Leave no copy of a deleted row. SQLite moves rows between pages, and a move may leave one behind.

        It takes time in proportion to the file, and room for a copy. Without that room, the file stays as it is.
        """
        with self.transaction(write=False) as db:
            db.commit()
            try:
                db.execute("VACUUM")
            except sqlite3.Error as error:
                if not may_lack_room(error):
                    raise

    def close(self) -> None:
        """Close the connection that `keep_open` kept. A later transaction opens another."""
        self._handle.close()


def failure(path: Path, format: FileFormat, error: BaseException) -> Exception:
    return format.error(f"The {format.noun} {path} {explain(error, format.noun, format.elsewhere)}.")


def open_file(path: Path, format: FileFormat, busy_seconds: float) -> sqlite3.Connection:
    """A writable connection to the file, in its newest format. Hold a `Handle` meanwhile."""
    _create(path, format)
    _examine_leftovers(path, format, busy_seconds)
    db = connect(path, "rw", busy_seconds)
    try:
        version = stored_version(db, path, format)
        _make_private(path)
        if not version:
            for setting in format.new_file_settings:
                db.execute(f"PRAGMA {setting}")
        if format.wal and db.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
            raise format.error(f"The {format.noun} {path} needs a local disk, for WAL mode: {format.elsewhere}.")
        db.execute("PRAGMA secure_delete = ON")
        if version < format.version:
            _migrate(db, path, format, alone=format.wal and version > 0)
    except BaseException:
        db.close()
        raise
    return db


def stored_version(db: sqlite3.Connection, path: Path, format: FileFormat) -> int:
    """The file's format, or 0 while it is empty. Refuses a file that this release must not write."""
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return 0
    if application != format.application_id or version < 1:
        raise format.error(
            f"{path} is another program's database, not a Seamline {format.noun}. Leave it, and {format.elsewhere}."
        )
    if version > format.version:
        raise format.error(
            f"The {format.noun} {path} has format {version}, and this version reads up to {format.version}. "
            f"Upgrade {format.package}, or {format.elsewhere}."
        )
    return int(version)


def _migrate(db: sqlite3.Connection, path: Path, format: FileFormat, *, alone: bool) -> None:
    """One transaction, so a kill leaves the old format or the new one.

    With `alone`, nobody else may have the file open, since an older release would go on writing its own format.
    """
    if alone:
        stored_version(db, path, format)  # a lock that is taken before a new log's first use can never be given up
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
    with db:
        try:
            db.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            if alone and is_busy(error):
                raise InUse from error
            raise
        version = stored_version(db, path, format)  # another process may have come first
        for step in format.steps[version:]:
            if callable(step):
                step(db)
            else:
                for statement in step:
                    db.execute(statement)
        db.execute(f"PRAGMA application_id = {format.application_id}")
        db.execute(f"PRAGMA user_version = {format.version}")
    if alone:
        db.execute("PRAGMA locking_mode = NORMAL")
        stored_version(db, path, format)  # the lock goes with the next use of the file


def _create(path: Path, format: FileFormat) -> None:
    for folder in reversed([folder for folder in path.parents if not folder.exists()]):
        folder.mkdir(0o700, exist_ok=True)
        flush_folder(folder.parent)
    with _creating, suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    if not path.is_file():
        raise format.error(f"The {format.noun} {path} is not a file. Move it away, or {format.elsewhere}.")
    # With a log, even reading makes files.
    if format.wal and not (os.access(path, os.R_OK | os.W_OK) and os.access(path.parent, os.W_OK)):
        raise PermissionError(errno.EACCES, "it or its folder is read-only")


def _examine_leftovers(path: Path, format: FileFormat, busy_seconds: float) -> None:
    """Refuse a stranger's file that a writable connection would change just by looking at it."""
    logged, size = size_of(beside(path, "wal")), size_of(path)
    if 0 < size < 512 or (logged and not size):  # SQLite would take some of these for new, and overwrite them
        raise Damaged("it is too short")
    # Our own killed writers leave a rollback journal, which only a writable connection can apply. With a log, they
    # can do so only while the file has one page.
    foreign_rollback = format.wal and size > 4096 and size_of(beside(path, "journal"))
    if logged or foreign_rollback:
        with closing(connect(path, "ro", busy_seconds)) as db:
            stored_version(db, path, format)


def _make_private(path: Path) -> None:
    for file in (path, beside(path, "wal"), beside(path, "shm")):
        with suppress(OSError):  # it may be missing, and only its owner can change a file's mode
            mode = stat.S_IMODE(file.stat().st_mode)
            if mode & 0o077:
                file.chmod(mode & 0o700)
