"""A run every weekday morning, once, however many times the scheduler looks.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: schedules
Prints: The occurrence is completed.
Prints: Runs: 1
"""

import os
import tempfile
from datetime import timedelta

import anyio

from seamline import Agent
from seamline.testing import ScriptedModel
from seamline_schedules import Scheduler, Schedules


async def main() -> None:
    scripted = ScriptedModel(["Good morning."])
    async with Agent(os.environ.get("SEAMLINE_MODEL") or scripted, name="desk", plugins=["sqlite"]) as agent:
        schedules = Schedules(agent)
        made = await schedules.create("Greet the team.", cron="0 9 * * MON-FRI", timezone="Europe/Paris")
        print("Next at", made.next_at)

        scheduler = Scheduler(agent, clock=lambda: made.next_at + timedelta(seconds=1))  # a clock that is moved on
        await scheduler.run_due()  # a service would call `scheduler.run()`, as `kernel schedules run` does
        await scheduler.run_due()
        print(f"The occurrence is {(await schedules.get(made.id)).last.status}.")
        print("Runs:", len(await (await agent.journal()).runs("")))


with tempfile.TemporaryDirectory() as home:
    os.environ["SEAMLINE_HOME"] = home
    anyio.run(main)
