"""A chain: each step works on the last one's result.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: graph
Prints: Subject: Dark mode is here
"""

import os

from pydantic import BaseModel

from seamline import Agent, RunFailed
from seamline.testing import ScriptedModel
from seamline_graph import Graph


class Announcement(BaseModel):
    change: str
    body: str = ""
    subject: str = ""
    email: str = ""


def assemble(state: Announcement) -> str:
    return f"Subject: {state.subject.strip()}\n\n{state.body}"


flow = Graph(Announcement, input="change", output="email")
flow.node("body", Agent(), prompt="Announce this to our users in two sentences: {change}")
flow.node("subject", Agent(), prompt="Give only a short subject line for this email: {body}")
flow.node(assemble, into="email")
flow.chain("body", "subject", assemble)

scripted = ScriptedModel(["The app now has a dark mode. Turn it on under Settings.", "Dark mode is here"])
try:
    print(flow.as_agent(os.environ.get("SEAMLINE_MODEL") or scripted).run_sync("Added a dark mode, under Settings."))
except RunFailed as error:  # a step gave no answer
    print(error)
