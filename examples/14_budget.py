"""A limit stops a run, which can be resumed with a higher one.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: budget
Prints: With 2 calls: [stopped
Prints: With 20 calls: Read all four.
"""

import os

from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_budget import Budget


def read_page(number: int) -> str:
    """Read one page of the report."""
    return f"Page {number}: sales rose by {number}%."


scripted = ScriptedModel([*(call("read_page", number=number) for number in (1, 2, 3, 4)), "Read all four."])
budget = Budget(max_tool_calls=2, ledger=False)  # also max_tokens, max_seconds, max_usd and max_day_usd
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, tools=[read_page], plugins=[budget])

result = agent.run_sync("Read pages 1 to 4 of the report, one at a time.")
print("With 2 calls:", result)
if result.status == "stopped":
    generous = agent.clone(plugins=[Budget(max_tool_calls=20, ledger=False)])
    print("With 20 calls:", generous.resume_sync(result.run_id, allow_changed=True))
