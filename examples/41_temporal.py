"""Temporal places runs on workers. A run that waits for approval holds no worker.

It needs servers at DATABASE_URL and TEMPORAL_ADDRESS (`temporal server start-dev`), and leaves one run in them.
The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: temporal
Prints: Submitted: [paused
Prints: Approved: A1 is refunded.
"""

import os
import sys

import anyio

from seamline import Agent, tool
from seamline.testing import ScriptedModel, call
from seamline_postgres import Postgres
from seamline_temporal import Client, Temporal, Worker

if not (os.environ.get("DATABASE_URL") and os.environ.get("TEMPORAL_ADDRESS")):
    sys.exit("This example needs PostgreSQL and Temporal. Set DATABASE_URL, and TEMPORAL_ADDRESS to HOST:PORT.")


@tool(needs_approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return f"{order} is refunded."


scripted = ScriptedModel([call("refund", order="A1"), lambda request: request.messages[-1].text])
plugins = [Postgres(url=os.environ["DATABASE_URL"]), Temporal(address=os.environ["TEMPORAL_ADDRESS"])]
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, name="seamline-example", tools=[refund], plugins=plugins)


async def main() -> None:
    worker = Worker(agent)  # usually `kernel worker`, on other machines
    async with anyio.create_task_group() as tasks, Client(agent) as client:
        tasks.start_soon(worker.serve)
        run = await client.submit("Refund order A1.", tenant="example")
        print("Submitted:", result := await run.wait())
        while result.status == "paused":
            await run.resume({question.id: True for question in result.questions})
            print("Approved:", result := await run.wait())
        worker.drain()


anyio.run(main)
