"""Staying up: a failed call is tried again, and then goes to another model.

The model that fails is scripted. So is the spare, unless SEAMLINE_MODEL names a real one.

Shows: retry, routing
Prints: The first model was tried 3 times.
Prints: Hello from the spare.
"""

import os

from seamline import Agent, ModelError, Plugin, Provider, hookimpl
from seamline.testing import ScriptedModel
from seamline_retry import Retry
from seamline_routing import Routing

down = ScriptedModel(lambda request: ModelError("The server is overloaded.", "transport"))


class Scripted(Plugin):
    @hookimpl
    def models(self) -> dict[str, Provider]:
        return {"down": down, "spare": ScriptedModel(["Hello from the spare."])}


routing = Routing(fallbacks=[os.environ.get("SEAMLINE_MODEL") or "spare"])
agent = Agent("down", plugins=[Scripted(), routing, Retry(attempts=3, delay=0.01)])

result = agent.run_sync("Say hello.")
print(f"The first model was tried {len(down.requests)} times.")
print(result)
