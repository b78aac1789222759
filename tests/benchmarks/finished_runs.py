"""Memory over many finished runs on one agent: python tests/benchmarks/finished_runs.py [RUNS]

One process has an agent with only `sqlite`, and one the `default` preset. Each makes 10,000 runs on a scripted model,
ten at a time, each in a new session, and every fifth with a tool call. The target is flat: from the first fifth of the
runs to their end, less than one block of Python's memory kept for every ten runs. Resident memory also has SQLite's
caches, of 2 MB each.
"""

import gc
import os
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import anyio

from seamline import Agent, gather
from seamline.testing import ScriptedModel, call

FILES = {"sqlite": "[plugins.sqlite]", "default": 'preset = "default"'}
AT_ONCE, PARTS = 10, 5


async def step(n: int) -> str:
    """Take a step."""
    return f"{n:<200}"


def resident_mb():
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1e3


async def measure(name, runs, folder):
    async def run():
        result = await agent.run(prompt := next(prompts))
        model.requests.clear()
        assert result.status == "completed"
        assert prompt != "Step." or result.messages[2].result.text.strip() == "0"

    (folder / "agent.toml").write_text(FILES[name])
    model = ScriptedModel(lambda request: call("step", n=0) if request.messages[-1].text == "Step." else "Done.")
    prompts = cycle(["Step.", *["Answer."] * 4])
    blocks, resident = [], []
    async with Agent.from_file(folder / "agent.toml", model=model, tools=[step]) as agent:
        for _ in range(PARTS):
            await gather([run] * (runs // PARTS), AT_ONCE)
            resident.append(resident_mb())
            sys._clear_type_cache()
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    kept = (blocks[-1] - blocks[0]) / (runs - runs // PARTS)
    print(f"{name}: {kept:+.3f} blocks a run; MB after each fifth: {' '.join(f'{mb:.1f}' for mb in resident)}")
    return kept >= 0.1


def main(runs="10000", name=None):
    if name:
        with tempfile.TemporaryDirectory() as os.environ["SEAMLINE_HOME"], tempfile.TemporaryDirectory() as project:
            return anyio.run(measure, name, int(runs), Path(project))
    clients = [subprocess.Popen([sys.executable, __file__, runs, name]) for name in FILES]
    return max([abs(client.wait()) for client in clients])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
