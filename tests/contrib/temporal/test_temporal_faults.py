"""Three worker processes and 200 runs, while workers are killed and frozen and both servers are restarted."""

import random
import signal
from collections import Counter

import anyio
import pytest

from seamline import Agent
from seamline import entries as e
from seamline.journal import fold
from seamline_postgres import PostgresJournal
from seamline_temporal import Client
from support import temporal
from support.temporal_shop import agent_file, effects

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
RUNS, LEASE, SEED = 200, 2, 11


async def until(condition, pause=0.2):
    with anyio.fail_after(240):
        while not (await value if hasattr(value := condition(), "__await__") else value):
            await anyio.sleep(pause)


async def test_every_run_ends_no_effect_happens_twice_and_nothing_committed_is_lost(
    database_server, temporal_server, tmp_path
):
    url, chance = database_server.database(), random.Random(SEED)
    shop = "model_seconds = 0.1\ntool_seconds = 0.2"
    options = "max_runs = 6\nheartbeat_seconds = 2\ntimeout_seconds = 60"
    file = agent_file(tmp_path, url, temporal_server.address, lease=LEASE, shop=shop, temporal=options)
    runs, committed = [], []

    async def submit(count):
        """Each fault gets runs of its own, so that it meets some in progress on a machine of any speed."""
        for number in range(len(runs), len(runs) + count):
            runs.append(await client.submit(f"pay a{number}, pay b{number}", run_id=f"r{number}"))

    async def stop_amid_runs(worker):
        """Freeze a worker while it holds runs, and return those."""
        while True:
            before = len(effects(tmp_path))
            await submit(min(12, RUNS - len(runs)))
            with anyio.move_on_after(10):
                await until(lambda at=before: any(pid == worker.pid for *_, pid in effects(tmp_path)[at:]), 0.02)
            await anyio.sleep(chance.uniform(0, 0.2))
            worker.send(signal.SIGSTOP)
            if held := [run for run in await journal.runs("", status="running") if await holder(run) == worker.pid]:
                return held
            assert len(runs) < RUNS, "the worker was never caught with a run"
            worker.send(signal.SIGCONT)

    async def holder(run):
        entries = await journal.read("", run.session_id)
        if sum(message.role == "tool" for message in fold(entries).messages) == 2:
            return None  # its last commit may be on its way, and would end it with no takeover
        names = [entry.by for entry in entries if isinstance(entry, e.RunResumed)]
        return names and int(names[-1].removeprefix("worker ").partition("@")[0])

    async def remember():
        for run in await journal.runs("", limit=40):
            committed.append((run.session_id, list(await journal.read("", run.session_id))))

    async def have_ended(some):
        return not {run.run_id for run in some} - {run.run_id for run in await journal.runs("", status="completed")}

    async def amid_runs():
        before = len(effects(tmp_path))
        await submit(min(25, RUNS - len(runs)))
        await until(lambda: len(effects(tmp_path)) > before, 0.02)
        await remember()

    with temporal.workers(file) as start:
        fleet = [start() for _ in range(3)]
        async with Client(Agent.from_file(file)) as client, PostgresJournal(url) as journal:
            for worker in fleet:
                await anyio.to_thread.run_sync(worker.ready)
            interrupted = []

            frozen = chance.choice(fleet)
            interrupted += await stop_amid_runs(frozen)
            await remember()
            await until(lambda: have_ended(interrupted))  # at other workers, so its leases have run out
            frozen.send(signal.SIGCONT)

            for _ in range(2):
                interrupted += await stop_amid_runs(fleet[victim := chance.randrange(3)])
                await remember()
                fleet[victim].kill()
                fleet[victim] = await anyio.to_thread.run_sync(start().ready)

            await amid_runs()
            await anyio.to_thread.run_sync(lambda: database_server.restart(crash=True))
            await amid_runs()
            await anyio.to_thread.run_sync(temporal_server.restart)
            await submit(RUNS - len(runs))

            await until(lambda: have_ended(runs))
            assert all(worker.process.poll() is None for worker in fleet)
            results = [await run.inspect() for run in runs]
            final = {run.session_id: list(await journal.read("", run.session_id)) for run in runs}

    times = Counter(order for _, order, _ in effects(tmp_path))
    assert len(results) == RUNS and set(times.values()) == {1}
    for number, result in enumerate(results):
        for order, told in zip((f"a{number}", f"b{number}"), result.output.split("; "), strict=True):
            assert (told == f"paid {order}" and order in times) or "outcome is unknown" in told
    for session_id, entries in committed:
        assert final[session_id][: len(entries)] == entries
    attempts = [sum(isinstance(entry, e.RunResumed) for entry in final[run.session_id]) for run in interrupted]
    assert len(attempts) >= 3 and min(attempts) >= 2
