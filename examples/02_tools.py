"""A tool is a function. Its hints and docstring tell the model how to call it.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Prints: Order A1 has shipped.
"""

import os

from seamline import Agent, Run, ToolError, tool
from seamline.testing import ScriptedModel, call


@tool(effects=["read"])
def order_status(run: Run, order: str) -> str:
    """Tell where an order is.

    Args:
        order: Its number, such as A1.
    """
    if order not in run.deps:  # the model never sees `run`
        raise ToolError(f"There is no order {order}. Ask for its number again.")
    return run.deps[order]


scripted = ScriptedModel([call("order_status", order="A1"), lambda request: f"Order A1 {request.messages[-1].text}."])
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, tools=[order_status])
print(agent.run_sync("Where is order A1?", deps={"A1": "has shipped", "B2": "is being packed"}))
