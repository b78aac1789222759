"""A first plugin: a gate that every tool call must pass.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Prints: Denied by RefundLimit: refunds stop at 2000 cents
"""

import os

from seamline import Agent, Deny, Plugin, ToolCall, hookimpl
from seamline.testing import ScriptedModel, call


def refund(order: str, cents: int) -> str:
    """Refund part of an order."""
    return f"{order}: refunded {cents}"


class RefundLimit(Plugin):
    """Refuse large refunds."""

    max_cents: int = 5_000  # a field is an option

    @hookimpl
    def before_tool_call(self, call: ToolCall) -> Deny | None:
        if call.name == "refund" and call.arguments["cents"] > self.max_cents:
            return Deny(f"refunds stop at {self.max_cents} cents")
        return None


scripted = ScriptedModel([call("refund", order="A1", cents=9000), lambda request: request.messages[-1].text])
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, tools=[refund], plugins=[RefundLimit(max_cents=2_000)])
print(agent.run_sync("Refund 90 dollars of order A1."))
