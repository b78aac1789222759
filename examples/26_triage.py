"""Triage: one agent picks the specialist that answers.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: graph
Prints: billing: The second charge will be returned to your card.
"""

import os
from typing import Literal

from pydantic import BaseModel

from seamline import Agent, NoOutput, RunFailed
from seamline.testing import ScriptedModel
from seamline_graph import Graph

Desk = Literal["billing", "technical"]


class Ticket(BaseModel):
    question: str
    desk: Desk | None = None
    reply: str = ""


flow = Graph(Ticket, input="question")
flow.node("triage", Agent(instructions="Pick the desk for this question.", output_type=Desk), into="desk")
flow.node("billing", Agent(instructions="You answer questions about payments, briefly."), into="reply")
flow.node("technical", Agent(instructions="You solve technical problems, briefly."), into="reply")
flow.route("triage", lambda state: state.desk, ["billing", "technical"])

scripted = ScriptedModel(['{"value": "billing"}', "The second charge will be returned to your card."])
try:
    ticket = flow.as_agent(os.environ.get("SEAMLINE_MODEL") or scripted).run_sync("I was charged twice.").output
    print(f"{ticket.desk}: {ticket.reply}")
except (RunFailed, NoOutput) as error:  # a real model's answer may not fit its type
    print(error)
