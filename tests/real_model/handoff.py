"""A desk hands a customer over to billing, which keeps the conversation. The cases are model-labelled."""

from trial import TIMEOUT, on_trial

from seamline import Agent
from seamline_evals import Case, Turn, checks
from seamline_subagents import Handoff, Subagents


def resend_invoice(month: str) -> str:
    """Send the customer the invoice of a month again."""
    return f"Sent invoice 7741 for {month}."


billing = Agent(name="billing", instructions="You resend invoices.", tools=[resend_invoice])
handoffs = Subagents(handoffs={"billing": Handoff(agent=billing, description="Invoices and payments.")})
agent = on_trial(Agent(name="desk", instructions="Pass people on.", plugins=[handoffs]), max_turns=4)

cases = [
    Case(
        "handoff",
        turns=[
            Turn("I lost my invoice for March. Please send it again.", [checks.tool_called("resend_invoice")]),
            Turn("And the one for April.", [checks.tool_called("resend_invoice", arguments={"month": "April"})]),
        ],
        checks=[checks.answered_by("billing"), checks.no_error()],
        timeout=TIMEOUT,
    )
]
