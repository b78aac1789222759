"""A parallel team that votes, and asks no more members than it needs.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: subagents
Prints: Verdict: spam
"""

import os
from typing import Literal

from seamline import NoOutput, RunFailed
from seamline.testing import ScriptedModel
from seamline_subagents import Member, Team, contributions

team = Team(
    formation="parallel",
    merge="vote",
    confidence=0.95,
    members={
        "security": Member(role="Security analyst", goal="Spot fraud.", reliability=0.9),
        "support": Member(role="Support agent", goal="Lose no customer's message.", reliability=0.8),
        "marketing": Member(role="Marketer", goal="Tell offers from scams.", reliability=0.8),
        "intern": Member(role="Intern", reliability=0.6),
    },
)
scripted = ScriptedModel(lambda request: '{"value": "spam"}')
agent = team.as_agent(os.environ.get("SEAMLINE_MODEL") or scripted, output_type=Literal["spam", "genuine"])

try:
    result = agent.run_sync("Is this message spam or genuine? 'You won a prize! Send us your card number to claim it.'")
    for given in contributions(result):
        print(f"{given.member}: {given.text}")
    verdict, vote = result.output, result.details["team"]["vote"]
    print(f"Verdict: {verdict}, with confidence {vote['confidence']:.2f}. Not asked: {vote['not_asked']}")
except (RunFailed, NoOutput) as error:  # no member gave an answer that fits
    print(error)
