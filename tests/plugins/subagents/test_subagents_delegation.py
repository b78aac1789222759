"""Agents as tools."""

import json

import anyio
import pytest
from pydantic import BaseModel

from seamline import Agent, ConfigError, Deny, ModelError, PolicyChanged, Usage, events, tool
from seamline.cli import main
from seamline.journal import inspect_run
from seamline.testing import ScriptedModel, call, say
from seamline_budget import Budget
from seamline_subagents import Handoff, Subagent, Subagents
from support.commands import kernel
from support.kit import approve, drain, plugin, results, texts
from support.trees import echo, script

pytestmark = pytest.mark.anyio


class Verdict(BaseModel):
    score: int


def boss(turns, *plugins, options=None, **agents):
    return Agent(script(*turns), plugins=[*plugins, Subagents(agents=agents, **options or {})])


async def test_a_child_has_its_own_context_and_typed_output_and_is_counted_once():
    model = ScriptedModel(['{"score": 7}'])
    reviewer = Subagent(agent=Agent(model, instructions="Judge.", output_type=Verdict), description="Scores code.")
    agent = boss([call("reviewer", task="Score a.py"), echo], reviewer=reviewer)
    seen = await drain(agent.stream("A private remark."))
    result = seen[-1].result
    assert json.loads(result.output) == {"score": 7}
    assert texts(model.requests[0]) == ["Score a.py"]
    assert (result.usage.input_tokens, result.usage.requests) == (30, 3)
    assert {event.path for event in seen if isinstance(event, events.TextDelta)} == {(), ("reviewer",)}
    assert sum(event.usage.input_tokens for event in seen if isinstance(event, events.UsageCounted)) == 30
    assert sum(isinstance(event, events.Finished) for event in seen) == 1


async def test_children_run_side_by_side_and_one_failure_is_a_result():
    arrived, everyone = [], anyio.Event()

    async def reply(request):
        arrived.append(task := echo(request))
        if len(arrived) == 3:
            everyone.set()
        await everyone.wait()
        return ModelError("the server is down") if task == "b" else task.upper()

    result = await boss([[call("w", task=task) for task in "abc"], "ok"], w=Agent(ScriptedModel(reply))).run("go")
    first, second, third = results(result)
    assert (first.text, third.text, result.output) == ("A", "C", "ok")
    assert second.is_error and "w failed: the server is down" in second.text


async def test_a_stopped_child_and_an_empty_task_are_results():
    restless = Agent(script(call("missing")), max_turns=2)
    stopped, empty = results(await boss([[call("w", task="x"), call("w", task=" ")], "ok"], w=restless).run("go"))
    assert "w was stopped: max_turns (2)" in stopped.text and "task is empty" in empty.text


async def test_a_grandchild_passes_the_first_agents_gate():
    done = []
    inner = Agent(script(call("wipe"), echo), tools=[tool(lambda: done.append(1), name="wipe")])
    gate = plugin(before_tool_call=lambda call: Deny("never") if call.name == "wipe" else None)
    middle = boss([call("inner", task="x"), echo], inner=inner)
    result = await boss([call("middle", task="x"), echo], gate, middle=middle).run("go")
    assert (result.output, done) == ("Denied by Probe: never", [])


async def test_an_agent_that_delegates_to_itself_ends_at_the_depth_limit():
    result = await boss([call("me", task="x"), echo], options={"max_depth": 2}, me="self").run("go")
    assert "agent > me > me > me is deeper than subagents.max_depth (2)" in result.output


async def test_the_limit_on_number_covers_descendants():
    model = script("leaf")
    middle = boss([[call("leaf", task=task) for task in "abcd"], echo], leaf=Agent(model))
    result = await boss([call("middle", task="x"), echo], options={"max_children": 3}, middle=middle).run("go")
    assert "max_children (3)" in result.output and len(model.requests) == 2


async def test_an_approval_pauses_the_tree_and_siblings_do_not_run_again():
    done, sibling = [], script("quick")
    refund = tool(lambda: done.append(1), name="refund", needs_approval=True)
    agent = boss(
        [[call("till", task="x"), call("quick", task="x")], "ok"],
        options={"max_children": 2},
        till=Agent(script(call("refund"), "refunded"), tools=[refund]),
        quick=Agent(sibling),
    )
    paused = await agent.run("go")
    assert ([(q.path, q.tool) for q in paused.questions], done) == ([(("till",), "refund")], [])
    result = await agent.resume(paused.run_id, approve(paused))
    assert [r.text for r in results(result)] == ["refunded", "quick"]
    assert (done, len(sibling.requests), result.usage.requests) == ([1], 1, 5)


async def test_a_changed_child_is_a_changed_policy():
    def build(instructions):
        worker = Subagent(agent=Agent(script("x"), instructions=instructions), needs_approval=True)
        return [Subagents(agents={"w": worker})]

    agent = Agent(script(call("w", task="x"), "ok"), plugins=build("Be kind."))
    paused = await agent.run("go")
    with pytest.raises(PolicyChanged, match="Be rude"):
        await agent.clone(plugins=build("Be rude.")).resume(paused.run_id, approve(paused))


async def test_cancelling_the_parent_cancels_its_children():
    agent = boss([call("w", task="x")], w=Agent(ScriptedModel(lambda request: anyio.sleep_forever())))
    async for event in (stream := agent.stream("go")):
        if isinstance(event, events.Started) and event.path:
            child = event.run_id
            stream.cancel()
    assert stream.result.status == (await inspect_run(await agent.journal(), child)).status == "cancelled"


async def test_a_child_spends_from_its_parents_budget():
    parent = ScriptedModel([call("w", task="x"), "never"], usage=Usage(200, 100))
    child = Agent(ScriptedModel([say("dear", usage=Usage(800, 100))]))
    result = await Agent(parent, plugins=[Budget(max_tokens=1000), Subagents(agents={"w": child})]).run("go")
    assert (result.status, len(parent.requests)) == ("stopped", 1)
    assert result.usage.input_tokens + result.usage.output_tokens == 1200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agents": {"two words": Agent()}}, "letters, digits"),
        ({"agents": {"job_wait": Agent()}}, "one of this plugin's tools"),
        ({"agents": {"a": Agent()}, "handoffs": {"a": Agent()}}, "both agents and handoffs"),
        ({"agents": {"a": {"fiel": "a.toml"}}}, "fiel"),
        ({"agents": {"a": {"descripton": "x"}}}, "Did you mean 'description'"),
        ({"agents": {"a": {"agent": Agent(), "file": "a.toml"}}}, "leave out file"),
        ({"agents": {"a": "missing.toml"}}, "missing.toml"),
        ({"agents": {"a": 3}}, "not an agent"),
        ({"handoffs": {"a": Handoff(agent=Agent(), to=["b"])}}, "names 'b'"),
        ({"handoffs": {"a": {"filter": "txet"}}}, "'text', 'last'"),
        ({"background": True}, "needs an agent"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        Subagents(**options)


def test_files_that_include_each_other_are_named(tmp_path):
    (tmp_path / "a.toml").write_text('[plugins.subagents.agents.b]\nfile = "b.toml"')
    (tmp_path / "b.toml").write_text('[plugins.subagents.handoffs.a]\nfile = "a.toml"')
    with pytest.raises(ConfigError, match=r"a\.toml -> b\.toml -> a\.toml"):
        Agent.from_file(tmp_path / "a.toml")


SHOP = """
from seamline import Plugin, hookimpl, tool
from seamline.testing import ScriptedModel, call

@tool(needs_approval=True)
def refund() -> str:
    return "refunded"

def reply(request):
    last = request.messages[-1]
    if last.role == "tool":
        return last.text
    return call("refund") if request.instructions == "Refund." else call("till", task="A1")

class Script(Plugin):
    @hookimpl
    def models(self):
        return {"script": ScriptedModel(reply)}
"""


def test_a_child_from_a_file_has_its_parents_model_and_is_approved_from_another_process(tmp_path, capsys):
    (tmp_path / "delegating_shop.py").write_text(SHOP)
    (tmp_path / "till.toml").write_text('instructions = "Refund."\ntools = ["delegating_shop:refund"]')
    (file := tmp_path / "shop.toml").write_text(
        'model = "script"\n[plugins."delegating_shop:Script"]\n[plugins.sqlite]\n'
        '[plugins.subagents.agents.till]\nfile = "till.toml"\ndescription = "Refunds orders."'
    )
    with pytest.raises(SystemExit, match="3"):
        main(["run", "-f", str(file), "--run-id", "r", "go"])
    assert "till" in capsys.readouterr().err
    assert kernel("approve", "r", "-f", file, "--json").json["output"] == "refunded"
