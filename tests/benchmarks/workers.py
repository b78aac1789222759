"""Worker processes on real PostgreSQL and Temporal: takeover time, scaling, and what one run costs.

.venv/bin/python tests/benchmarks/workers.py [takeover] [scaling] [cost]
"""

import os
import signal
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from temporalio.client import Client as TemporalClient

sys.path.insert(0, str(Path(__file__).parents[1]))

from seamline import Agent
from seamline import entries as e
from seamline_postgres import PostgresJournal
from seamline_temporal import Client
from support import postgres, temporal
from support.temporal_shop import agent_file, effects

LEASE = 5
SLOTS, RUNS, MODEL_SECONDS = 4, 36, 3


@asynccontextmanager
async def deployment(database, server, **options):
    with tempfile.TemporaryDirectory() as folder:
        file = agent_file(Path(folder), url := database.database(), server.address, **options)
        with temporal.workers(file) as start:
            async with Client(Agent.from_file(file)) as client, PostgresJournal(url) as journal:
                yield client, journal, start, Path(folder), url


async def until(condition):
    while not condition():
        await anyio.sleep(0.02)


async def takeover(database, server):
    """From the signal to the entry in which another worker resumes the run."""
    async with deployment(database, server, lease=LEASE) as (client, journal, start, folder, _):
        fleet = {worker.pid: worker for worker in [worker.ready() for worker in [start() for _ in range(4)]]}
        for turn, number in enumerate((signal.SIGKILL, signal.SIGKILL, signal.SIGSTOP)):
            run = await client.submit(f"hold A{turn}")
            await until(lambda turn=turn: len(effects(folder)) > turn)
            fleet[effects(folder)[-1][2]].send(number)
            lost = time.time()
            await run.wait()
            resumed = [entry.at for entry in await journal.read("", run.session_id) if isinstance(entry, e.RunResumed)]
            print(f"takeover after {number.name}: {resumed[1] - lost:.1f} s (lease {LEASE} s; goal {LEASE + 5} s)")


async def scaling(database, server):
    """From the first submission to the last end, for runs of two model calls."""
    options = {"lease": 30, "shop": f"model_seconds = {MODEL_SECONDS}", "temporal": f"max_runs = {SLOTS}"}
    rates = []
    async with deployment(database, server, **options) as (client, journal, start, _, _):
        for size, more in ((1, 1), (3, 2)):
            for worker in [start() for _ in range(more)]:
                worker.ready()
            began = time.time()
            runs = [await client.submit(f"pay A{number}") for number in range(RUNS)]
            assert {(await run.wait()).status for run in runs} == {"completed"}
            ended = max([(await journal.read("", run.session_id))[-1].at for run in runs])
            rates.append(RUNS / (ended - began))
            print(f"{size} x {SLOTS} slots: {RUNS} runs in {ended - began:.1f} s")
    print(f"three workers finish {rates[1] / rates[0]:.2f} times as many as one (goal 2.5)")


def usage(pid):
    """CPU seconds and resident bytes, on Linux."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(fields[21]) * os.sysconf("SC_PAGESIZE")


async def cost(database, server):
    """A step is a model call and a tool call. Runs of 1 and 11 steps tell a step's cost from a run's."""
    count = 40
    size = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
    async with deployment(database, server, lease=30, temporal="max_runs = 200") as (client, journal, start, home, url):
        worker, totals = start().ready(), []
        await (await client.submit("pay A0")).wait()
        for steps in (1, 11):
            cpu, stored = usage(worker.pid)[0], database.execute(size, url=url)[0][0]
            runs = [await client.submit(", ".join(["pay A1"] * steps)) for _ in range(count)]
            for run in runs:
                await run.wait()
            entries = await journal.read("", run.session_id)
            cpu, stored = usage(worker.pid)[0] - cpu, float(database.execute(size, url=url)[0][0] - stored)
            totals.append((cpu / count * 1000, len(entries), sum(len(x.to_json()) for x in entries), stored / count))
            sdk = await TemporalClient.connect(server.address)
            histories = []
            for run in runs:
                await (workflow := sdk.get_workflow_handle(f"seamline/{run.task_queue}//{run.run_id}")).result()
                histories.append([event.ByteSize() async for event in workflow.fetch_history_events()])
            median = sorted(histories, key=len)[count // 2]
            print(f"Temporal's history of a run of {steps} steps: {len(median)} events, {sum(median)} bytes")
        for name, one, eleven in zip(("worker CPU ms", "entries", "JSON bytes", "disk bytes"), *totals, strict=True):
            print(f"{name}: {(eleven - one) / 10:.1f} a step, and {one - (eleven - one) / 10:.1f} more a run")
        idle, before = usage(worker.pid)[1], len(effects(home))
        for _ in range(150):
            await client.submit("hold A2")
        await until(lambda: len(effects(home)) == before + 150)
        print(f"worker memory: {idle / 1e6:.0f} MB, and {(usage(worker.pid)[1] - idle) / 150e3:.0f} kB a waiting run")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, postgres.server() as database, temporal.server(Path(home)) as server:
        for part in (takeover, scaling, cost):
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                anyio.run(part, database, server)
        print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
