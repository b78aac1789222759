"""Streaming a run's events.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Prints: A seam is where a plugin joins the loop.
"""

import os

import anyio

from seamline import Agent, events
from seamline.testing import ScriptedModel

agent = Agent(os.environ.get("SEAMLINE_MODEL") or ScriptedModel(["A seam is where a plugin joins the loop."]))


async def main() -> None:
    async with agent.stream("What is a seam?") as stream:
        async for event in stream:
            match event:
                case events.TextDelta(text):
                    print(text, end="", flush=True)
                case events.Finished(result):
                    print(f"\n[{result.status}, {result.usage.total_tokens} tokens]")


anyio.run(main)
