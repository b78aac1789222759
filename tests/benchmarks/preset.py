"""A step under the `coding` preset against one with only `sqlite`: python tests/benchmarks/preset.py

The target is at most twice the CPU. A step is a request to wire.py and a call of an ordinary tool with a 200-byte
result. The model is then given a price, as a real one has, so that `budget` writes its ledger at each step too.
The agents take turns in one process, and each ratio is the median over the rounds.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median

import anyio

from seamline import Agent

STEPS, ROUNDS, TARGET = 200, 11, 2
FILES = {
    "sqlite": "[plugins.sqlite]",
    "coding": 'preset = "coding"',
    "coding, priced": 'preset = "coding"\n[plugins.budget]\nprices = {"openai:wire" = {input = 1, output = 5}}',
}


async def step(n: int) -> str:
    """Take a step."""
    return f"{n:<200}"


async def cost(agent):
    start = time.process_time()
    result = await agent.run(f"steps={STEPS}", max_turns=STEPS + 1)
    spent = time.process_time() - start
    assert result.status == "completed"
    assert sum(bool(message.result and not message.result.is_error) for message in result.messages) == STEPS
    return spent / STEPS


def load(folder, text):
    (folder / "agent.toml").write_text(text)
    return Agent.from_file(folder / "agent.toml", model="openai:wire", tools=[step])


async def main(folder):
    async with AsyncExitStack() as stack:
        agents = {name: await stack.enter_async_context(load(folder, text)) for name, text in FILES.items()}
        rounds = [{name: await cost(agent) for name, agent in agents.items()} for _ in range(ROUNDS + 1)][1:]
    ratios = {name: median(costs[name] / costs["sqlite"] for costs in rounds) for name in FILES}
    for name, ratio in ratios.items():
        print(f"{name:<15} {median(costs[name] for costs in rounds) * 1e3:6.3f} ms of CPU a step  x{ratio:.2f}")
    return max(ratios.values()) > TARGET


if __name__ == "__main__":
    command = [sys.executable, Path(__file__).with_name("wire.py")]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
        tempfile.TemporaryDirectory() as os.environ["SEAMLINE_HOME"],
        tempfile.TemporaryDirectory() as project,
    ):
        os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        os.environ["OPENAI_API_KEY"] = "none"
        sys.exit(anyio.run(main, Path(project)))
