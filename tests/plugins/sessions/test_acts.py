"""Runs that `Agent.act` made, as front ends and commands see them."""

import pytest

from seamline import Agent, Answer, Run, events, tool
from seamline.testing import ScriptedModel
from seamline_sessions import CannotResume, Conversation

pytestmark = pytest.mark.anyio


@tool(needs_approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return f"refunded {order}"


async def refund_one(run: Run) -> str:
    order = await run.ask("order", "Which order?", choices=["A1", "B2"])
    return (await run.call_tool("refund", "refund", {"order": order.value})).text


async def test_an_act_is_shown_and_answered_like_any_run():
    seen = []

    async def ask(question):
        return Answer(question.choices[1] if question.choices else True)

    async with Agent(ScriptedModel([]), tools=[refund]) as agent:
        conversation = Conversation(agent, show=seen.append, ask=ask)
        result = await conversation.act(refund_one, title="/refund")
        assert result.output == "refunded B2"
        assert [type(event) for event in seen].count(events.Finished) == 1
        assert (await conversation.last_run()).title == "/refund"


async def test_a_paused_act_goes_on_only_where_its_function_is():
    async with Agent(ScriptedModel([]), tools=[refund]) as agent:
        conversation = Conversation(agent)
        paused = await conversation.act(refund_one)
        paused = await conversation.resume(paused.run_id, {paused.questions[0].id: Answer("A1")})
        answers = {paused.questions[0].id: Answer(True)}

        other = Conversation(agent)
        refused = await other.resume(paused.run_id, answers)
        assert isinstance(refused.exception, CannotResume)
        assert "agent.act(" in refused.error
        assert (await other.act(refund_one, run_id=paused.run_id, answers=answers)).output == "refunded A1"
