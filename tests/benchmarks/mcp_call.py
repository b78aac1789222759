"""An MCP call through an agent, against the bare SDK's: python tests/benchmarks/mcp_call.py [CALLS] [SAMPLES]

Both call the reference time server over stdio, one call after another, on a warm connection, and take turns.
"nested" is a call with its validation, gate, journal entries and result, as `run.call_tool` makes it.
"turn" is a whole turn of the loop, a scripted model's call included.
"""

import os
import sys
import time
from pathlib import Path
from statistics import median

import anyio
from mcp import Client, StdioServerParameters

from seamline import Agent, Finish, Plugin, Run, hookimpl
from seamline.testing import ScriptedModel, call
from seamline_mcp import Mcp

SERVER = os.fspath(Path(__file__).parents[2] / ".tools/mcp-server-time/bin/mcp-server-time")
ARGUMENTS = {"timezone": "UTC"}


class Calling(Plugin):
    calls: int

    @hookimpl
    async def wrap_run(self, run: Run) -> Finish:
        for number in range(self.calls):
            assert not (await run.call_tool(str(number), "time__get_current_time", ARGUMENTS)).is_error
        return Finish("Done.")


async def main(calls=100, samples=25):
    mcp = Mcp(servers={"time": {"command": SERVER, "required": True}})
    nesting = Agent(plugins=[mcp, Calling(calls=calls)])

    async def bare():
        for _ in range(calls):
            assert not (await client.call_tool("get_current_time", ARGUMENTS)).is_error

    async def nested():
        await nesting.run("Go.")

    async def turn():
        model = ScriptedModel([*[call("time__get_current_time", **ARGUMENTS)] * calls, "Done."])
        result = await Agent(model, plugins=[mcp]).run("Go.", max_turns=calls + 1)
        assert sum(not message.result.is_error for message in result.messages if message.result) == calls

    taken = {system: [] for system in (bare, nested, turn)}
    async with Client(StdioServerParameters(command=SERVER), validate_tool_results=False) as client, nesting:
        for system in list(taken) * (samples + 1):
            wall, cpu = time.perf_counter(), time.process_time()
            await system()
            taken[system].append((time.perf_counter() - wall, time.process_time() - cpu))
    for column, title in enumerate(("elapsed", "the client's CPU")):
        print(f"ms per call, {title}")
        figures = {system: [1000 * row[column] / calls for row in rows[1:]] for system, rows in taken.items()}
        for system, values in figures.items():
            ratio = median(value / base for value, base in zip(values, figures[bare], strict=True))
            print(
                f"  {system.__name__:<7}{median(values):7.3f}  x{ratio:.2f}  ({min(values):.3g} to {max(values):.3g})"
            )


if __name__ == "__main__":
    anyio.run(main, *map(int, sys.argv[1:]))
