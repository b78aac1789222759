"""Guardrails check what goes in and comes out, and redact what tools return.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: guardrails
Prints: A1 was ordered by [redacted email]
Prints: [stopped
"""

import os

from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_guardrails import Check, Guardrails, Redact


def look_up(order: str) -> str:
    """Tell who placed an order."""
    return f"{order} was ordered by buyer@example.com"


guardrails = Guardrails(input=[Check(personal_data=["card"])], redact=Redact(personal_data=["email"]))
scripted = ScriptedModel([call("look_up", order="A1"), lambda request: request.messages[-1].text])
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, tools=[look_up], plugins=[guardrails])

print(agent.run_sync("Who placed order A1?"))
print(agent.run_sync("Charge my card, 4111 1111 1111 1111."))  # this never reaches the model
