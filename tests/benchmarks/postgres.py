"""The PostgreSQL journal: a commit against a bare transaction, a takeover, and what a step stores.

PYTHONPATH=tests python tests/benchmarks/postgres.py
"""

import os
import signal
import statistics
import time
from functools import partial

import anyio
import psycopg

from seamline import Agent, SessionBusy, gather
from seamline.entries import Recorded
from seamline.testing import ScriptedModel, call
from seamline_postgres import Postgres, PostgresJournal
from support import postgres
from support.forked import processes

LEASE = 2


def text(size):
    return os.urandom(size // 2).hex()  # which does not compress


async def commits(url, rounds=500):
    """In turns, so that the machine's load falls on all alike. The bare statement is prepared."""
    async with PostgresJournal(url) as journal, await psycopg.AsyncConnection.connect(url, autocommit=True) as db:
        await db.execute("CREATE TABLE bare (id integer PRIMARY KEY, body text)")
        lease, entry = await journal.acquire("", "s"), Recorded("benchmark", "note", text(300))
        body = entry.to_json()

        async def begin_and_commit(n):
            async with db.transaction():
                await db.execute("INSERT INTO bare VALUES (%s, %s)", [-1 - n, body])

        kinds = {
            "bare INSERT, autocommit": lambda n: db.execute("INSERT INTO bare VALUES (%s, %s)", [n, body]),
            "bare BEGIN, INSERT, COMMIT": begin_and_commit,
            "journal commit": lambda n: lease.append("s", n, [entry], sync=True),
        }
        times = {name: [] for name in kinds}
        for n in range(rounds):
            for name, commit in kinds.items():
                began = time.perf_counter()
                await commit(n)
                times[name].append(time.perf_counter() - began)
    ours = statistics.quantiles(times["journal commit"], n=10)
    for name, taken in times.items():  # on a busy machine the median is mostly the wait for a core
        deciles = statistics.quantiles(taken, n=10)
        shown = [f"{deciles[n] * 1000:.3f} ms (journal: {ours[n] / deciles[n]:.2f}x)" for n in (4, 0)]
        print(f"  {name:28} median {shown[0]}, first decile {shown[1]}")


def hold(url, number, held):
    async def main():
        async with PostgresJournal(url, lease_seconds=LEASE) as journal:
            await journal.acquire("", "taken")
            held.set()
            os.kill(os.getpid(), number)

    anyio.run(main)


async def takeover(url, number):
    """The worst case: the holder stops just after its lease began."""
    async with PostgresJournal(url, lease_seconds=LEASE) as journal:
        (holder := processes.Process(target=hold, args=(url, number, held := processes.Event()))).start()
        held.wait()
        began = time.perf_counter()
        while True:
            try:
                await journal.acquire("", "taken")
                break
            except SessionBusy:
                await anyio.sleep(0.05)
        print(f"Takeover after {number.name}, with a lease of {LEASE} s: {time.perf_counter() - began:.2f} s")
        holder.kill()


async def stored(server, steps, runs=100):
    """A step is a model call, and a tool call with 100 characters of arguments and 500 of result."""

    async def look(query: str) -> str:
        return text(500)

    def reply(request):
        return call("look", query=text(100)) if len(request.messages) < 2 * steps else text(200)

    url = server.database()
    async with Agent(ScriptedModel(reply), tools=[look], plugins=[Postgres(url=url)]) as agent:
        lease = await (await agent.journal()).acquire("", "any")
        append, count = type(lease).append, []
        type(lease).append = lambda *arguments, **options: count.append(1) or append(*arguments, **options)
        before = measures(server, url)
        await gather([partial(agent.run, text(200)) for _ in range(runs)])
        type(lease).append = append
        after = measures(server, url)
        grown = after[0] - before[0], after[1] - before[1], after[2] - before[3]
    return [float(value) / runs for value in (len(count), *grown)]


def measures(server, url):
    """Sizes are those of compacted tables. The log's position is taken so as to leave the compacting out."""
    position = "SELECT pg_current_wal_insert_lsn() - '0/0'"
    ((first,),) = server.execute(position)
    server.execute("VACUUM FULL seamline.entries, seamline.sessions, seamline.runs, seamline.leases", url=url)
    ((rows, size),) = server.execute(
        """SELECT (SELECT count(*) FROM seamline.entries) + (SELECT count(*) FROM seamline.sessions)
            + (SELECT count(*) FROM seamline.runs),
        (SELECT sum(pg_total_relation_size(oid)) FROM pg_class
            WHERE relnamespace = 'seamline'::regnamespace AND relkind = 'r')""",
        url=url,
    )
    return rows, size, first, server.execute(position)[0][0]


def main():
    with postgres.server(fsync="on") as server:
        print("With fsync:")
        anyio.run(commits, server.database())
    with postgres.server(fsync="off") as server:
        print("Without fsync, which leaves only the overhead:")
        anyio.run(commits, server.database())
        for number in (signal.SIGKILL, signal.SIGSTOP):
            anyio.run(takeover, server.database(), number)
        none, ten = (anyio.run(stored, server, steps) for steps in (0, 10))
        form = "{}: {:.1f} commits, {:.1f} rows, {:,.0f} bytes of tables and indexes, {:,.0f} bytes of WAL"
        print(form.format("A run with no step", *none))
        print(form.format("Each step", *((more - base) / 10 for base, more in zip(none, ten, strict=True))))


if __name__ == "__main__":
    main()
