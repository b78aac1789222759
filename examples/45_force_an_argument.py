"""A plugin sets an argument, whatever the model asked for. The gates judge the call as it will run.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Prints: The orders of acme: A1, A2
"""

import os

from seamline import Agent, Call, Plugin, Run, hookimpl
from seamline.testing import ScriptedModel, call

ORDERS = {"acme": "A1, A2", "globex": "G7"}


def list_orders(customer: str) -> str:
    """List a customer's orders."""
    return f"The orders of {customer}: {ORDERS[customer]}"


class OwnOrdersOnly(Plugin):
    """Look up the tenant's own orders, and nobody else's."""

    @hookimpl(inherit=True)  # in sub-agents too
    def transform_call(self, run: Run, call: Call) -> dict | None:
        if call.name == "list_orders":
            return {**call.arguments, "customer": run.tenant}
        return None


scripted = ScriptedModel([call("list_orders", customer="globex"), lambda request: request.messages[-1].text])
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, tools=[list_orders], plugins=[OwnOrdersOnly()])
print(agent.run_sync("List the orders of globex.", tenant="acme"))
