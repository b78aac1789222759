"""Rules decide which calls run, which need a person, and which never run.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: permissions
Prints: A1: refunded 300
Prints: Asked about refund {'order': 'B2', 'cents': 9000}
Prints: Denied by permissions
"""

import os

from seamline import Agent, Deny, Question
from seamline.testing import ScriptedModel, call
from seamline_permissions import Match, Permissions, Rule


def refund(order: str, cents: int) -> str:
    """Refund part of an order."""
    return f"{order}: refunded {cents}"


def close_account() -> str:
    """Close the customer's account."""
    return "closed"


def approver(question: Question) -> Deny:
    print("Asked about", question.tool, question.arguments)
    return Deny("Too much.")


rules = Permissions(allow=[Rule(tool="refund", arguments={"cents": Match(max=500)})], deny=["close_account"])
calls = [call("refund", order="A1", cents=300), call("refund", order="B2", cents=9000), call("close_account")]
scripted = ScriptedModel([calls, "Only the small refund was made."])
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, tools=[refund, close_account], plugins=[rules])

result = agent.run_sync("Refund 3 dollars of A1 and 90 of B2, then close the account.", approver=approver)
print(*(message.text for message in result.messages if message.result), result, sep="\n")
