"""Before you publish a plugin, test it against the contract. This one breaks the prompt cache.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: devkit
Prints: prefix
Prints: The fixed plugin passes.
"""

import os
from datetime import datetime

from seamline import Agent, CallNext, Plugin, Run, hookimpl
from seamline.testing import ScriptedModel
from seamline_devkit.testing import check_plugin


class Clock(Plugin):
    @hookimpl
    def instructions(self) -> str:
        return f"It is {datetime.now()}."


class FixedClock(Plugin):
    @hookimpl
    async def wrap_run(self, run: Run, call_next: CallNext):
        if not run.is_act and not run.state.get("told"):  # a resumed run comes through here again
            run.state["told"] = True
            run.add_message(f"It is {datetime.now():%Y-%m-%d}.")  # appended, so the prefix stays
        return await call_next()


try:
    check_plugin(Clock)  # as `kernel check NAME`
except AssertionError as findings:
    print(findings)

check_plugin(FixedClock)
print("The fixed plugin passes.")
scripted = ScriptedModel([lambda request: request.messages[-1].text])
print(Agent(os.environ.get("SEAMLINE_MODEL") or scripted, plugins=[FixedClock()]).run_sync("What is the date?"))
