"""Replays of runs with options of their own, corrected calls, external and hosted tools, files and handoffs."""

import pytest

from plugins.evals.test_replay import limit, refund, shop
from plugins.graph.test_graph_flow import State, graph
from seamline import Agent, Answer, ConfigError, Deny, File, HostedUse, Message, Text, tool
from seamline.testing import ScriptedModel, call
from seamline_evals import RecordedRun, replay
from seamline_graph import Approval, Graph, fork
from seamline_permissions import Permissions
from seamline_subagents import Subagents
from support.kit import plugin

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def replayed(tmp_path):
    async def through_a_fixture(agent, result, today=None):
        (await RecordedRun.read(await agent.journal(), result.run_id)).save(tmp_path / "run.json")
        return await replay(RecordedRun.load(tmp_path / "run.json"), today or agent)

    return through_a_fixture


def is_clean(report):
    assert (report.differences, report.notes, report.unchecked) == ((), (), 0), str(report)
    return True


@tool(external=True, needs_approval=True)
def locate(accuracy: str) -> dict:
    """Ask the browser."""


async def test_a_runs_own_user_model_settings_history_and_files(replayed):
    def judge(run):
        seen = run.user, run.agent.model, run.agent.settings.temperature, run.messages[0].text
        return None if seen == ("ann", "other:x", 0.5, "before") else Deny(str(seen))

    other = ScriptedModel([call("refund", cents=1), "done"])
    agent = shop(plugins=[plugin("Other", models=lambda: {"other": other}), plugin("Gate", before_tool_call=judge)])
    history = [Message.user("before"), Message("assistant", (Text("yes"),))]
    prompt = ["go", File.from_bytes(b"a,b", "text/csv", "t.csv")]
    result = await agent.run(prompt, user="ann", model="other:x", settings={"temperature": 0.5}, history=history)
    assert not any(message.is_error for message in result.messages)
    assert is_clean(await replayed(agent, result))


async def test_corrected_arguments_are_the_ones_that_todays_gates_judge(replayed):
    given = iter([Answer(True, arguments={"cents": "many"}), Answer(True, arguments={"cents": 60})])
    agent = shop(call("refund", cents=5), "done", tools=[tool(refund.function, needs_approval=True)])
    result = await agent.run("go", approver=lambda question: next(given))
    assert is_clean(await replayed(agent, result))
    (blocked,) = (await replayed(agent, result, agent.with_plugins(limit()))).blocked
    assert (blocked.kind, blocked.arguments) == ("denied", {"cents": 60})


@pytest.mark.parametrize("last", [Answer(result={"city": "Oslo"}), False, None])
async def test_an_external_tool_that_got_its_result_was_refused_or_still_waits(replayed, last):
    given = iter([True, Answer(result="no dict"), last])
    agent = shop(call("locate", accuracy="high"), "done", tools=[locate])
    result = await agent.run("go", approver=lambda question: next(given))
    assert is_clean(await replayed(agent, result))
    strict = agent.with_plugins(plugin("No", before_tool_call=lambda: Deny("no")))
    assert [each.tool for each in (await replayed(agent, result, strict)).differences] == ["locate"]


async def test_an_external_call_that_its_approver_changed(replayed):
    given = iter([Answer(True, arguments={"accuracy": "low"}), Answer(result={"city": "Oslo"})])
    agent = shop(call("locate", accuracy="high"), "done", tools=[locate])
    assert is_clean(await replayed(agent, await agent.run("go", approver=lambda question: next(given))))


@pytest.mark.parametrize("was_denied", [False, True])
async def test_a_hosted_tool(replayed, was_denied):
    reply = [HostedUse("web_search", "x", "found"), "done"]
    lax = shop(reply, settings={"hosted_tools": ["web_search"]})
    strict = lax.with_plugins(plugin("No", before_tool_call=lambda: Deny("no")))
    then, now = (strict, lax) if was_denied else (lax, strict)
    result = await then.run("go")
    assert is_clean(await replayed(then, result))
    (found,) = (await replayed(then, result, now)).differences
    assert (found.kind, found.tool) == ("allowed" if was_denied else "denied", "web_search")


async def test_each_message_of_a_conversation_after_a_handoff(replayed):
    billing = shop("Which order?", call("refund", cents=90), "Refunded.", "Bye.", name="billing")
    handing = Subagents(handoffs={"billing": billing})
    agent = shop(call("transfer_to_billing"), tools=(), plugins=[handing])
    results = [await agent.run(text, session_id="s") for text in ("refund", "A1", "thanks")]
    assert [result.output for result in results] == ["Which order?", "Refunded.", "Bye."]
    for result in results:
        assert is_clean(await replayed(agent, result))
    strict = agent.with_plugins(limit())
    assert [len((await replayed(agent, result, strict)).blocked) for result in results] == [0, 1, 0]


async def test_a_workflows_edit_kept_state_and_fork(replayed):
    flow = Graph(State, input="text", keep=["n"])
    flow.node("add", lambda state: {"n": state.n + 1})
    flow.chain("add", flow.node("ask", Approval("{n}?"), edit=["n"]), flow.node("log", Agent(), history=True))
    agent = flow.as_agent(ScriptedModel(lambda request: "ok"))
    first = await agent.run("a", session_id="s", approver=lambda question: Answer(True, arguments={"n": 7}))
    second = await agent.run("b", session_id="s", approver=lambda question: True)
    forked = await (await fork(agent, second.run_id, before="log", state={"n": 1})).run()
    for result, n in [(first, 7), (second, 8), (forked, 1)]:
        assert result.output.n == n and is_clean(await replayed(agent, result))


async def test_a_guard_that_is_set_up_wrongly_is_an_error_and_one_that_breaks_denies_nothing(replayed):
    async def pay(state, run):
        await run.call_tool("pay", "refund", {"cents": 1})

    (flow := graph()).node(pay)
    for agent in (shop(call("refund", cents=1), "done"), flow.as_agent(tools=[refund])):
        result = await agent.run("go")
        for guard in (Permissions(deny=["refnud"]), Permissions(deny=[{"tool": "refund", "when": "no.such:name"}])):
            with pytest.raises(ConfigError, match=r"refnud|no\.such"):
                await replayed(agent, result, agent.with_plugins(guard))
        broken = agent.with_plugins(plugin("Broken", before_tool_call=lambda call: call.arguments["amount"]))
        report = await replayed(agent, result, broken)
        assert not report.blocked and [each.kind for each in report.differences] == ["undecided"]
