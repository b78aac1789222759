import os
import sqlite3
from contextlib import closing
from functools import partial

import anyio
import pytest

from seamline import JournalError, SessionBusy, gather
from seamline.entries import Recorded
from seamline.journal import Letter
from seamline_sqlite import SqliteJournal

NOTE = [Recorded("test", "note", at=1)]
HOLDER = """
    import anyio, os, sys
    from seamline.entries import Recorded
    from seamline_sqlite import SqliteJournal

    async def main():
        async with SqliteJournal(lease_seconds=3600) as journal:
            await (await journal.acquire("", "s")).append("s", 0, [Recorded("test", "note", at=1)])
            if not os.fork():  # a child that outlives the holder, until the test closes its input
                os.read(0, 1)
                os._exit(0)
            print("holding", flush=True)
            await anyio.sleep_forever()

    anyio.run(main)
"""


def sql(path, statement, *values):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement, values).fetchall()


async def test_a_dead_holder_is_replaced_at_once_whatever_its_pid_now_means(python, path):
    holder = python(HOLDER)
    assert holder.stdout.readline() == "holding\n"
    async with SqliteJournal() as journal:
        with pytest.raises(SessionBusy, match=f"busy .* process {holder.pid}"):
            await journal.acquire("", "s")
        sql(path, "UPDATE leases SET pid = ?", 2**30)  # alive, with a pid that means nothing here
        with pytest.raises(SessionBusy):
            await journal.acquire("", "s")
        assert await journal.is_leased("", "s")

        holder.kill()
        holder.wait()
        assert not await journal.is_leased("", "s")
        sql(path, "UPDATE leases SET pid = ?", os.getpid())  # dead, and its pid is in use again
        await (await journal.acquire("", "s")).append("s", 1, NOTE)
        assert await journal.read("", "s") == NOTE * 2
    assert sorted(os.listdir(path.parent)) == ["journal.db", "journal.db-reserve"]


async def test_looking_at_a_holder_in_this_process_does_not_free_its_lease(python):
    async with SqliteJournal() as journal:
        await journal.acquire("", "s")
        async with SqliteJournal() as peer:
            await peer.acquire("", "other")
            with pytest.raises(SessionBusy):
                await peer.acquire("", "s")
        rival = python("""
            import anyio, seamline, seamline_sqlite
            async def main():
                async with seamline_sqlite.SqliteJournal() as journal:
                    try:
                        await journal.acquire("", "s")
                    except seamline.SessionBusy:
                        print("busy")
            anyio.run(main)
        """)
        assert rival.stdout.read() == "busy\n"


async def test_closing_a_journal_frees_its_leases():
    async with SqliteJournal() as peer:
        async with SqliteJournal() as journal:
            old = await journal.acquire("", "s")
        await (await peer.acquire("", "s")).append("s", 0, NOTE)
        with pytest.raises(JournalError, match="closed"):
            await old.append("s", 1, NOTE)
        await old.release()


async def test_a_stalled_holder_is_fenced_out_even_after_its_successor_has_left():
    async with SqliteJournal(lease_seconds=0.05) as stalled, SqliteJournal() as peer:
        old = await stalled.acquire("", "s")
        await anyio.sleep(0.1)
        await old.append("s", 0, NOTE)  # late, but nobody has taken over
        await anyio.sleep(0.1)
        new = await peer.acquire("", "s")
        for _ in range(2):
            for act in (partial(old.append, "s", 1, NOTE), partial(old.wait, 0), old.delete):
                with pytest.raises(SessionBusy, match="no longer holds"):
                    await act()
            await new.release()
        newest = await peer.acquire("", "s")
        await old.release()
        await newest.append("s", 1, NOTE)
        assert await peer.read("", "s") == NOTE * 2


async def test_waiting_renews_every_lease_also_after_the_first_waiter_has_left():
    async with SqliteJournal(lease_seconds=1.5) as journal, SqliteJournal() as peer:
        first, *others = [await journal.acquire("", name) for name in "abc"]
        await first.append("a", 0, NOTE)
        async with anyio.create_task_group() as tasks:
            for lease in (first, *others):
                tasks.start_soon(lease.wait, 0)
                await anyio.sleep(0.01)
            await peer.post("", "a", Letter("cancel", "r"))
            await anyio.sleep(2.2)
            for name in "bc":
                with pytest.raises(SessionBusy):
                    await peer.acquire("", name)
            await peer.acquire("", "a")
            tasks.cancel_scope.cancel()


async def test_a_waiter_learns_that_its_lease_was_taken(path):
    async def take():
        await anyio.sleep(0.02)
        sql(path, "UPDATE leases SET expires = 0")
        await peer.acquire("", "s")

    async with SqliteJournal() as journal, SqliteJournal() as peer:
        lease = await journal.acquire("", "s")
        with anyio.fail_after(20), pytest.raises(SessionBusy, match="no longer holds"):
            await gather([partial(lease.wait, 0), take])


async def test_an_unused_lease_leaves_no_row(path):
    async with SqliteJournal() as journal:
        lease = await journal.acquire("", "s")
        await lease.append("s", 0, [], sync=True)
        await lease.release()
    assert sql(path, "SELECT name FROM leases UNION SELECT name FROM sessions") == []


def test_a_forked_child_neither_drops_nor_keeps_its_parents_leases(python):
    code = """
        import anyio, os, sys
        from concurrent.futures import ThreadPoolExecutor
        from seamline import JournalError
        from seamline.entries import Recorded
        from seamline_sqlite import SqliteJournal

        async def child(inherited, lease):
            try:
                await lease.append("s", 1, [Recorded("test", "child")])
            except JournalError as error:
                print("forked" in str(error))
            await lease.release()
            await inherited.__aexit__()
            async with SqliteJournal() as own:
                print(await own.is_leased("", "s"), flush=True)
                sys.stdin.readline()  # meanwhile the parent dies, and another process opens and closes the journal
                await (await own.acquire("", "s")).append("s", 1, [Recorded("test", "note", at=1)])
                print("written", flush=True)
                os._exit(0)

        async def main():
            async with SqliteJournal(lease_seconds=3600) as journal:
                lease = await journal.acquire("", "s")
                await lease.append("s", 0, [Recorded("test", "note", at=1)], sync=True)
                if not os.fork():
                    ThreadPoolExecutor().submit(anyio.run, child, journal, lease).result()
                await anyio.sleep_forever()

        anyio.run(main)
    """
    parent = python(code)
    assert [parent.stdout.readline() for _ in range(2)] == ["True\n"] * 2
    parent.kill()
    parent.wait()
    assert SqliteJournal().read_blocking("", "s") == NOTE
    print(file=parent.stdin, flush=True)
    assert parent.stdout.readline() == "written\n"
    assert SqliteJournal().read_blocking("", "s") == NOTE * 2
