"""The model writes one script that calls the tools. Each call passes the gates, and an approval pauses the script.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: codemode
Prints: Approving refund {'order': 'B2', 'cents': 12000}
Prints: Refunded: ['A1', 'B2']
"""

import os

from seamline import Agent, tool
from seamline.testing import ScriptedModel, call

SCRIPT = """
import json
for order in json.loads(await list_orders()):
    if order["late"]:
        print(await refund(order["order"], order["cents"]))
"""
refunded = []


def list_orders() -> list[dict]:
    """List the orders, as JSON objects with `order`, `cents` and `late`."""
    rows = [("A1", 4500, True), ("B2", 12000, True), ("C3", 800, False)]
    return [{"order": order, "cents": cents, "late": late} for order, cents, late in rows]


@tool(needs_approval=lambda cents: cents > 5000)
def refund(order: str, cents: int) -> str:
    """Refund part of an order."""
    refunded.append(order)
    return f"{order}: refunded {cents}"


scripted = ScriptedModel([call("run_code", code=SCRIPT), "Both late orders are refunded."])
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, tools=[list_orders, refund], plugins=["codemode"])

result = agent.run_sync("Refund every late order in full.")
while result.status == "paused":
    for question in result.questions:
        print("Approving", question.tool, question.arguments)
    result = agent.resume_sync(result.run_id, {question.id: True for question in result.questions})
print(result)
print("Refunded:", refunded)  # A1 came before the pause, and was not refunded again
