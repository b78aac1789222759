"""How a search of sessions grows with their number: python tests/benchmarks/session_search.py

Both SQLite journals hold ten sessions with a rare word, and all hold a common one. Figures are the least time of nine
tries, after one that builds the index. The target is at most twice the time for ten times the sessions.
"""

import tempfile
import time
from contextlib import AsyncExitStack

import anyio

from seamline import Agent
from seamline.testing import ScriptedModel
from seamline_sessions import Sessions
from seamline_sqlite import Sqlite

FEW, MANY = 200, 2_000


async def filled(stack, path, count):
    agent = Agent(ScriptedModel(lambda request: "Your order is on its way."), plugins=[Sqlite(path=path)])
    await stack.enter_async_context(agent)
    for number in range(count):
        await agent.run("Where is my zyzzyva?" if number % (count // 10) == 0 else f"Where is parcel {number}?")
    return Sessions(await agent.journal())


async def seconds(sessions, phrase):
    began = time.perf_counter()
    await sessions.search_sessions(phrase, limit=20)
    return time.perf_counter() - began


async def main():
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        both = [await filled(stack, f"{folder}/{count}.db", count) for count in (FEW, MANY)]
        for phrase in ("zyzzyva", "your order"):
            tries = [[await seconds(sessions, phrase) for sessions in both] for _ in range(10)]
            few, many = map(min, zip(*tries[1:], strict=True))
            times = f"{few * 1000:.1f} ms for {FEW:,}, {many * 1000:.1f} ms for {MANY:,}"
            print(f"{phrase!r}: {times}: {many / few:.2f} times")


if __name__ == "__main__":
    anyio.run(main)
