"""A first agent: a model, instructions and a prompt.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Prints: A seam is where a plugin joins the loop.
"""

import os

from seamline import Agent
from seamline.testing import ScriptedModel

scripted = ScriptedModel(["A seam is where a plugin joins the loop."])
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, instructions="Answer in one sentence.")

result = agent.run_sync("What is a seam, in software?")
print(result)  # the answer, which is `result.output`, or why there is none
print(f"{result.status}, {result.usage.total_tokens} tokens")
