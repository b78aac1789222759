"""Attachments and citations in handoffs, sub-agents, workflows and fallbacks."""

import pytest
from pydantic import BaseModel

from seamline import Agent, Citation, File, Image, Message, ModelError, ModelInfo, Plugin, Response, Text, hookimpl
from seamline.testing import ScriptedModel, call
from seamline_graph import Graph
from seamline_routing import Routing
from seamline_sessions import Sessions
from seamline_subagents import Member, Subagents, Team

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


def test_files_that_overflow_the_window_are_cut_for_the_holder_too():
    def reply(request):
        if sum(len(message.text) for message in request.messages) > 16_000:
            return ModelError("Too long.", "overflow")
        return handing_over(request)

    model = ScriptedModel(reply, info=ModelInfo(context_window=4_000))
    agent = Agent(model, plugins=["attachments", "compaction", Subagents(handoffs={"claims": Agent()})])
    for words in (["roof ", "wall "], ["door ", "sill "]):
        files = [File.from_bytes(word.encode() * 20_000, "text/plain") for word in words]
        assert agent.run_sync(["Look.", *files], session_id="s").output == "Fine."
        sent = "".join(message.text for message in model.requests[-1].messages)
        assert all(word * 100 in sent for word in words)
    assert "roof roof" not in sent


def test_a_fallback_that_takes_an_image_does_not_put_the_blame_on_another():
    model = ScriptedModel(lambda request: handing_over(request) if request.model_name == "own" else "Spare.")

    class Serve(Plugin):
        @hookimpl
        def models(self):
            return {"m": model}

    routing = Routing(fallbacks=["m:spare"], fallback_on=["rejected"])
    assert Agent("m:own", plugins=[Serve(), "attachments", routing]).run_sync(["Look.", GOOD, BAD]).output == "Fine."
    assert images(model.requests[-1]) == [GOOD]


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


@pytest.mark.parametrize("kind", ["handoff", "workflow", "team"])
async def test_an_answer_that_is_a_childs_keeps_its_sources(kind):
    source = Citation("https://example.com/policy", "Policy")
    child = Agent(ScriptedModel([Response(Message("assistant", (Text("Covered.", citations=(source,)),)))]))
    flow = Graph(Claim, input="text", output="number")
    flow.node("number", child)
    agent = {
        "handoff": Agent(ScriptedModel(handing_over), plugins=[Subagents(handoffs={"claims": child})]),
        "workflow": flow.as_agent(),
        "team": Team(members={"clerk": Member(agent=child)}).as_agent(),
    }[kind]
    async with agent, Sessions.of(agent) as sessions:
        result = await agent.run("Is it covered?")
        assert list(result.messages[-1].citations) == [source]
        assert [message.text for message in await sessions.messages(result.session_id)].count("Covered.") == 1
