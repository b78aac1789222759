"""Attachments in handoffs, sub-agents and workflows."""

import pytest
from pydantic import BaseModel

from seamline import Agent, Image, ModelError
from seamline.testing import ScriptedModel, call
from seamline_graph import Graph
from seamline_subagents import Subagents

GOOD, BAD = Image.from_bytes(b"\x89PNG whole"), Image.from_bytes(b"\x89PNG cut")


def images(request):
    return [part for message in request.messages for part in message.parts if isinstance(part, Image)]


def handing_over(request):
    if BAD in images(request):
        return ModelError("Bad data.", status=400)
    return call("transfer_to_claims") if "transfer_to_claims" in [tool.name for tool in request.tools] else "Fine."


def test_a_holder_gets_each_attachment_once_and_loses_only_the_refused_one():
    model = ScriptedModel(handing_over)
    agent = Agent(model, plugins=["attachments", Subagents(handoffs={"claims": Agent()})])
    assert agent.run_sync(["Look.", GOOD, BAD]).output == "Fine."
    assert images(model.requests[-1]) == [GOOD]
    assert "the model's server refused it" in model.requests[-1].messages[0].text


class Claim(BaseModel):
    text: str = ""
    number: str = ""


@pytest.mark.parametrize(
    ("option", "start"), [("handoffs", call("transfer_to_claims")), ("agents", call("claims", task="File it."))]
)
def test_an_attachment_does_not_fail_a_child_workflow_that_has_no_use_for_it(option, start):
    flow = Graph(Claim, input="text", output="number")
    flow.node("file", lambda state: {"number": "C-7"})
    model = ScriptedModel([start, lambda request: request.messages[-1].text])
    agent = Agent(model, plugins=[Subagents(**{option: {"claims": flow.as_agent()}})])
    assert agent.run_sync(["My roof.", GOOD]).output == "C-7"
