"""How explaining grows with a run's length: python tests/benchmarks/why.py

Each command runs in this process, on a SQLite journal, so start-up hides nothing. Figures are the least CPU time of
seven tries, and the two lengths take turns. The target is at most 12 times for ten times the turns.
"""

import contextlib
import gc
import io
import os
import tempfile
import time

from seamline import Agent, Message, Plugin, Response, ToolCall, Usage, hookimpl, tool
from seamline.cli import main
from seamline.testing import ScriptedModel, call

SHORT, LONG, TARGET = 200, 2_000, 12


@tool(replay="idempotent")
async def step(n: int) -> str:
    """Take a step."""
    return f"{n:<200}"


class Gate(Plugin):
    @hookimpl
    def before_tool_call(self, call: ToolCall) -> None:
        return None


def record(turns):
    replies = [
        Response(Message("assistant", (call("step", n=n),)), Usage(100 + 60 * n, 20, cost_usd=0.0001 * (n + 1)))
        for n in range(turns - 1)
    ]
    agent = Agent(ScriptedModel([*replies, "Done."]), tools=[step], plugins=["sqlite", Gate()])
    agent.run_sync("Go.", run_id=f"turns-{turns}-", max_turns=turns)


def seconds(command, turns):
    gc.collect()
    began = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            main([*command.format(run=f"turns-{turns}-", turns=turns).split(), "-p", "sqlite"])
        except SystemExit as left:
            assert left.code == 0
    return time.process_time() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["SEAMLINE_HOME"] = home
        record(SHORT), record(LONG)
        for command in ("why {run}", "why {run} --json", "why {run} --turn {turns}", "runs report {run} -o -"):
            tries = [(seconds(command, SHORT), seconds(command, LONG)) for _ in range(7)]
            short, long = map(min, zip(*tries, strict=True))
            verdict = "ok" if long <= TARGET * short else "OVER"
            print(f"{command:<26} {short * 1000:6.0f} ms {long * 1000:6.0f} ms  {long / short:4.1f} times  {verdict}")
