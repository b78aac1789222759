"""What was deleted or denied is in no file, and deleting works when the disk is full."""

import logging
import random
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing

import pytest

from seamline import Agent, Deny, JournalError, Message, Plugin, hookimpl
from seamline.entries import MessageAdded, Recorded
from seamline.journal import Letter, RunInfo
from seamline.testing import ScriptedModel
from seamline_sqlite import SqliteJournal


@pytest.fixture
def anyio_backend():
    return "asyncio"


def on_disk(path):
    """Read by another process, since closing a file here would drop this one's locks on it."""
    return subprocess.run(["cat", *path.parent.iterdir()], capture_output=True, check=True).stdout


def said(text):
    return MessageAdded(Message.user(text), at=1)


@pytest.fixture
def reader(path):
    """Starts a read that does not end, as a backup does."""
    opened = []

    def start():
        opened.append(db := sqlite3.connect(path, isolation_level=None))
        db.execute("BEGIN")
        db.execute("SELECT * FROM entries").fetchall()
        return db

    yield start
    for db in opened:
        db.close()


@pytest.mark.slow
async def test_deleting_leaves_no_trace_in_any_file(path):
    """Sessions are written side by side, so that rows move between pages and leave copies behind."""
    chance, names = random.Random(1), [f"s{n}" for n in range(40)]
    async with SqliteJournal() as journal, SqliteJournal() as peer:
        leases = {name: await journal.acquire("", name) for name in names}
        written = {name: [] for name in names}
        for number in range(3000):
            name = chance.choice(names)
            text = f"<{name}-said> " * chance.choice([2, 5, 10, 30, 200])
            run = RunInfo(f"r{number}", name, "running", title=text[: chance.randrange(10, 80)])
            await leases[name].append(name, len(written[name]), [said(text)], run=run)
            written[name].append(said(text))
            if number % 20 == 0:
                await peer.annotate("", name, {"title": text})
                await peer.post("", name, Letter("steer", "r", Message.user(text)))
                await leases[name].keep_snapshot(text)
        assert len(await peer.search("", ["said"], limit=99)) == len(names)
        for name in chance.sample(names, len(names)):
            assert await peer.read("", name) == written[name]
            assert f"<{name}-said>".encode() in on_disk(path)
            await leases[name].delete()
            assert f"<{name}-said>".encode() not in on_disk(path)


async def test_entries_are_read_from_any_position_once_they_are_packed():
    async with SqliteJournal() as journal:
        lease, written = await journal.acquire("", "s"), []
        for size in [10, 5000, 20_000, 10, 10] * 6:
            await lease.append("s", len(written), more := [said("x" * size), said(str(len(written)))])
            written += more
            if len(written) % 14 == 0:
                other = await journal.acquire("", str(len(written)))
                await other.append(str(len(written)), 0, more)
                await other.delete()
        for start in range(len(written) + 1):
            assert await journal.read("", "s", start) == written[start:]


async def test_the_file_shrinks_and_does_not_grow_with_deleted_sessions(path):
    sizes = []
    async with SqliteJournal() as journal:
        lease = await journal.acquire("", "s")
        for _ in range(3):
            for number in range(200):
                run = RunInfo(str(number), "s", "completed", title="t" * 80)
                await lease.append("s", number, [said("x" * 5000)], run=run)
            await lease.delete()
            sizes.append(path.stat().st_size)
    assert sizes[0] == sizes[2] < 100_000


async def test_an_erased_letter_is_in_no_file(path):
    chance = random.Random(1)
    async with SqliteJournal() as journal, SqliteJournal() as peer:
        lease = await journal.acquire("", "s")
        await lease.append("s", 0, [said("Hi.")])
        for number in range(60):
            text = f"<card-{number}> " * chance.choice([1, 5, 80, 95, 300])
            await peer.post("", "s", Letter("steer", "r", Message.user(text), key=str(number)))
        for number in chance.sample(range(60), 60):
            assert f"<card-{number}>".encode() in on_disk(path)
            await lease.erase_letters([str(number)])
            assert f"<card-{number}>".encode() not in on_disk(path)


async def test_what_a_guardrail_denies_is_in_no_file(path):
    def verdict(text):
        return Deny("It has a card number.") if "<card>" in text else None

    class Censor(Plugin):
        @hookimpl
        def input_guardrail(self, message):
            return verdict(message.text)

        @hookimpl
        def output_guardrail(self, text):
            return verdict(text)

    async with Agent(ScriptedModel(["Hello.", "Yours is <card>."]), plugins=["sqlite", Censor()]) as agent:
        for prompt, status in [("Hi.", "completed"), ("Mine is <card>.", "stopped"), ("Which?", "stopped")]:
            assert (await agent.run(prompt, session_id="s")).status == status
            await (await agent.journal()).search("", ["card"], limit=1)
            assert b"<card>" not in on_disk(path)
        assert b"Which?" in on_disk(path)


async def test_erasing_a_letter_that_was_admitted_does_not_wait_for_the_disk(path):
    async with SqliteJournal() as journal:
        lease = await journal.acquire("", "s")
        await lease.append("s", 0, [said("Hi.")])
        await journal.post("", "s", Letter("steer", "r", Message.user("Go on."), key="k"))
        await lease.append("s", 1, [said("Go on.")])
        await lease.erase_letters(["k"])
        assert path.with_name("journal.db-wal").stat().st_size > 0  # it was not folded into the file


async def test_a_letter_whose_erasure_a_reader_holds_up_is_gone_at_the_release(path, reader, caplog):
    async with SqliteJournal() as journal:
        lease = await journal.acquire("", "s")
        await lease.append("s", 0, [said("Hi.")])
        await journal.post("", "s", Letter("steer", "r", Message.user("<card>"), key="k"))
        backup = reader()
        with caplog.at_level(logging.WARNING):
            await lease.erase_letters(["k"])
        assert "still in the journal's log" in caplog.text
        backup.execute("ROLLBACK")
        await lease.release()
        assert b"<card>" not in on_disk(path)


async def test_a_delete_that_a_reader_holds_up_says_so(reader):
    async with SqliteJournal(busy_seconds=0.05) as journal:
        lease = await journal.acquire("", "s")
        await lease.append("s", 0, [Recorded("test", "note")])
        reader()
        with pytest.raises(JournalError, match="deleted, but traces may remain"):
            await lease.delete()
        assert not await journal.sessions("")


async def test_a_delete_that_is_killed_is_finished_by_the_next_process(path, python):
    async with SqliteJournal() as journal:
        for name in ("gone", "kept"):
            entries = [said(f"<{name}-said> " * 2000)] * 60
            await (await journal.acquire("", name)).append(name, 0, entries, run=RunInfo(name, name, "paused"))
    code = """
        import anyio, os, sqlite3
        from seamline_sqlite import SqliteJournal

        def connect(*arguments, real=sqlite3.connect, **options):
            db = real(*arguments, **options)
            db.set_trace_callback(lambda sql: "incremental_vacuum" in sql and os.kill(os.getpid(), 9))
            return db

        async def main():
            async with SqliteJournal() as journal:
                await (await journal.acquire("", "gone")).delete()

        sqlite3.connect = connect
        anyio.run(main)
    """
    async with SqliteJournal() as bystander:
        assert python(code).wait() == -9
        assert b"<gone-said>" in on_disk(path)
        assert [run.run_id for run in await bystander.runs("")] == ["kept"]
        async with SqliteJournal() as journal:
            assert b"<gone-said>" not in on_disk(path)
            assert len(await journal.read("", "kept")) == 60
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)


ON_A_SMALL_DISK = """
    import anyio, contextlib, itertools, pathlib, shutil, sys
    from seamline import Agent, Deny, JournalError, Message, Plugin, hookimpl
    from seamline.entries import MessageAdded
    from seamline.journal import RunInfo
    from seamline_sqlite import SqliteJournal

    disk, filler, size = pathlib.Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])

    async def write(journal, name, total):
        lease = await journal.acquire("", name)
        for position in range(max(total // size, 1)):
            entry = MessageAdded(Message.user(f"<{name}-said> " * (size // 12)))
            await lease.append(name, position, [entry], run=RunInfo(f"{name}{position // 5}", name, "completed"))

    async def main():
        async with SqliteJournal(disk / "journal.db") as journal:
            await write(journal, "gone", 3_000_000)
            await write(journal, "kept", 3_000_000)
            await journal.search("", ["said"], limit=1)
            kept = await journal.read("", "kept")
            if filler == "journal":
                try:
                    await write(journal, "more", 99_000_000)
                except JournalError as error:
                    assert "disk is full" in str(error), error
        if filler == "other":
            with contextlib.suppress(OSError):
                (disk / "other").write_bytes(bytes(30_000_000))
            assert shutil.disk_usage(disk).free == 0
        async with SqliteJournal(disk / "journal.db") as journal:  # a look must not use up the reserve
            assert await journal.sessions("")
        before = shutil.disk_usage(disk).free
        async with SqliteJournal(disk / "journal.db") as journal:
            await (await journal.acquire("", "gone")).delete()
            assert await journal.read("", "kept") == kept
        assert not any(b"<gone-said>" in file.read_bytes() for file in disk.iterdir())
        print(shutil.disk_usage(disk).free - before)

    anyio.run(main)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("filler", "size"), [("other", 2000), ("other", 3_000_000), ("journal", 2000), ("journal", 3_000_000)]
)
def test_deleting_frees_space_on_a_full_disk(tmp_path, filler, size):
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o size=16m disk "$0" && exec "$@"']
    if not shutil.which("unshare") or subprocess.run([*mount, tmp_path, "true"], check=False).returncode:
        pytest.skip("This system does not let a test mount a small disk of its own.")
    command = [*mount, tmp_path, sys.executable, "-c", textwrap.dedent(ON_A_SMALL_DISK), tmp_path, filler, str(size)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 2_500_000
