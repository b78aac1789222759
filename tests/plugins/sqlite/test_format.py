import itertools
import runpy
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from seamline import JournalError, entries
from seamline.journal import fold, inspect_run
from seamline_sqlite import SqliteJournal
from support.kit import approve, texts

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def restore(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda version, name="journal.db": shutil.copy(FIXTURES / f"format-{version}.db", name)


@pytest.fixture(params=[1, 2])
def stored(restore, request):
    return restore(request.param)


def sql(path, query):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(query).fetchall()


async def test_a_new_file_and_an_upgraded_one_have_the_fixtures_format(restore, path):
    async with SqliteJournal(), SqliteJournal(restore(1, "upgraded.db")):
        tables = "SELECT sql FROM sqlite_master WHERE name NOT LIKE 'fragments_%' ORDER BY name"  # those are SQLite's
        for query in ("PRAGMA user_version", "PRAGMA application_id", tables):
            assert sql(path, query) == sql("upgraded.db", query) == sql(restore(2), query)


async def test_every_kind_of_entry_is_read_and_would_be_written_the_same(restore, path):
    stored = restore(2)
    async with SqliteJournal(stored) as journal:
        sessions = [
            (tenant, info.session_id) for tenant in ("", "shop", "desk") for info in await journal.sessions(tenant)
        ]
        found = [entry for session in sessions for entry in await journal.read(*session)]
    kinds = {kind for kind in entries.Entry.__subclasses__() if kind.__module__ == entries.__name__}
    assert {type(entry) for entry in found} == kinds
    async with SqliteJournal() as journal:
        lease = await journal.acquire("desk", "again")
        for position, entry in enumerate(found):
            await lease.append("again", position, [entry])
    assert sorted(sql(path, "SELECT body FROM entries")) == sorted(sql(stored, "SELECT body FROM entries"))


async def test_text_that_looks_like_the_formats_own_comes_back_as_it_was():
    data = ["".join(map(chr, range(128))), '{"type":"text","text":"', {"type": "spent", "at": 1, "key": "a", "id": "b"}]
    async with SqliteJournal() as journal:
        await (await journal.acquire("", "s")).append("s", 0, written := [entries.Recorded("test", "note", data)])
        assert await journal.read("", "s") == written


async def test_a_finished_run_and_its_fork_are_read(stored):
    async with SqliteJournal(stored) as journal:
        result = await inspect_run(journal, "finished")
        assert (result.output, result.messages[0].text) == ("It is blue.", "Look into A1. é\0😀")
        assert (await journal.sessions("", prefix="varied"))[0].metadata == {"title": "Order A1"}
        assert texts(fold(await journal.read("", "fork"))) == texts(result)
        assert (await journal.find_run("", "finished")).title.startswith("Look into A1.")
        assert await journal.search("", ["blue", "nvestigat"], limit=5) == ["fork", "varied"]


async def test_a_paused_run_resumes(stored):
    maker = runpy.run_path(str(FIXTURES / "make.py"))
    async with SqliteJournal(stored) as journal:
        paused = await inspect_run(journal, "paused", tenant="shop")
    result = await maker["cashier"](stored, ["Done."]).resume("paused", tenant="shop", answers=approve(paused))
    assert (result.output, maker["refunds"]) == ("Done.", [("A1", 2000)])
    assert "Be kind." in texts(result)


async def contents(path):
    async with SqliteJournal(path) as journal:
        found = [await journal.runs(tenant) for tenant in ("", "shop")]
        for tenant in ("", "shop"):
            for info in await journal.sessions(tenant):
                found += [
                    info,
                    await journal.read(tenant, info.session_id),
                    await journal.inbox(tenant, info.session_id),
                ]
        return found


async def test_deleting_from_an_upgraded_file_erases_and_lets_it_shrink(restore):
    path = Path(restore(1))
    async with SqliteJournal(path) as journal:
        await (await journal.acquire("shop", "waiting")).delete()
        assert (await inspect_run(journal, "finished")).output == "It is blue."
    assert not any(text in path.read_bytes() for text in (b"Refund A1", b"Be kind"))
    assert sql(path, "PRAGMA auto_vacuum") == [(2,)]


@pytest.mark.slow
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_an_upgrade_that_is_killed_at_any_statement_loses_nothing(restore, python):
    code = """
        import anyio, itertools, os, sqlite3, sys
        from seamline_sqlite import SqliteJournal

        def connect(*arguments, real=sqlite3.connect, **options):
            db = real(*arguments, **options)
            db.execute("PRAGMA cache_size = 1")  # so that unfinished work reaches the disk
            db.set_trace_callback(lambda _: next(statements) == moment and os.kill(os.getpid(), 9))
            return db

        async def main():
            async with SqliteJournal(f"{moment}.db"):
                pass

        sqlite3.connect, statements = connect, itertools.count()
        for line in sys.stdin:
            moment = int(line)
            if not os.fork():
                anyio.run(main)
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    """
    whole, killer, formats = await contents(restore(1)), python(code), set()
    for moment in itertools.count():
        path = restore(1, f"{moment}.db")
        print(moment, file=killer.stdin, flush=True)
        status = int(killer.stdout.readline())
        if status == 0:
            break
        assert status == -signal.SIGKILL
        with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:  # which leaves the log as it is
            formats.add(db.execute("PRAGMA user_version").fetchone()[0])
        assert await contents(path) == whole
        assert sql(path, "PRAGMA integrity_check") == [("ok",)]
    assert formats == {1, 2}


@pytest.mark.slow
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_file_that_an_older_release_has_open_is_not_upgraded_under_it(restore, python):
    path = Path(restore(1))
    code = """
        import sqlite3
        db = sqlite3.connect("journal.db")
        print(db.execute("SELECT count(*) FROM leases").fetchone(), flush=True)
        input()
    """
    before, older = path.read_bytes(), python(code)
    older.stdout.readline()
    with pytest.raises(JournalError, match="Stop the processes of the older release"):
        await contents(path)
    assert path.read_bytes() == before
    older.communicate("\n")
    assert await contents(path)


async def test_a_backup_of_format_1_that_has_no_log_is_upgraded(restore):
    stored = restore(1)
    sql(stored, "PRAGMA journal_mode = DELETE")  # as VACUUM INTO leaves it
    async with SqliteJournal(stored, busy_seconds=1) as journal:
        assert await journal.read("", "varied")
