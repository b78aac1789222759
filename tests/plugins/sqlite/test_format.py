import runpy
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from seamline import entries
from seamline.journal import fold, inspect_run
from seamline_sqlite import SqliteJournal
from support.kit import approve, texts

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copy(FIXTURES / "format-1.db", "journal.db")


def sql(path, query):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(query).fetchall()


async def test_a_new_file_has_the_fixtures_format(stored, path):
    async with SqliteJournal():
        for query in ("PRAGMA user_version", "PRAGMA application_id", "SELECT sql FROM sqlite_master"):
            assert sql(path, query) == sql(stored, query)


async def test_every_kind_of_entry_is_read_and_would_be_written_the_same(stored, path):
    async with SqliteJournal(stored) as journal:
        sessions = [(tenant, info.session_id) for tenant in ("", "shop") for info in await journal.sessions(tenant)]
        found = [entry for session in sessions for entry in await journal.read(*session)]
    kinds = {kind for kind in entries.Entry.__subclasses__() if kind.__module__ == entries.__name__}
    assert {type(entry) for entry in found} == kinds
    async with SqliteJournal() as journal:
        await (await journal.acquire("", "again")).append("again", 0, found)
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


async def test_a_paused_run_resumes(stored):
    maker = runpy.run_path(str(FIXTURES / "make.py"))
    async with SqliteJournal(stored) as journal:
        paused = await inspect_run(journal, "paused", tenant="shop")
    result = await maker["cashier"](stored, ["Done."]).resume("paused", tenant="shop", answers=approve(paused))
    assert (result.output, maker["refunds"]) == ("Done.", [("A1", 2000)])
    assert "Be kind." in texts(result)
