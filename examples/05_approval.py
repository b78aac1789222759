"""A refund that waits for approval.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Prints: A1: refunded 2000
"""

import os

from seamline import Agent, tool
from seamline.testing import ScriptedModel, call


@tool(needs_approval=True)
def refund(order: str, cents: int) -> str:
    """Refund part of an order."""
    return f"{order}: refunded {cents}"


scripted = ScriptedModel([call("refund", order="A1", cents=2000), lambda request: request.messages[-1].text])
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, tools=[refund])

result = agent.run_sync("Refund 20 dollars of order A1.")
while result.status == "paused":
    for question in result.questions:
        print("Approving", question.tool, question.arguments)
    result = agent.resume_sync(result.run_id, {question.id: True for question in result.questions})
print(result)
