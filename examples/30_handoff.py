"""A handoff: another agent takes over the conversation, and keeps it.

The models are scripted, unless SEAMLINE_MODEL names a real one.

Shows: subagents
Prints: Which invoice?
Prints: The one for March is on its way.
"""

import os

from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_subagents import Handoff, Subagents

real = os.environ.get("SEAMLINE_MODEL")
billing = Agent(
    real or ScriptedModel(["Which invoice?", "The one for March is on its way."]), instructions="You resend invoices."
)
handoffs = Subagents(handoffs={"billing": Handoff(agent=billing, description="Invoices and payments.")})
desk = Agent(real or ScriptedModel([call("transfer_to_billing")]), instructions="Pass people on.", plugins=[handoffs])

print(desk.run_sync("I lost an invoice.", session_id="ticket-1"))
print(desk.run_sync("March.", session_id="ticket-1"))  # this goes straight to billing
