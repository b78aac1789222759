"""Score an agent on cases. Several samples of each show how steady it is.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: evals
Prints: Norway: 3 of 3
Prints: Australia: 0 of 3
"""

import os

import anyio

from seamline import Agent
from seamline.testing import ScriptedModel
from seamline_evals import Case, checks, evaluate

scripted = ScriptedModel(lambda request: "Oslo." if "Norway" in request.messages[-1].text else "Sydney.")
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, instructions="Answer in one word.")

cases = [
    Case(country, f"What is the capital of {country}?", [checks.contains(capital), checks.max_turns(1)], samples=3)
    for country, capital in {"Norway": "Oslo", "Australia": "Canberra"}.items()
]
report = anyio.run(evaluate, agent, cases)  # as `kernel eval`
for case in report.cases:
    print(f"{case.name}: {case.passes} of 3")
