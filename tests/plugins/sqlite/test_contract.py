import pytest

from seamline.testing.journal import JournalContract
from seamline_sqlite import SqliteJournal


class TestSqliteJournal(JournalContract):
    @pytest.fixture
    async def journal(self):
        async with SqliteJournal() as journal:
            yield journal

    @pytest.fixture
    async def peer(self, journal):
        async with SqliteJournal(journal.path) as peer:
            yield peer
