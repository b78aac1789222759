"""A call's arguments and a typed answer, as they arrive."""

import json

import pytest

from seamline import Agent, Deny, events
from seamline.testing import ScriptedModel, call
from seamline_subagents import Handoff, Subagents
from support.kit import drain, plugin

pytestmark = pytest.mark.anyio
GUARD = plugin(output_guardrail=lambda text: Deny("A card.") if "4111" in text else None)
TRIP = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}


def note(text: str) -> str:
    return "Noted."


def only(kind, seen):
    return [event for event in seen if isinstance(event, kind)]


async def test_arguments_arrive_under_the_id_that_the_call_gets():
    model = ScriptedModel([[call("note", text="one two"), call("note", text="three")], "Done."], stream_arguments=True)
    seen = await drain(Agent(model, tools=[note]).stream("Go."))
    joined = {}
    for delta in only(events.ArgumentsDelta, seen):
        joined[delta.call_id, delta.name] = joined.get((delta.call_id, delta.name), "") + delta.text
    started = {(event.call_id, event.name): event.arguments for event in only(events.ToolStarted, seen)}
    assert {key: json.loads(text) for key, text in joined.items()} == started
    assert (len(started), only(events.Discard, seen)) == (2, [])


async def test_a_second_attempt_discards_the_first_ones_arguments():
    async def twice(call_next):
        await call_next()
        return await call_next()

    model = ScriptedModel([call("note", text="lost"), "Done."], stream_arguments=True)
    seen = await drain(Agent(model, tools=[note], plugins=[plugin(wrap_model_call=twice)]).stream("Go."))
    kinds = [event.type for event in only(events.ArgumentsDelta | events.Discard | events.TextDelta, seen)]
    assert kinds == ["arguments_delta", "arguments_delta", "discard", "text_delta"]


@pytest.mark.parametrize(
    ("output_type", "reply", "partials"),
    [
        (
            TRIP,
            '```json\n{"city": "New York", "days": 3}\n```',
            [{"city": "New"}, {"city": "New York"}, {"city": "New York", "days": 3}],
        ),
        (list[int], 'As {a, b}: {"value": [1, 2]}', [[1], [1, 2]]),
        (list[int], '<think>{"value": [9]}</think> {"value": [1, 2]}', [[1], [1, 2]]),
    ],
)
async def test_a_typed_answer_grows(output_type, reply, partials):
    seen = await drain(Agent(ScriptedModel([reply])).stream("Go.", output_type=output_type))
    assert [event.value for event in only(events.PartialOutput, seen)] == partials
    assert seen[-1].result.output == partials[-1]


async def test_an_output_guardrail_holds_both_back():
    model = ScriptedModel([["4111", call("note", text="4111")], '{"city": "4111 Street"}'], stream_arguments=True)
    agent = Agent(model, tools=[note], plugins=[GUARD], output_type=TRIP)
    for _ in range(2):
        seen = await drain(agent.stream("Go."))
        assert (seen[-1].result.stop_kind, "4111" in repr(seen)) == ("guardrail", False)


async def test_it_grows_after_a_handoff_too():
    counter = Agent(ScriptedModel(['{"value": [1, 2]}']))
    handoffs = Subagents(handoffs={"counter": Handoff(agent=counter, description="Counts.")})
    desk = Agent(ScriptedModel([call("transfer_to_counter")]), plugins=[handoffs], output_type=list[int])
    seen = await drain(desk.stream("Go."))
    assert seen[-1].result.output == [1, 2]
    assert [event.value for event in only(events.PartialOutput, seen)] == [[1], [1, 2]]
