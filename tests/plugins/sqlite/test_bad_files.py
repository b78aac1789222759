import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from seamline import Agent, JournalError, RunFailed
from seamline.testing import ScriptedModel, call
from seamline_sqlite import Sqlite, SqliteJournal


def chat(**options):
    return Agent(ScriptedModel(["Refund 20 dollars."]), plugins=[Sqlite(**options)]).run_sync("Hi.", session_id="s")


def sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def replace(path, change):
    path.write_bytes(change(path.read_bytes()))


def foreign(path, script="CREATE TABLE sessions (x)"):
    path.unlink()
    sql(path, script)


def crashed_foreign(path):
    """Its only table is still in its log."""
    source = path.parent.parent / "other.db"
    with closing(sqlite3.connect(source)) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE orders (x)")
        for suffix in ("", "-wal"):
            shutil.copy(f"{source}{suffix}", f"{path}{suffix}")


def blank_entries(path):
    with closing(sqlite3.connect(path)) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'entries'").fetchone()
    replace(path, lambda data: data[: (page - 1) * 1024] + bytes(1024) + data[page * 1024 :])


def contents(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mode) for file in folder.iterdir() if "-shm" not in file.name}


REFUSED = {
    "text": (lambda path: path.write_text("Dear diary,\n" * 100), "damaged, or is no journal"),
    "one byte": (lambda path: path.write_text("x"), "damaged"),
    "cut short": (lambda path: replace(path, lambda data: data[: len(data) // 2]), "damaged"),
    "bad schema": (lambda path: replace(path, lambda data: data[:100] + b"\xff" * 924 + data[1024:]), "damaged"),
    "foreign": (foreign, "another program's database"),
    "foreign, empty": (lambda path: foreign(path, "PRAGMA application_id = 7"), "another program's"),
    "foreign, WAL": (lambda path: foreign(path, "PRAGMA journal_mode = WAL; CREATE TABLE t (x)"), "another program's"),
    "foreign, crashed": (crashed_foreign, "another program's"),
    "newer": (lambda path: sql(path, "PRAGMA user_version = 3"), "has format 3.* Upgrade"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_file_that_is_not_ours_to_write_is_left_untouched(path, kind):
    spoil, message = REFUSED[kind]
    chat()
    spoil(path)
    path.chmod(0o644)
    before = contents(path.parent)
    with pytest.raises(JournalError, match=message) as raised:
        chat()
    assert str(path) in str(raised.value)
    assert contents(path.parent) == before


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: replace(path, lambda data: data.replace(b"20 dollars", b"90 dollars")),
        lambda path: replace(path, lambda data: data.replace(b"20 dollars", b"\xff0 dollars")),
        blank_entries,
        lambda path: sql(path, "DELETE FROM entries WHERE id = (SELECT max(id) FROM entries)"),
    ],
    ids=["changed digit", "not UTF-8", "blank page", "lost entry"],
)
def test_damage_deep_in_the_file_is_noticed_and_not_written_over(path, spoil):
    chat()
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(JournalError, match=r"damaged.*backup"):
        chat()
    assert path.read_bytes() == before


def test_a_path_that_is_no_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(JournalError, match="is not a file"):
        chat(path=tmp_path)
    with pytest.raises(JournalError, match="Not a directory"):
        chat(path=tmp_path / "file" / "journal.db")
    with pytest.raises(JournalError, match="too long"):
        chat(path=tmp_path / ("x" * 300) / "journal.db")


def test_a_read_only_folder_or_file_is_refused(python):
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        top = Path(name)
        top.chmod(0o755)
        modes = {"empty": (0o555, None), "folder": (0o555, 0o666), "file": (0o777, 0o444)}
        for case, (folder_mode, file_mode) in modes.items():
            (top / case).mkdir()
            if file_mode:
                chat(path=top / case / "journal.db")
                (top / case / "journal.db").chmod(file_mode)
            (top / case).chmod(folder_mode)
        before = [contents(top / case) for case in modes]
        code = """
            import os, sys
            from seamline import Agent, JournalError
            from seamline.testing import ScriptedModel
            from seamline_sqlite import Sqlite

            Agent(ScriptedModel(["All is imported."]), plugins=[Sqlite()]).run_sync("Hi.")
            agents = [Agent(ScriptedModel([]), plugins=[Sqlite(path=path)]) for path in sys.argv[1:]]
            if os.getuid() == 0:  # root may write anywhere
                os.setuid(65534)
            for agent in agents:
                try:
                    agent.run_sync("Hi.")
                except JournalError as error:
                    print(error)
        """
        errors = python(code, *(top / case / "journal.db" for case in [*modes, "empty/new"])).stdout.readlines()
        assert ["cannot be written" in error and "writable" in error for error in errors] == [True] * 4
        assert [contents(top / case) for case in modes] == before


def test_on_a_full_disk_the_tool_does_not_run_and_the_run_resumes_later(monkeypatch):
    """SQLite reports its page limit just as it reports a full disk."""
    connect, refunds = sqlite3.connect, []

    def cramped(*arguments, **options):
        db = connect(*arguments, **options)
        if "journal.db?mode=rw" in arguments[0]:
            db.execute("PRAGMA max_page_count = 120")
        return db

    def refund(note: str) -> None:
        """Refund."""
        refunds.append(note)

    def agent(*script):
        return Agent(ScriptedModel(script), tools=[refund], plugins=["sqlite"])

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", cramped)
        with pytest.raises(RunFailed, match=r"disk is full.*Free some space"):
            agent(call("refund", note="x" * 100_000), "Done.").run_sync("Go.", run_id="r")
    assert not refunds
    assert agent(call("refund", note="short"), "Done.").resume_sync("r").output == "Done."
    assert refunds == ["short"]


def test_a_write_that_the_system_cuts_off_loses_nothing_committed(python, path):
    code = """
        import anyio, itertools, resource
        from seamline import JournalError
        from seamline.entries import Recorded
        from seamline_sqlite import SqliteJournal

        async def main():
            async with SqliteJournal() as journal:
                lease = await journal.acquire("", "s")
                resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
                try:
                    for position in itertools.count():
                        await lease.append("s", position, [Recorded("test", "note", "x" * 5000)])
                except JournalError as error:
                    print(position, error)
                await lease.release()

        anyio.run(main)
    """
    committed, error = python(code).stdout.read().split(" ", 1)
    assert "not full" in error
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    assert sorted(os.listdir(path.parent)) == ["journal.db", "journal.db-reserve"]
    assert len(SqliteJournal().read_blocking("", "s")) == int(committed) > 0
