"""What each operation of a journal costs as the store grows tenfold, as ratios within one run.

PYTHONPATH=tests python tests/benchmarks/journal_growth.py [sqlite] [postgres]

Figures are medians of wall-clock time, and the two sizes take turns. A session has 150 words, drawn by Zipf's law from
20,000 made-up ones. A search is for the first 20 sessions.
"""

import itertools
import random
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import anyio

from seamline import Message
from seamline.entries import MessageAdded
from seamline.journal import Letter, RunInfo
from seamline_sqlite import SqliteJournal

SESSIONS = (500, 5000)
RUNS = (200, 2000)  # in one session, with ten entries and a letter each
chance = random.Random(1)
WORDS = ["".join(chance.choices("eeettaaooiinnsshrdlcumwfgypb", k=chance.randint(3, 9))) for _ in range(20_000)]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def said(count, more=""):
    return MessageAdded(Message.user(" ".join(chance.choices(WORDS, cum_weights=WEIGHTS, k=count)) + more))


async def seconds(work):
    began = time.perf_counter()
    await work()
    return time.perf_counter() - began


async def compare(title, works, rounds=31, timed=seconds):
    taken = [[await timed(work) for work in works] for _ in range(rounds)]
    small, large = (median(column) * 1e3 for column in zip(*taken, strict=True))
    print(f"  {title:<28} {small:8.3f} ms {large:8.3f} ms  x{large / small:.2f}", flush=True)


async def add_session(journal, name, entries):
    lease = await journal.acquire("", name)
    await lease.append(name, 0, entries, run=RunInfo(name, name, "completed", title="A title"))
    return lease


async def many_sessions(journals):
    print(f" {SESSIONS[0]:,} and {SESSIONS[1]:,} sessions")
    for journal, count in zip(journals, SESSIONS, strict=True):
        for number in range(count):
            rare = " zyzzyva 発送済み" * (number in (3, 70, 400))
            await (await add_session(journal, str(number), [said(50), said(100, rare)])).release()

    def searches(words):
        return [partial(journal.search, "", words, limit=20) for journal in journals]

    await compare("the first search, indexing", searches(["zyzzyva"]), rounds=1)
    for title, words, hits in [
        ("a rare word", ["zyzzyva"], 3),
        ("two rare characters", ["発送"], 3),
        ("an absent word", ["quokka"], 0),
        ("a common word", WORDS[:1], 20),
        ("one letter", ["e"], 20),
        ("a common and a rare word", [WORDS[0], "zyzzyva"], 3),
    ]:
        assert [len(await search()) for search in searches(words)] == [hits, hits]
        await compare(title, searches(words))
    await compare("the running runs", [partial(journal.runs, "", status="running") for journal in journals])

    async def deletion(journal):
        lease = await add_session(journal, "gone", [said(100) for _ in range(20)])
        await journal.search("", ["zyzzyva"], limit=1)
        taken = await seconds(lease.delete)
        await lease.release()
        return taken

    await compare("deleting a session", journals, rounds=9, timed=deletion)


async def long_session(journal):
    print(f" {RUNS[0]:,} and {RUNS[1]:,} runs in a session")
    for count in RUNS:
        name = f"long-{count}"
        lease = await journal.acquire("", name)
        for number in range(count):
            await lease.append(name, 10 * number, [said(10)] * 10, run=RunInfo(f"{name}-{number}", name, "completed"))
            await journal.post("", name, Letter("cancel", "r"))
        await lease.release()
    entry = said(10)

    async def acquire(name, _):
        await (await journal.acquire("", name)).release()

    async def append(name, count):
        lease = await journal.acquire("", name)
        await lease.append(name, next(lengths[count]), [entry], run=RunInfo(f"{name}-0", name, "completed"))
        await lease.wait(0)
        await lease.release()

    lengths = {count: itertools.count(10 * count) for count in RUNS}
    for title, work in {
        "read the last entries": lambda name, count: journal.read("", name, 10 * count - 5),
        "read the last letter": lambda name, count: journal.inbox("", name, count - 1),
        "find a run": lambda name, _: journal.find_run("", f"{name}-7"),
        "find the last run": lambda name, _: journal.runs("", session_id=name, limit=1),
        "acquire and release": acquire,
        "the same, append and wait": append,
    }.items():
        await compare(title, [partial(work, f"long-{count}", count) for count in RUNS], rounds=101)


async def measure(make):
    async with make("small") as small, make("large") as large:
        await many_sessions([small, large])
        await long_session(small)


@contextmanager
def sqlite():
    with tempfile.TemporaryDirectory() as folder:
        yield lambda name: SqliteJournal(Path(folder, f"{name}.db"))


@contextmanager
def postgres():
    from seamline_postgres import PostgresJournal
    from support.postgres import server

    with server() as running:
        yield lambda name: PostgresJournal(running.url(), namespace=name)


if __name__ == "__main__":
    for store in sys.argv[1:] or ["sqlite", "postgres"]:
        print(store)
        with {"sqlite": sqlite, "postgres": postgres}[store]() as make:
            anyio.run(measure, make)
