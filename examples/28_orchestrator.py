"""An orchestrator that splits a task among workers.

The models are scripted, unless SEAMLINE_MODEL names a real one.

Shows: subagents
Prints: Lisbon: trams and tiles. Porto: bridges and port.
"""

import os

from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_subagents import Member, Team, contributions

real = os.environ.get("SEAMLINE_MODEL")
scripted_orchestrator = ScriptedModel(
    [
        [call("researcher", task="Describe Lisbon."), call("researcher", task="Describe Porto.")],
        lambda request: " ".join(message.text for message in request.messages if message.result),
    ]
)
scripted_worker = ScriptedModel(
    lambda request: (
        "Lisbon: trams and tiles." if request.messages[-1].text.endswith("Lisbon.") else "Porto: bridges and port."
    )
)

team = Team(
    formation="hierarchical",
    supervisor=Agent(real or scripted_orchestrator, instructions="Have each city researched separately."),
    members={
        "researcher": Member(agent=Agent(real or scripted_worker), role="Researcher", goal="Sum up one city in a line.")
    },
)

result = team.as_agent().run_sync("Compare Lisbon and Porto for a weekend.")
for given in contributions(result):
    print(f"[{given.member}] {given.text}")
print(result)
