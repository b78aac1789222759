import multiprocessing
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from seamline_sqlite import FileFormat, SqliteFile


class NotesError(Exception):
    pass


FIRST = FileFormat(
    noun="notebook",
    package="notes",
    elsewhere="set the option notes.path",
    error=NotesError,
    application_id=7,
    steps=[["CREATE TABLE notes (text)"]],
)
SECOND = replace(FIRST, steps=[*FIRST.steps, ["ALTER TABLE notes ADD COLUMN author DEFAULT 'nobody'"]])


def add(file, text="a"):
    with file.transaction() as db:
        db.execute("INSERT INTO notes (text) VALUES (?)", [text])


def notes(file):
    with file.transaction(write=False) as db:
        return db.execute("SELECT * FROM notes").fetchall()


def test_many_may_create_the_file_at_once_and_only_its_owner_can_read_it(tmp_path):
    path = tmp_path / "new" / "notes.db"
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add, [SqliteFile(path, SECOND) for _ in range(8)]))
    assert notes(SqliteFile(path, SECOND)) == [("a", "nobody")] * 8
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_an_older_file_is_migrated_and_then_refused_even_by_an_open_connection(path):
    old = SqliteFile(path, FIRST, keep_open=True)
    add(old)
    assert notes(SqliteFile(path, SECOND)) == [("a", "nobody")]
    before = path.read_bytes()
    for file in (old, SqliteFile(path, FIRST)):
        with pytest.raises(NotesError, match=r"notebook .* has format 2.* Upgrade notes, or set the option"):
            add(file)
    old.close()
    assert path.read_bytes() == before


def test_a_migration_or_a_block_that_fails_changes_nothing(path):
    file = SqliteFile(path, FIRST)
    add(file)
    with pytest.raises(NotesError, match="syntax error"):
        add(SqliteFile(path, replace(SECOND, steps=[*SECOND.steps, lambda db: db.execute("nonsense")])))
    with pytest.raises(KeyError), file.transaction() as db:
        db.execute("DELETE FROM notes")
        raise KeyError
    assert notes(file) == [("a",)]


def test_the_work_of_a_killed_writer_is_rolled_back(path, python):
    add(SqliteFile(path, FIRST))
    code = """
        import os, sqlite3, sys
        db = sqlite3.connect(sys.argv[1])
        db.execute("INSERT INTO notes VALUES (zeroblob(5000000))")
        os.kill(os.getpid(), 9)
    """
    python(code, path).wait()
    assert notes(SqliteFile(path, FIRST)) == [("a",)]


@pytest.mark.parametrize("application_id", [0, 7])
def test_another_programs_database_is_refused(tmp_path, application_id):
    db = sqlite3.connect(tmp_path / "other.db")
    db.execute("CREATE TABLE notes (text)")
    db.close()
    with pytest.raises(NotesError, match="another program's database"):
        add(SqliteFile(tmp_path / "other.db", replace(FIRST, application_id=application_id)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_transaction_can_write(path):
    file, writing = SqliteFile(path, FIRST, busy_seconds=2, keep_open=True), threading.Event()

    def write_slowly():
        with file.transaction() as db:
            db.execute("INSERT INTO notes VALUES ('parent')")
            writing.set()
            threading.Event().wait(0.1)

    thread = threading.Thread(target=write_slowly)
    thread.start()
    writing.wait()
    child = multiprocessing.get_context("fork").Process(target=add, args=(file, "child"), daemon=True)
    child.start()
    child.join(10)
    thread.join()
    assert notes(file) == [("parent",), ("child",)]
    file.close()
