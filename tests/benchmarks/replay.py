"""Replaying 2,000 turns may take at most 12 times the CPU of 200. Run by hand: python tests/benchmarks/replay.py"""

import gc
import sys
import time

import anyio

from seamline import Agent, Call, Message, Provider, Response, Text
from seamline_evals import RecordedRun, replay
from seamline_permissions import Permissions

LIMIT = 12


class Counter(Provider):
    def __init__(self, turns):
        self.left = turns

    async def complete(self, request, deltas):
        self.left -= 1
        return Response(Message("assistant", (Call("look", {"page": self.left}) if self.left else Text("done"),)))


async def look(page: int) -> str:
    return f"page {page} " * 20


async def seconds(turns):
    agent = Agent(Counter(turns), tools=[look], max_turns=turns)
    run_id = (await agent.run("go")).run_id
    guarded, times = agent.clone(plugins=[Permissions(deny=["look"])]), []
    for _ in range(7):
        gc.collect()
        began = time.process_time()
        report = await replay(await RecordedRun.read(await agent.journal(), run_id), guarded)
        times.append(time.process_time() - began)
        assert len(report.blocked) == turns - 1
    return min(times)


if __name__ == "__main__":
    short, long = anyio.run(seconds, 200), anyio.run(seconds, 2000)
    print(f"200 turns: {short:.3f} s; 2,000 turns: {long:.3f} s; ratio {long / short:.1f} (at most {LIMIT})")
    sys.exit(long / short > LIMIT)
