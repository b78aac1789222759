"""What would a new rule have blocked? A replay tells, and calls no model and no tool.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: evals
Prints: permissions now denies refund
"""

import os

import anyio

from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_evals import RecordedRun, replay
from seamline_permissions import Match, Permissions, Rule


def refund(order: str, cents: int) -> str:
    """Refund part of an order."""
    return f"{order}: refunded {cents}"


scripted = ScriptedModel([call("refund", order="A1", cents=9000), "Done."])
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, tools=[refund])
new_rule = Permissions(mode="bypass", deny=[Rule(tool="refund", arguments={"cents": Match(min=5000)})])


async def main() -> None:
    async with agent:
        result = await agent.run("Refund 90 dollars of order A1.")
        recorded = await RecordedRun.read(await agent.journal(), result.run_id)
    print(await replay(recorded, agent.clone(plugins=[new_rule])))  # as `kernel replay RUN`


anyio.run(main)
