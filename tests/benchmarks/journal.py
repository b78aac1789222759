"""What the SQLite journal costs, as ratios within one run: python tests/benchmarks/journal.py

A step is as in the scenario `steps`: a request to wire.py and a tool call with a 200-byte result. An idempotent tool
needs no flush. Figures are medians, and the systems take turns.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import anyio

from seamline import Agent, gather, tool
from seamline.journal import fold
from seamline_openai import OpenAI
from seamline_sqlite import Sqlite, SqliteJournal

taken = []


async def step(n: int) -> str:
    """Take a step."""
    taken.append(n)
    return f"{n:<200}"


async def cpu(work):
    start = time.process_time()
    await work()
    return (time.process_time() - start) * 1e3


async def compare(title, works, samples=7):
    figures = {name: [] for name in works}
    for name in list(works) * samples:
        figures[name].append(await works[name]())
    baseline = median(next(iter(figures.values())))
    print(title)
    for name, values in figures.items():
        print(f"  {name:<22} {median(values):9.3f}  x{median(values) / baseline:.2f}", flush=True)


async def steps(url, plugins, count, session_id=None, replay="never"):
    tools = [tool(replay=replay)(step)]
    async with Agent("openai:wire", tools=tools, plugins=[OpenAI(base_url=url), *plugins], max_turns=10**6) as agent:
        await agent.run("steps=1")
        taken.clear()
        spent = await cpu(partial(agent.run, f"steps={count}", session_id=session_id))
    assert len(taken) == count
    return spent / count


async def main(url, folder):
    async def durable(replay):
        return await steps(url, [Sqlite(path=Path(tempfile.mkdtemp(dir=folder), "steps.db"))], 200, replay=replay)

    systems = {"sqlite": partial(durable, "never"), "sqlite, idempotent": partial(durable, "idempotent")}
    await compare("CPU ms a step", {"memory": partial(steps, url, [], 200), **systems})

    print("kB stored a step")
    for count in (200, 2000):
        await steps(url, [Sqlite(path=folder / f"{count}.db")], count, "long")
        print(f"  {count:<22} {(folder / f'{count}.db').stat().st_size / count / 1e3:9.3f}")
    async with SqliteJournal(folder / "2000.db") as journal:
        entries = await journal.read("", "long")

    async def fill(journal, name, length):
        lease = await journal.acquire("", name)
        await lease.append(name, 0, entries[:length])
        return lease

    async with SqliteJournal(folder / "short.db") as short, SqliteJournal(folder / "long.db") as long:
        assert len(entries) >= 10_000
        for number in range(20):
            lease = await fill(long, str(number), 10_000)
            await fill(short, str(number), 1000)

        async def load(journal):
            fold(await journal.read("", "0"))

        async def listing(journal):
            await journal.sessions("")

        for title, work in (("open a session", load), ("list 20 sessions", listing)):
            works = {"of 1,000 entries": short, "of 10,000 entries": long}
            await compare(f"CPU ms to {title}", {k: partial(cpu, partial(work, v)) for k, v in works.items()}, 15)
        size, start = long.path.stat().st_size, time.perf_counter()
        await lease.delete()
        print(f"Deleting a session from a file of {size / 1e6:.0f} MB: {time.perf_counter() - start:.2f} s")

    async with SqliteJournal(folder / "idle.db") as journal:
        leases = [await fill(journal, str(number), 1) for number in range(500)]

        async def idle(count):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(gather, [partial(lease.wait, 0) for lease in leases[:count]])
                await anyio.sleep(0.3)
                spent = await cpu(partial(anyio.sleep, 1))
                tasks.cancel_scope.cancel()
            return spent

        await compare("CPU ms a second to watch inboxes", {f"{n} runs": partial(idle, n) for n in (1, 500)}, 1)


if __name__ == "__main__":
    command = [sys.executable, Path(__file__).with_name("wire.py")]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
        tempfile.TemporaryDirectory() as scratch,
    ):
        anyio.run(main, f"http://127.0.0.1:{int(server.stdout.readline())}/v1", Path(scratch))
