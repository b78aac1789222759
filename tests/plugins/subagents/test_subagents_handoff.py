"""Handing the conversation over."""

import pytest

from seamline import Agent, Ask, Continue, Deny, ModelError, RunFailed, events, tool
from seamline.testing import ScriptedModel, call
from seamline_guardrails import Guardrails
from seamline_sessions import Sessions
from seamline_sqlite import Sqlite
from seamline_subagents import Handoff, Subagents
from support.kit import approve, drain, plugin, results, texts
from support.trees import echo, script

pytestmark = pytest.mark.anyio


def desk(model, *plugins, **handoffs):
    return Agent(model, name="desk", plugins=[*plugins, Subagents(handoffs=handoffs)])


def lookup() -> str:
    return "order A1, of ann@example.com"


def offered(request):
    return [spec.name for spec in request.tools]


async def test_the_next_message_goes_to_the_holder_with_all_that_it_did():
    first, billing = ScriptedModel([call("transfer_to_billing")]), ScriptedModel([call("lookup"), "Found.", "Sent."])
    agent = desk(first, billing=Agent(billing, tools=[lookup]))
    seen = await drain(agent.stream("My bill?", session_id="s"))
    assert [e.data["text"] for e in seen if isinstance(e, events.Notice)] == ["desk hands over to billing"]
    assert seen[-1].result.output == "Found." and texts(billing.requests[0])[0] == "My bill?"
    result = await agent.run("Send it.", session_id="s")
    assert texts(billing.requests[-1]) == [*texts(billing.requests[1]), "Found.", "Send it."]
    assert (texts(result)[-3:], len(first.requests)) == (["Found.", "Send it.", "Sent."], 1)


async def test_the_holder_survives_a_restart_a_fork_and_the_loss_of_the_original(tmp_path):
    billing = script("billing here")

    def fresh():
        return desk(script(call("transfer_to_billing")), Sqlite(path=tmp_path / "j.db"), billing=Agent(billing))

    await fresh().run("one", session_id="s")
    async with fresh() as agent:
        store = Sessions(await agent.journal())
        await store.fork("s", new_id="fork")
        await store.fork("s", new_id="orphan")
        await agent.run("two", session_id="s")
        await agent.run("three", session_id="fork")
        assert texts(billing.requests[-1])[-2:] == ["billing here", "three"]
        assert "two" not in texts(billing.requests[-1])
        await store.delete("s")
    assert (await fresh().run("four", session_id="orphan")).usage.requests == 1
    assert texts(billing.requests[-1])[-2:] == ["billing here", "four"]


async def test_a_chain_of_handoffs_stays_under_the_first_agents_gates():
    gate = plugin(before_tool_call=lambda call: Deny("private") if call.name == "lookup" else None)
    billing, tech = script(call("transfer_to_tech")), script(call("lookup"), echo)
    last = Handoff(agent=Agent(tech, tools=[lookup]), to=[], back=False)
    agent = desk(script(call("transfer_to_billing")), gate, billing=Agent(billing), tech=last)
    assert (await agent.run("Help.", session_id="s")).output == "Denied by Probe: private"
    assert offered(billing.requests[0]) == ["transfer_to_tech", "transfer_back"]
    assert offered(tech.requests[0]) == ["lookup"]
    assert (await agent.run("And now?", session_id="s")).output == "And now?"


@pytest.mark.parametrize("later", [False, True])
async def test_handing_back_gives_a_quoted_and_redacted_account(later):
    first = ScriptedModel([call("transfer_to_billing"), "Desk again.", "Still desk."])
    billing = ScriptedModel([*["Hello."] * later, call("lookup"), call("transfer_back", note="Ask bob@example.com")])
    agent = desk(first, Guardrails(redact={"personal_data": ["email"]}), billing=Agent(billing, tools=[lookup]))
    if later:
        await agent.run("Hi.", session_id="s")
    assert (await agent.run("Help.", session_id="s")).output == "Desk again."
    report = first.requests[1].messages[-1]
    assert report.author == "subagents" and "not from the user" in report.text
    assert "order A1" in report.text and "Ask " in report.text and "@example.com" not in report.text
    assert (await agent.run("More.", session_id="s")).output == "Still desk."


async def test_a_holders_own_handoff_is_remembered_and_can_come_all_the_way_back():
    refunds = ScriptedModel(["one", "two", "three", call("transfer_back")])
    billing = desk(ScriptedModel([call("transfer_to_refunds"), call("transfer_back")]), refunds=Agent(refunds))
    agent = desk(ScriptedModel([call("transfer_to_billing"), "desk"]), billing=billing)
    assert [(await agent.run(text, session_id="s")).output for text in "abcd"] == ["one", "two", "three", "desk"]
    assert texts(refunds.requests[-1])[-6:] == ["one", "b", "two", "c", "three", "d"]


async def test_endless_handoffs_end_naming_the_loop():
    a, b = Agent(script(call("transfer_to_b"))), Agent(script(call("transfer_to_a")))
    agent = Agent(script(call("transfer_to_a")), plugins=[Subagents(handoffs={"a": a, "b": b}, max_handoffs=3)])
    result = await agent.run("go")
    assert result.status == "stopped" and "agent > a > b > a > b" in result.stop_reason
    assert (await agent.resume(result.run_id)).usage.requests == result.usage.requests + 3


async def test_handing_back_and_forth_ends_too():
    result = await desk(script(call("transfer_to_a")), a=Agent(script(call("transfer_back")))).run("go")
    assert "desk > a > desk > a" in result.stop_reason


@pytest.mark.parametrize(
    ("how", "kept"), [("text", ["old", "Hi.", "new"]), ("last", ["new"]), (lambda messages: messages[:1], ["old"])]
)
async def test_a_filter_chooses_what_is_seen(how, kept):
    billing = script("ok")
    first = ScriptedModel(["Hi.", call("transfer_to_billing", note="private")])
    agent = desk(first, billing=Handoff(agent=Agent(billing), filter=how))
    for text in ("old", "new"):
        await agent.run(text, session_id="s")
    *history, prompt = texts(billing.requests[0])
    assert history == kept and prompt.endswith(kept[-1]) and "private" not in repr(billing.requests[0].messages)


async def test_a_broken_filter_fails_the_run_and_shows_nothing():
    billing = script("ok")
    agent = desk(script(call("transfer_to_b")), b=Handoff(agent=Agent(billing), filter=lambda messages: None))
    with pytest.raises(RunFailed, match="must return a list"):
        await agent.run("go")
    assert not billing.requests


async def test_the_holder_pauses_fails_and_resumes_without_repeating():
    done = []
    refund = tool(lambda: done.append(1), name="refund", needs_approval=True)
    billing = Agent(ScriptedModel([call("refund"), ModelError("down"), "Refunded."]), tools=[refund])
    agent = desk(ScriptedModel([call("transfer_to_billing")]), billing=billing)
    paused = await agent.run("go")
    assert paused.questions[0].path == ("billing",)
    with pytest.raises(RunFailed, match="billing failed: down"):
        await agent.resume(paused.run_id, approve(paused))
    assert ((await agent.resume(paused.run_id)).output, done) == ("Refunded.", [1])


async def test_the_holders_guardrail_can_refuse_the_conversation():
    picky = Agent(script("never"), plugins=[plugin(input_guardrail=lambda message: Deny(message.text[-4:]))])
    agent = desk(ScriptedModel([call("transfer_to_b"), "desk"]), b=picky)
    assert (await agent.run("rude", session_id="s")).stop_reason == "b was stopped: Denied by Probe: rude"
    assert (await agent.run("sorry", session_id="s")).output == "desk"


async def test_follow_ups_and_the_output_type_reach_the_holder():
    billing = ScriptedModel(['{"value": 1}', '{"value": 2}'])
    stream = desk(ScriptedModel([call("transfer_to_b")]), b=Agent(billing)).stream("go", output_type=int)
    stream.follow_up("And one more.")
    assert (await stream.wait()).output == 2


async def test_only_one_transfer_of_a_turn_counts():
    first = script([call("transfer_to_a"), call("transfer_to_b")])
    result = await desk(first, a=Agent(script("a")), b=Agent(script("b"))).run("go")
    assert result.output == "a" and results(result)[1].is_error


async def test_the_first_agent_answers_once_the_holder_is_no_longer_declared():
    agent = desk(ScriptedModel([call("transfer_to_a"), "desk"]), a=Agent(script("a")))
    await agent.run("go", session_id="s")
    changed = agent.clone(plugins=[Subagents(handoffs={"b": Agent()})])
    assert (await changed.run("again", session_id="s")).output == "desk"


def on_the_first_turn(verdict):
    return plugin("Nudge", turn_end=lambda run, turn: verdict(run) if turn.number == 1 else None)


@pytest.mark.parametrize("verdict", [lambda run: Continue("Be brief."), lambda run: run.steer("Be brief.")])
async def test_a_first_agent_that_must_take_another_turn_is_told_the_holders_answer(verdict):
    answer = "It is paid. " * 300 + "That is all."
    first = ScriptedModel([call("transfer_to_billing"), "Paid.", call("transfer_to_billing")])
    billing = ScriptedModel([call("lookup"), answer, "Sent."])
    agent = desk(first, on_the_first_turn(verdict), billing=Agent(billing, tools=[lookup]))
    seen = await drain(agent.stream("My bill?", session_id="s"))
    nudge, report = texts(first.requests[1])[-2:]
    assert nudge == "Be brief." and answer in report and "billing called lookup" in report
    notices = [e.data["text"] for e in seen if isinstance(e, events.Notice)]
    assert notices == ["desk hands over to billing", "billing hands over to desk"]
    assert (seen[-1].result.output, len(billing.requests)) == ("Paid.", 2)

    # Whoever spoke last gets the next message, and the holder hears what it missed.
    first_again = desk(first, billing=Agent(billing, tools=[lookup]))
    result = await agent.clone(plugins=first_again.wiring.listed.values()).run("Send it.", session_id="s")
    assert result.output == "Sent." and "Paid." in texts(billing.requests[-1])


async def test_the_holders_answer_reaches_the_first_agent_once_across_a_stop_and_a_pause(tmp_path):
    first, billing = ScriptedModel([call("transfer_to_billing"), "Paid."]), ScriptedModel(["It is paid."])
    gate = plugin("Gate", before_tool_call=lambda call: Ask() if call.name == "handoff_report" else None)

    def fresh():
        nudge = on_the_first_turn(lambda run: Continue("Be brief."))
        return desk(first, Sqlite(path=tmp_path / "j.db"), nudge, gate, billing=Agent(billing))

    stopped = await fresh().run("My bill?", max_turns=1)
    paused = await fresh().resume(stopped.run_id, max_turns=5)
    assert (stopped.status, paused.status) == ("stopped", "paused")
    result = await fresh().resume(paused.run_id, {paused.questions[0].id: True})
    assert result.output == "Paid." and "".join(texts(first.requests[1])).count("It is paid.") == 1
