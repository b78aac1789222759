"""What pruning costs as the number of sessions grows tenfold. The aim is at most 12 times as much.

PYTHONPATH=tests python tests/benchmarks/pruning.py [sqlite] [plugins] [postgres]

Figures are this process's CPU time, and the time on the clock. `plugins` is SQLite with audit, budget and memory.
"""

import os
import sys
import tempfile
import time
from datetime import timedelta

import anyio

from seamline import Agent
from seamline.testing import ScriptedModel
from seamline_sessions import Sessions

SIZES = (1_000, 10_000)


async def prune(plugins, count):
    model = ScriptedModel(lambda request: "It left the warehouse this morning.")
    async with Agent(model, plugins=plugins) as agent:
        for number in range(count):
            await agent.run(f"Where is order {number}?", user=f"user-{number % 100}")
            model.requests.clear()
        sessions = Sessions(await agent.journal(), agent=agent)
        cpu, clock = time.process_time(), time.perf_counter()
        pruned = await sessions.prune(older_than=timedelta(0))
        assert len(pruned.sessions) == count
        return time.process_time() - cpu, time.perf_counter() - clock


def compare(title, plugins_for):
    taken = []
    for count in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["SEAMLINE_HOME"] = folder
            taken.append(anyio.run(prune, plugins_for(count), count))
    for kind, (small, large) in zip(("CPU", "clock"), zip(*taken, strict=True), strict=True):
        print(f"{title:<9} {kind:<6} {small:7.2f} s {large:7.2f} s  x{large / small:.1f}", flush=True)


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["sqlite", "plugins", "postgres"]
    if "sqlite" in wanted:
        compare("sqlite", lambda count: ["sqlite"])
    if "plugins" in wanted:
        compare("plugins", lambda count: ["sqlite", "audit", "budget", "memory"])
    if "postgres" in wanted:
        from seamline_postgres import Postgres
        from support import postgres

        with postgres.server() as server:
            compare("postgres", lambda count: [Postgres(url=server.url(), namespace=f"of_{count}")])
