"""A long run stays within the context window, and the journal still has every word.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: compaction
Prints: compaction:
Prints: The journal has 8 results, of 48,000 characters.
"""

import os

import anyio

from seamline import Agent, Usage, events
from seamline.testing import ScriptedModel, call
from seamline_compaction import Compaction


def read_log(day: int) -> str:
    """Read the log of one day."""
    return f"Day {day}: all is well.\n" * 300


replies = [*(call("read_log", day=day) for day in range(1, 9)), "All was well."]
scripted = ScriptedModel(replies, usage=Usage())  # with no counts from the model, sizes are estimated
agent = Agent(
    os.environ.get("SEAMLINE_MODEL") or scripted, tools=[read_log], plugins=[Compaction(context_window=8_000)]
)


async def main() -> None:
    async with agent.stream("Read the logs of days 1 to 8, one at a time, and sum them up.") as stream:
        async for event in stream:
            if isinstance(event, events.Notice):
                print(f"{event.plugin}: {event.data['text']}")
            elif isinstance(event, events.Finished):
                sizes = [len(message.text) for message in event.result.messages if message.result]
                print(event.result, f"The journal has {len(sizes)} results, of {sum(sizes):,} characters.", sep="\n")


anyio.run(main)
