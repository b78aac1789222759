"""A message in a chat of 500 against one in a chat of 50: python tests/benchmarks/long_chat.py

The agent is the `default` preset's, kept open, with an instant model that has a price. Each message makes one tool
call. The two sessions take turns in one process, and the ratio is the median over the rounds.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import anyio

from seamline import Agent, Call, Message, ModelInfo, Provider, Response, Text, Usage

SHORT, LONG, ROUNDS, TARGET = 50, 500, 21, 1.3
FILE = 'preset = "default"\n[plugins.budget]\nprices = {"*" = {input = 1, output = 5}}'


async def look(n: int) -> str:
    """Look something up."""
    return f"{n:<100}"


class Model(Provider):
    """Unlike `ScriptedModel`, it does not check the whole of each request."""

    async def complete(self, request, deltas):
        part = Text("Here it is.") if request.messages[-1].result else Call("look", {"n": len(request.messages)})
        return Response(Message("assistant", (part,)), Usage(10, 5))

    async def info(self, name):
        return ModelInfo(context_window=1_000_000)


async def send(agent, session):
    start = time.process_time()
    result = await agent.run("Look it up.", session_id=session)
    assert result.status == "completed"
    return time.process_time() - start


async def main(folder):
    (folder / "agent.toml").write_text(FILE)
    async with Agent.from_file(folder / "agent.toml", model=Model(), tools=[look]) as agent:
        for session, length in (("long", LONG), ("short", SHORT)):
            for _ in range(length - ROUNDS // 2):
                await send(agent, session)
        rounds = [(await send(agent, "short"), await send(agent, "long")) for _ in range(ROUNDS)]
    for length, costs in zip((SHORT, LONG), zip(*rounds, strict=True), strict=True):
        print(f"{length:>4} messages {median(costs) * 1e3:6.2f} ms of CPU a message")
    ratio = median(long / short for short, long in rounds)
    print(f"x{ratio:.2f}")
    return ratio > TARGET


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SEAMLINE_HOME"] = str(Path(folder, "home"))
        sys.exit(anyio.run(main, Path(folder)))
