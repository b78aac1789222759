"""Agents that share only a PostgreSQL database: one begins a run, and another finishes it.

It needs a server at DATABASE_URL, and leaves Seamline's tables and one session there.
The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: postgres
Prints: The first machine: [paused
Prints: The second machine: A1 is refunded.
"""

import os
import sys

from seamline import Agent, tool
from seamline.testing import ScriptedModel, call
from seamline_postgres import Postgres

if not os.environ.get("DATABASE_URL"):
    sys.exit("This example needs PostgreSQL. Set DATABASE_URL to a database in which it may create tables.")


@tool(needs_approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return f"{order} is refunded."


def machine(scripted: ScriptedModel) -> Agent:
    return Agent(
        os.environ.get("SEAMLINE_MODEL") or scripted, tools=[refund], plugins=[Postgres(url=os.environ["DATABASE_URL"])]
    )


result = machine(ScriptedModel([call("refund", order="A1")])).run_sync("Refund order A1.", tenant="example")
print("The first machine:", result)

second = machine(ScriptedModel([lambda request: request.messages[-1].text]))
answers = {question.id: True for question in result.questions}
print("The second machine:", second.resume_sync(result.run_id, answers, tenant="example"))
