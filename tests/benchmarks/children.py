"""Many parallel children against one: python tests/benchmarks/children.py [CHILDREN] [SAMPLES]

Each child waits a second for its scripted model. The ratio is of wall time, and the target is 1.5. The CPU time that
the many take beyond the one shows how much of a miss is a busy machine's.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import anyio

from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_sqlite import Sqlite
from seamline_subagents import Subagents


async def slow(request):
    await anyio.sleep(1)
    return "Done."


async def measure(children, journal):
    model = ScriptedModel([[call("worker", task=f"Task {number}") for number in range(children)], "All done."])
    plugin = Subagents(agents={"worker": Agent(ScriptedModel(slow))}, max_children=children)
    async with Agent(model, plugins=[*journal, plugin], max_parallel_calls=children) as agent:
        wall, cpu = time.perf_counter(), time.process_time()
        result = await agent.run("Go.")
        spent = time.perf_counter() - wall, time.process_time() - cpu
    assert [message.text for message in result.messages if message.result] == ["Done."] * children
    return spent


async def main(children=100, samples=5):
    with tempfile.TemporaryDirectory() as folder:
        for name, journal in (("memory", []), ("sqlite", [Sqlite(path=Path(folder, "journal.db"))])):
            await measure(1, journal)
            pairs = [(await measure(1, journal), await measure(children, journal)) for _ in range(samples)]
            ratios = [many[0] / one[0] for one, many in pairs]
            cpu = median(many[1] - one[1] for one, many in pairs)
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"{name}: {median(ratios):.2f} times one child ({spread}), with {cpu:.2f} s more CPU")


if __name__ == "__main__":
    anyio.run(main, *map(int, sys.argv[1:]))
