"""What a conversation costs after a handoff: python tests/benchmarks/handoff.py [MESSAGES]

Ten times the messages should store at most 12 times the bytes. The last message should take at most twice the CPU time
of one in as long a session with no handoff. The two sessions take turns, and each time is the median of the last 41.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import anyio

from seamline import Agent, Call, Message, Provider, Response, Text
from seamline_sqlite import Sqlite
from seamline_subagents import Subagents

TEXT = "Where is my order, and when will the refund for the other one arrive? " * 3


class Instant(Provider):
    """Unlike `ScriptedModel` it does not check each request, which would hide our own costs."""

    async def complete(self, request, deltas):
        is_asked = request.messages[-1].text == "Billing, please."
        return Response(Message("assistant", (Call("transfer_to_billing", {}) if is_asked else Text("It is coming."),)))


async def stored_bytes(journal, root):
    names = [info.session_id for info in await journal.sessions("") if root in (info.session_id, info.root)]
    return sum([len(entry.to_json()) for name in names for entry in await journal.read("", name)])


async def measure(title, plugins, messages):
    async with Agent(Instant(), plugins=[*plugins, Subagents(handoffs={"billing": Agent()})]) as agent:
        journal = await agent.journal()
        await agent.run("Billing, please.", session_id="handed")
        await agent.run("Hello.", session_id="plain")
        seconds, sizes = {"handed": [], "plain": []}, []
        for number in range(1, messages + 1):
            for session, taken in seconds.items():
                began = time.process_time()
                await agent.run(TEXT, session_id=session)
                taken.append(time.process_time() - began)
            if number in (messages // 10, messages):
                sizes.append(await stored_bytes(journal, "handed"))
    handed, plain = (median(taken[-41:]) * 1e3 for taken in seconds.values())
    print(f"{title}: {sizes[0]:,} and {sizes[1]:,} bytes, x{sizes[1] / sizes[0]:.1f}; ", end="")
    print(f"{handed:.2f} ms a message, against {plain:.2f} ms, x{handed / plain:.2f}")


async def main(messages=300):
    with tempfile.TemporaryDirectory() as folder:
        await measure("memory", [], messages)
        await measure("sqlite", [Sqlite(path=Path(folder, "a.db"))], messages)
        usual = [Sqlite(path=Path(folder, "b.db")), "retry", "compaction"]
        await measure("sqlite, retry and compaction", usual, messages)


if __name__ == "__main__":
    anyio.run(main, *map(int, sys.argv[1:]))
