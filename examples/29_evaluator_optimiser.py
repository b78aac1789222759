"""One agent writes, another judges, and they repeat until it is good or three drafts are spent.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: graph
Prints: Draft 2: Hot at noon, from dawn's pot.
"""

import operator
import os
from typing import Annotated

from pydantic import BaseModel

from seamline import Agent, NoOutput, RunFailed
from seamline.testing import ScriptedModel
from seamline_graph import END, Graph


class Review(BaseModel):
    good: bool
    advice: str


class Slogan(BaseModel):
    product: str
    drafts: Annotated[list[str], operator.add] = []
    review: Review = Review(good=False, advice="none yet")


flow = Graph(Slogan, input="product")
flow.node(
    "write", Agent(), prompt="Write one slogan for {product}. So far: {drafts}. Advice: {review.advice}", into="drafts"
)
flow.node("review", Agent(output_type=Review), prompt=lambda state: f"Is this slogan good? {state.drafts[-1]}")
flow.edge("write", "review")
flow.edge("review", END, when=lambda state: state.review.good or len(state.drafts) == 3, otherwise="write")

scripted = ScriptedModel(
    [
        "A good flask.",
        '{"good": false, "advice": "Say what it does."}',
        "Hot at noon, from dawn's pot.",
        '{"good": true, "advice": ""}',
    ]
)
try:
    slogan = flow.as_agent(os.environ.get("SEAMLINE_MODEL") or scripted).run_sync("a vacuum flask").output
    print(f"Draft {len(slogan.drafts)}: {slogan.drafts[-1]}")
except (RunFailed, NoOutput) as error:  # a real model's answer may not fit its type
    print(error)
