"""What `audit`, with its default options, adds to a step's CPU on the wire scenario. The target is at most 15%.

Two agents in one process take turns, so that a busy machine slows both alike.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anyio
import client
from systems.seamline import idle_plugins

from seamline import Agent
from seamline_audit import Audit, verify
from seamline_openai import OpenAI

STEPS, ROUNDS, TARGET = 200, 31, 1.15


def agent(url, *more):
    plugins = [*more, *idle_plugins(), OpenAI(base_url=url, api="chat")]
    return Agent("openai:wire", tools=[client.step], plugins=plugins, max_turns=10**6)


async def measure(url):
    times = [], []
    async with agent(url) as bare, agent(url, Audit()) as audited:
        for number in range(ROUNDS + 1):
            for side in (0, 1) if number % 2 else (1, 0):
                start = time.process_time()
                await (bare, audited)[side].run(f"steps={STEPS}")
                times[side].append((time.process_time() - start) / STEPS)
    assert client.counts["steps"] == 2 * STEPS * (ROUNDS + 1)
    return times[0][1:], times[1][1:]


def main():
    command = [sys.executable, Path(__file__).with_name("wire.py")]
    with (
        tempfile.TemporaryDirectory() as os.environ["SEAMLINE_HOME"],
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
    ):
        bare, audited = anyio.run(measure, f"http://127.0.0.1:{int(server.stdout.readline())}/v1")
        log = Path(os.environ["SEAMLINE_HOME"], "audit.jsonl")
        verify(log)
        assert sum(json.loads(line)["event"] == "tool_finished" for line in log.open()) == STEPS * (ROUNDS + 1)
        size = log.stat().st_size / (STEPS * (ROUNDS + 1))
    ratio = statistics.median(with_it / without for without, with_it in zip(bare, audited, strict=True))
    print(f"CPU a step: {statistics.median(bare) * 1e6:.0f} us, with audit {statistics.median(audited) * 1e6:.0f} us")
    print(f"median ratio {ratio:.3f} (target {TARGET}); {size:,.0f} bytes logged a step")
    return ratio > TARGET


if __name__ == "__main__":
    sys.exit(main())
