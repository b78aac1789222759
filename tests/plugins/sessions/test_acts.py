"""Acts, choices and the changes that plugins make, as front ends and commands see them."""

import json
from functools import partial

import anyio
import pytest

from seamline import Agent, Answer, Call, ConfigError, Plugin, Run, events, home, hookimpl, tool
from seamline.cli import main
from seamline.testing import ScriptedModel, call
from seamline_evals import RecordedRun, replay
from seamline_memory import Memories
from seamline_sessions import AskHuman, CannotResume, Conversation, Sessions
from seamline_subagents import Subagents
from seamline_todo import Todo


def kernel(capsys, *arguments):
    with pytest.raises(SystemExit) as exit:
        main(list(arguments))
    return exit.value.code or 0, "".join(capsys.readouterr())


@tool(needs_approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return f"refunded {order}"


async def refund_one(run: Run) -> str:
    order = await run.ask("order", "Which order?", choices=["A1", "B2"])
    return (await run.call_tool("refund", "refund", {"order": order.value})).text


@pytest.mark.anyio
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


@pytest.mark.anyio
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


def test_the_commands_answer_a_paused_act_and_say_how_it_goes_on(capsys):
    agent = Agent(ScriptedModel([]), tools=[refund], plugins=["sqlite", "audit"])
    anyio.run(partial(agent.act, refund_one, title="/refund", run_id="r1", session_id="talk"))
    for command in (["runs", "list"], ["runs", "inspect", "r1"], ["why", "r1"], ["sessions", "export", "talk"]):
        assert "/refund" in kernel(capsys, *command)[1]
    assert '"is_act":true' in (home() / "audit.jsonl").read_text()
    for command in (["runs", "inspect", "r1"], ["resume", "r1"]):
        said = kernel(capsys, *command)[1]
        assert "where it was started" in said and "kernel cancel r1" in said and "kernel answer" not in said

    status, said = kernel(capsys, "answer", "r1", "C3")
    assert status == 2 and "1. 'A1'" in said
    status, said = kernel(capsys, "answer", "r1", "2")
    assert status == 3 and "The answer is stored" in said
    assert anyio.run(partial(agent.act, refund_one, run_id="r1", approver=lambda _: True)).output == "refunded B2"

    for command in (["replay", "r1"], ["replay", "--since", "1d"]):
        status, said = kernel(capsys, *command)
        assert status == 0 and "r1 is left out. It ran a function ('/refund')" in said


@pytest.mark.anyio
async def test_an_act_leaves_a_handed_over_conversation_alone():
    holder = Agent(ScriptedModel(["Cards here.", "Still cards."]))
    handoffs = Subagents(handoffs={"cards": {"agent": holder, "description": "Knows cards."}})
    async with Agent(ScriptedModel([call("transfer_to_cards")]), plugins=[handoffs, "memory", "budget"]) as agent:
        sessions = Sessions(await agent.journal())
        await agent.run("Hello.", session_id="talk")
        before = await sessions.messages("talk")
        with_goal = agent.with_plugins(Todo(goal="Sell a card."))
        act = await with_goal.act(lambda run: "acted", session_id="talk")
        assert act.output == "acted" and await sessions.messages("talk") == before
        async with Memories.open(agent) as memories:
            assert not await memories.recall("acted")
        with pytest.raises(ConfigError, match="ran a function"):
            await replay(await RecordedRun.read(sessions.journal, act.run_id), agent)

        assert (await agent.run("And now?", session_id="talk")).output == "Still cards."
        await agent.act(lambda run: None, session_id="talk")
        assert await sessions.messages((await sessions.rewind("talk")).session_id) == before
        summarised = await sessions.rewind("talk", summary=agent.clone(model=ScriptedModel(["They went on."])))
        assert (await sessions.messages(summarised.session_id))[-1].text.endswith("They went on.")


class Mender(Plugin):
    @hookimpl
    def transform_input(self, message):
        return message.text.replace("7731", "[PIN]")

    @hookimpl
    def transform_call(self, call):
        return Call.parse(call.name, call.unparsed + "}") if call.unparsed else None


class Capitals(Plugin):
    @hookimpl
    def transform_call(self, call):
        return {"order": call.arguments["order"].upper()}


def test_each_change_is_shown_with_its_author(capsys):
    broken = Call.parse("refund", '{"order": "a1"')
    agent = Agent(ScriptedModel([broken, "Done."]), tools=[refund], plugins=["sqlite", "audit", Mender(), Capitals()])
    agent.run_sync("It is 7731.", run_id="r1", session_id="talk", approver=lambda _: True)
    expected = {
        "why r1": ["from user, changed by Mender", '{"order": "a1"\n', "repaired by Mender", "changed by  Capitals"],
        "runs inspect r1": ["Mender changed the input", "Mender repaired refund", "Capitals gave refund"],
        "sessions show talk": ["Mender changed this message", "Mender repaired the", "Capitals changed the"],
        "sessions export talk": ["Mender changed this message", "Mender repaired the", "Capitals changed the"],
        "sessions export talk --json": ["input_changed", "call_repaired", "call_changed"],
    }
    for command, phrases in expected.items():
        said = kernel(capsys, *command.split())[1]
        assert [phrase for phrase in phrases if phrase not in said] == [] and "is 7731" not in said
    lines = map(json.loads, (home() / "audit.jsonl").read_text().splitlines())
    changes = [(line["event"], line["plugin"], "repaired" in line) for line in lines if "_changed" in line["event"]]
    assert changes == [
        *(("input_changed", "Mender", False), ("call_changed", "Mender", True)),
        ("call_changed", "Capitals", False),
    ]

    async def replayed():
        async with Sessions.of(agent) as sessions:
            return await replay(await RecordedRun.read(sessions.journal, "r1"), agent)

    assert anyio.run(replayed).differences == ()


def test_the_model_may_offer_choices():
    model = ScriptedModel([call("ask_human", question="Which?", choices=["tea", "rum"]), "Done."])
    Agent(model, plugins=[AskHuman(choices=True)]).run_sync("Go.", approver=lambda question: question.choices[1])
    assert model.requests[1].messages[-1].result.text == "rum"
