"""An approver changes a call's arguments. What was approved is exactly what runs, once."""

import pytest

from seamline import Agent, Answer, Ask, ConfigError, Deny, Run, tool
from seamline.entries import CallChanged
from seamline.journal import answer_run
from seamline.testing import ScriptedModel, call
from support.kit import approve, entries, plugin, results, texts

pytestmark = pytest.mark.anyio


@pytest.fixture
def paid():
    return []


@pytest.fixture
def desk(paid):
    def make(*plugins, needs_approval=True):
        @tool(needs_approval=needs_approval)
        def refund(order: str, cents: int, note: str = "") -> str:
            paid.append((order, cents))
            return "Refunded."

        model = ScriptedModel([call("refund", order="A1", cents=900), "Done."])
        return Agent(model, tools=[refund], plugins=plugins), model

    return make


async def correct(agent, paused, **arguments):
    (question,) = paused.questions
    return await agent.resume(paused.run_id, {question.id: Answer(True, arguments=arguments)}, by="lead")


async def test_the_changed_call_runs_once_and_the_model_is_told(desk, paid):
    agent, model = desk()
    paused = await agent.run("Refund A1.")
    done = await correct(agent, paused, cents=500)
    assert (done.status, paid) == ("completed", [("A1", 500)])
    _, reply, result = model.requests[-1].messages
    assert reply.calls[0].arguments["cents"] == 900
    assert result.text.startswith("Refunded.") and '{"cents": 500}' in result.text and "lead" not in result.text
    (change,) = await entries(agent, done, CallChanged)
    assert (change.plugin, change.question_id) == ("lead", paused.questions[0].id)

    assert (await correct(agent, paused, cents=500)).status == "completed"
    with pytest.raises(ConfigError, match="already approved with other arguments by lead"):
        await correct(agent, paused, cents=400)
    assert paid == [("A1", 500)]


async def test_an_approver_in_code_can_change_them(desk, paid):
    agent, _ = desk()
    await agent.run("Refund A1.", approver=lambda question: Answer(True, arguments={"cents": 1}))
    assert paid == [("A1", 1)]


async def test_repeating_the_arguments_is_a_plain_approval(desk, paid):
    agent, _ = desk()
    paused = await agent.run("Refund A1.")
    done = await correct(agent, paused, **paused.questions[0].arguments)
    assert (paid, results(done)[0].text) == ([("A1", 900)], "Refunded.")


async def test_the_gates_judge_the_new_arguments(desk, paid):
    def gate(call):
        if call.arguments["cents"] > 5000:
            return Deny("Too much.")
        return Ask("A large refund.") if call.arguments["cents"] > 1000 else None

    agent, _ = desk(plugin(before_tool_call=gate))
    done = await correct(agent, await agent.run("Refund A1."), cents=9000)
    assert (results(done)[0].outcome, paid) == ("denied", [])

    agent, _ = desk(plugin(before_tool_call=gate))
    again = await correct(agent, await agent.run("Refund A1."), cents=2000)
    assert [(q.reason, q.arguments["cents"]) for q in again.questions] == [("A large refund.", 2000)]
    await agent.resume(again.run_id, approve(again))
    assert paid == [("A1", 2000)]


@pytest.mark.parametrize("forced", [300, 900])
async def test_it_asks_again_if_a_plugin_changes_them_though_no_gate_would(desk, paid, forced):
    def cap(call):
        return {**call.arguments, "cents": forced} if call.arguments["cents"] == 500 else None

    agent, _ = desk(plugin(transform_call=cap), needs_approval=lambda cents: cents > 800)
    again = await correct(agent, await agent.run("Refund A1."), cents=500)
    assert (again.questions[0].arguments["cents"], paid) == (forced, [])
    assert (await agent.resume(again.run_id)).questions == again.questions
    await agent.resume(again.run_id, approve(again))
    assert paid == [("A1", forced)]


async def test_a_plugins_earlier_change_is_not_made_twice(desk, paid):
    agent, _ = desk(plugin(transform_call=lambda call: {**call.arguments, "order": f"eu-{call.arguments['order']}"}))
    await correct(agent, await agent.run("Refund A1."), cents=500)
    assert paid == [("eu-A1", 500)]


@pytest.mark.parametrize("slip", [{"cents": "five"}, {"cnets": 5}])
async def test_a_slip_loses_nothing(desk, paid, slip):
    agent, _ = desk()
    again = await correct(agent, await agent.run("Refund A1."), **slip)
    assert "were not used" in again.questions[0].reason and next(iter(slip)) in again.questions[0].reason
    await correct(agent, again, order="A2")
    assert paid == [("A2", 900)]


async def test_an_approver_and_a_plugin_cannot_undo_each_other_for_ever(desk, paid):
    agent, _ = desk(plugin(transform_call=lambda call: {**call.arguments, "cents": 900}))
    done = await agent.run("Refund A1.", approver=lambda question: Answer(True, arguments={"cents": 500}))
    assert (results(done)[0].outcome, paid) == ("denied", [])


async def test_the_change_holds_though_the_gate_no_longer_asks(desk, paid):
    asking = [Ask("Sure?")]
    agent, _ = desk(plugin(before_tool_call=lambda: asking.pop() if asking else None), needs_approval=False)
    await correct(agent, await agent.run("Refund A1."), cents=500)
    assert paid == [("A1", 500)]


async def test_a_nested_call_keeps_its_result_and_the_model_gets_a_note(paid):
    @tool(needs_approval=True)
    def pay(cents: int) -> int:
        paid.append(cents)
        return cents

    async def settle(run: Run) -> str:
        cents = (await run.call_tool("pay", pay, {"cents": 900})).text
        await run.ask("more", "Anything else?")
        return cents

    model = ScriptedModel([call("settle"), "Done."])
    agent = Agent(model, tools=[settle])
    again = await correct(agent, await agent.run("Settle."), cents=500)
    await agent.resume(again.run_id, {again.questions[0].id: "No."})
    result, note = texts(model.requests[-1])[-2:]
    assert (paid, result) == ([500], "500")
    assert 'pay: {"cents": 500}' in note


async def test_only_a_single_approval_of_a_call_takes_arguments(desk):
    async def question(run):
        await run.ask("sure", "Sure?", approval=True)

    offering, _ = desk(plugin(before_tool_call=lambda: Ask("Sure?", offer="all refunds")), needs_approval=False)
    for agent, answer, problem in [
        (desk(plugin(instructions=question))[0], Answer(True, arguments={"a": 1}), "only the approval of a call"),
        (desk()[0], Answer(True, arguments=[1]), "JSON object"),
        (desk()[0], Answer(arguments={"cents": 1}), "takes True"),
        (desk()[0], Answer(result=True), "takes True"),
        (offering, Answer(True, always=True, arguments={"cents": 1}), "just this once"),
    ]:
        paused = await agent.run("Refund A1.")
        with pytest.raises(ConfigError, match=problem):
            await answer_run(await agent.journal(), paused.run_id, {paused.questions[0].id: answer})
