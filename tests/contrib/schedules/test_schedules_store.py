import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from seamline_schedules import Schedule, ScheduleStoreError, SqliteScheduleStore
from seamline_schedules.testing import ScheduleStoreContract

pytestmark = pytest.mark.anyio
NEW = Schedule(id="new", agent="a", prompt="Go.", every=60, created_at=datetime(2040, 1, 1, tzinfo=UTC))


@pytest.fixture
def store(tmp_path):
    return SqliteScheduleStore(tmp_path / "new" / "schedules.db")


class TestSqliteStore(ScheduleStoreContract):
    @pytest.fixture
    def peer(self, store):
        return SqliteScheduleStore(store.path)


def restore(store, more="", version=1):
    store.path.parent.mkdir()
    with closing(sqlite3.connect(store.path)) as db:
        db.executescript(Path(__file__).with_name(f"schedules-format-{version}.sql").read_text() + more)


async def test_format_1_is_read_and_written(store):
    restore(store)
    [report] = await store.due("desk", datetime(2041, 1, 1, tzinfo=UTC))
    assert (report.tenant, report.cron, report.timezone) == ("acme", "0 9 * * *", "Europe/Paris")
    assert (report.last.status, report.skipped_because) == ("completed", "missed")
    assert report.next_at == datetime(2040, 1, 4, 8, tzinfo=UTC)
    assert await store.add(NEW, 1)


async def test_format_2_is_read(store):
    restore(store, version=2)
    [report] = await store.list("acme")
    assert (report.user, [each.status for each in report.history]) == ("ann", ["completed", "skipped"])
    assert (report.model, report.settings) == ("house:large", {"seed": 2})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("PRAGMA user_version = 3;", "Upgrade seamline-schedules"),
        ("PRAGMA application_id = 7;", "another program's database"),
    ],
)
async def test_a_newer_or_foreign_file_is_refused_untouched(store, change, message):
    restore(store, change)
    before = store.path.read_bytes()
    with pytest.raises(ScheduleStoreError, match=message):
        await store.add(NEW, 1)
    assert store.path.read_bytes() == before


async def test_the_file_is_private_and_damage_is_named(store):
    await store.add(NEW, 1)
    assert store.path.stat().st_mode & 0o077 == 0
    store.path.write_text("not a database")
    with pytest.raises(ScheduleStoreError, match=r"schedules\.db"):
        await store.list("")
