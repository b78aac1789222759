"""Handoffs together with workflows, jobs and cancelling."""

from typing import TypedDict

import pytest

from seamline import Agent, tool
from seamline.journal import cancel_run
from seamline.testing import ScriptedModel, call
from seamline_graph import Graph
from seamline_subagents import Handoff, Member, Subagents, Team
from support.kit import results, texts

pytestmark = pytest.mark.anyio


def desk(first, **options):
    return Agent(ScriptedModel([first]), plugins=[Subagents(**options)])


async def test_a_workflow_that_is_handed_the_conversation_gets_the_users_words_alone():
    flow = Graph(TypedDict("State", {"order": str}), input="order", output="order")
    flow.node("look", lambda state: None)
    agent = desk(call("transfer_to_refunds"), handoffs={"refunds": Handoff(agent=flow.as_agent(), back=False)})
    assert [(await agent.run(order, session_id="s")).output for order in ("A1", "B2")] == ["A1", "B2"]


async def test_a_notice_is_the_plugins_and_is_never_repeated_as_the_users_message():
    last = ScriptedModel(["Done."])
    handoffs = {"a": Agent(ScriptedModel([call("transfer_to_b")])), "b": Agent(last)}
    await desk(call("transfer_to_a"), handoffs=handoffs).run("Help.")
    notice = last.requests[0].messages[-1]
    assert notice.author == "subagents" and notice.text.count("[Automatic") == 1 and notice.text.endswith("Help.")


async def test_no_job_starts_once_the_turn_has_handed_over():
    worker = ScriptedModel([])
    calls = [call("transfer_to_a"), call("job_start", agent="j", task="Index.")]
    agent = desk(calls, handoffs={"a": Agent(ScriptedModel(["Hello."]))}, agents={"j": Agent(worker)}, background=True)
    result = await agent.run("Help.")
    assert result.output == "Hello." and results(result)[1].is_error and not worker.requests


async def test_a_holder_that_was_cancelled_still_knows_what_it_did():
    def pay() -> str:
        return "paid"

    @tool(needs_approval=True)
    def close() -> None: ...

    model = ScriptedModel(["Hello.", call("pay"), call("close"), "Paid already."])
    async with desk(call("transfer_to_a"), handoffs={"a": Agent(model, tools=[pay, close])}) as agent:
        await agent.run("Help.", session_id="s")
        paused = await agent.run("Pay.", session_id="s")
        await cancel_run(await agent.journal(), paused.questions[0].run_id)
        assert (await agent.resume(paused.run_id)).status == "stopped"
        await agent.run("Did you?", session_id="s")
    assert "paid" in texts(model.requests[-1])


async def test_a_plain_supervisor_has_the_teams_max_turns():
    model = ScriptedModel(lambda request: call("a", task="Go on.") if request.tools else "Done.")
    team = Team(members={"a": Member()}, formation="hierarchical").as_agent(model, max_turns=2)
    assert "max_turns (2)" in (await team.run("Go.")).stop_reason
