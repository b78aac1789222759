import os
import shutil
import sqlite3
import stat
import threading
from contextlib import closing
from functools import partial
from pathlib import Path

import anyio
import pytest

from seamline import Agent, ConfigError, JournalError, RunFailed, SessionBusy, gather, tool
from seamline.entries import Recorded
from seamline.testing import ScriptedModel, call
from seamline_sqlite import Sqlite, SqliteJournal
from support.kit import approve

NOTE = [Recorded("test", "note", at=1)]


@pytest.fixture
def flushes(monkeypatch):
    """Calls the list's functions in place of each flush of the log."""
    watchers = []

    def fdatasync(descriptor):
        for watcher in watchers:
            watcher(descriptor)

    monkeypatch.setattr(os, "fdatasync", fdatasync, raising=False)
    return watchers


def test_the_entry_point_keeps_runs_in_the_home_folder(path):
    first = Agent(ScriptedModel(["Hello."]), plugins=["sqlite"]).run_sync("Hi.", run_id="r")
    assert sorted(os.listdir(path.parent)) == ["journal.db", "journal.db-reserve"]
    assert Agent(ScriptedModel([]), plugins=["sqlite"]).run_sync("Hi.", run_id="r").output == first.output


def test_a_relative_path_starts_at_the_agent_file(tmp_path):
    (tmp_path / "agent.toml").write_text('[plugins.sqlite]\npath = "state/a b?#%41.db"')
    Agent.from_file(tmp_path / "agent.toml", model=ScriptedModel(["Hello."])).run_sync("Hi.")
    assert sorted(os.listdir(tmp_path / "state")) == ["a b?#%41.db", "a b?#%41.db-reserve"]


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf")])
def test_a_lease_must_last_some_time(seconds):
    for make in (Sqlite, SqliteJournal):
        with pytest.raises(ConfigError, match="lease_seconds"):
            make(lease_seconds=seconds)


async def test_a_journal_must_be_open():
    with pytest.raises(JournalError, match="async with"):
        await SqliteJournal().read("", "s")
    with pytest.raises(ConfigError, match="async with"):
        await Agent(plugins=["sqlite"]).journal()


@pytest.mark.parametrize("exists", [False, True])
async def test_only_the_owner_can_read_any_file(path, exists):
    mask = os.umask(0)
    try:
        if exists:
            path.parent.mkdir(0o700)
            path.touch(0o666)
        async with SqliteJournal() as journal:
            await (await journal.acquire("", "s")).append("s", 0, NOTE)
            assert [stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()] == [0o600] * 5
            assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    finally:
        os.umask(mask)


async def test_nul_and_lone_surrogates_survive_a_pause():
    odd = "a\0b\udc9fc"

    @tool(needs_approval=True)
    def echo(text: str) -> str:
        """Echo."""
        return f"{text} {odd}"

    def agent(*script):
        return Agent(ScriptedModel(script), tools=[echo], plugins=["sqlite"])

    paused = await agent([odd, call("echo", text=odd)]).run(odd, metadata={"title": odd})
    result = await agent(odd).resume(paused.run_id, answers=approve(paused))
    clean = "a\0b\ufffdc"
    assert (result.messages[0].text, result.messages[1].text, result.output) == (clean, clean, clean)
    assert result.messages[2].result.text == f"{clean} {clean}"
    async with SqliteJournal() as journal:
        assert (await journal.sessions(""))[0].metadata["title"].endswith("c")


@pytest.mark.slow
def test_eight_processes_start_together_on_a_fresh_or_an_older_store(python, tmp_path):
    code = """
        import sys
        from seamline import Agent
        from seamline.testing import ScriptedModel
        from seamline_sqlite import Sqlite

        Agent(ScriptedModel(["Warm."])).run_sync("Hi.")
        print("ready", flush=True)
        for line in sys.stdin:
            agent = Agent(ScriptedModel(["Done."]), plugins=[Sqlite(path=line.strip())])
            print(agent.run_sync("Hi.").output, flush=True)
    """
    processes = [python(code) for _ in range(8)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 8
    for attempt in range(6):
        path = tmp_path / str(attempt) / "journal.db"
        if attempt % 2:
            path.parent.mkdir()
            shutil.copy(Path(__file__).with_name("fixtures") / "format-1.db", path)
        for process in processes:
            print(path, file=process.stdin, flush=True)
        assert [process.stdout.readline() for process in processes] == ["Done.\n"] * 8
        with closing(sqlite3.connect(path)) as db:
            assert db.execute("SELECT count(*) FROM runs WHERE status = 'completed'").fetchone() == (
                8 + attempt % 2 * 2,
            )


async def test_the_loop_and_readers_go_on_while_another_process_has_the_lock(path):
    async with SqliteJournal() as journal, SqliteJournal(busy_seconds=0.05) as impatient:
        lease = await journal.acquire("", "s")
        await lease.append("s", 0, NOTE)
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            with anyio.move_on_after(0.02):
                await lease.append("s", 1, [Recorded("test", "cancelled")])
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(lease.append, "s", 1, NOTE)
                with pytest.raises(JournalError, match="stayed locked by another process"):
                    await impatient.acquire("", "t")
                with pytest.raises(SessionBusy):
                    await impatient.acquire("", "s")
                async with SqliteJournal() as newcomer:
                    assert await journal.read("", "s") == await newcomer.read("", "s") == NOTE
                other.execute("ROLLBACK")
        assert await journal.read("", "s") == NOTE * 2


async def test_a_flush_covers_earlier_commits_and_leaves_the_loop_free(path, flushes):
    seen = []
    flushes.append(lambda descriptor: seen.append((os.fstat(descriptor).st_ino, threading.get_ident())))
    async with SqliteJournal() as journal:
        lease = await journal.acquire("", "s")
        await lease.append("s", 0, NOTE)
        assert not seen
        await lease.append("s", 1, [], sync=True)
        ((file, thread),) = seen
        assert file == os.stat(f"{path}-wal").st_ino
        assert thread != threading.get_ident()


async def test_a_commit_during_a_flush_gets_a_flush_of_its_own_which_others_share(flushes):
    begun, go_on, count = threading.Event(), threading.Event(), []
    flushes.append(lambda _: (count.append(1), begun.set(), go_on.wait(20)))
    async with SqliteJournal() as journal, anyio.create_task_group() as tasks:
        leases = {name: await journal.acquire("", name) for name in "abcd"}
        for name, lease in leases.items():
            tasks.start_soon(partial(lease.append, name, 0, NOTE, sync=True))
            await anyio.to_thread.run_sync(begun.wait)
        while len(await journal.sessions("")) < 4:
            await anyio.sleep(0.001)
        go_on.set()
        await leases["a"].append("a", 1, [], sync=True)
    assert len(count) == 2


async def test_a_tool_does_not_run_if_its_start_cannot_be_flushed(flushes):
    def fail(_):
        raise OSError(5, "Input/output error")

    def refund() -> None:
        """Refund."""
        refunds.append(1)

    refunds = []
    flushes.append(fail)
    with pytest.raises(RunFailed, match="Input/output error"):
        await Agent(ScriptedModel([call("refund"), "Done."]), tools=[refund], plugins=["sqlite"]).run("Go.")
    assert not refunds


async def test_the_log_stays_small_while_many_write(path):
    async def write(name):
        lease = await journal.acquire("", name)
        for position in range(400):
            await lease.append(name, position, NOTE)
            await anyio.lowlevel.checkpoint()

    async with SqliteJournal() as journal:
        await gather([partial(write, name) for name in "abcde"])
        assert os.stat(f"{path}-wal").st_size < 8_000_000


async def test_listing_reads_no_transcript(path):
    await Agent(ScriptedModel(["Hello."]), plugins=["sqlite"]).run("Hi.")
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("DROP TABLE entries")
    async with SqliteJournal() as journal:
        assert [run.title for run in await journal.runs("")] == ["Hi."]
        assert len(await journal.sessions("")) == 1
