"""What plugins for several agents build on: agents as options, inherited models, the foreground and key spaces."""

import anyio
import pytest

from seamline import (
    Agent,
    ConfigError,
    Finish,
    ModelError,
    Plugin,
    PolicyChanged,
    Run,
    agent_folder,
    events,
    hookimpl,
    tool,
)
from seamline.journal import cancel_run, inspect_run
from seamline.testing import ScriptedModel, call
from support.kit import approve, plugin, results, texts

PLUGIN = """
from pathlib import Path
from pydantic import Field
from seamline import Agent, Plugin, agent_folder

class Holder(Plugin):
    child: Agent
    folder: Path = Field(default_factory=agent_folder)
"""


class Relay(Plugin):
    child: Agent
    foreground: bool = False

    @hookimpl
    async def wrap_run(self, run):
        child = await run.spawn("only", self.child, await run.accept_input(), foreground=self.foreground)
        result = await child.wait()
        return Finish(result.output if result.status == "completed" else result.status)


def holding(folder, name, child):
    (folder / "holders.py").write_text(PLUGIN)
    (folder / name).write_text(f'model = "openai:m"\n[plugins."holders:Holder"]\nchild = {child}\n')
    return folder / name


def test_an_option_loads_an_agent_from_beside_its_file(tmp_path, monkeypatch):
    monkeypatch.setenv("SEAMLINE_MODEL", "openai:not-for-children")
    (tmp_path / "inner.toml").write_text('instructions = "Review."\nmax_turns = 3\n')
    holder = Agent.from_file(holding(tmp_path, "a.toml", '{file = "inner.toml", max_turns = 7}')).plugins["Holder"]
    assert (holder.child.name, holder.child.model, holder.child.max_turns) == ("inner", None, 7)
    assert list(holder.child.plugins) == ["agent"]
    assert holder.folder == tmp_path != agent_folder()


def test_agent_files_that_include_each_other_are_named(tmp_path):
    holding(tmp_path, "b.toml", '"a.toml"')
    with pytest.raises(ConfigError, match=r"include each other: a\.toml -> b\.toml -> a\.toml"):
        Agent.from_file(holding(tmp_path, "a.toml", '"b.toml"'))


def test_a_variable_in_an_agents_table_is_recorded_unexpanded(tmp_path, monkeypatch):
    monkeypatch.setenv("PLACE", "hush-hush")
    agent = Agent.from_file(holding(tmp_path, "a.toml", '{plugins.sqlite.path = "${PLACE}.db"}'))
    assert "hush-hush" in str(agent.plugins["Holder"].child.plugins["sqlite"].path)
    assert "hush-hush" not in str(agent.describe(unused=False))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (7, "not an agent"),
        ({"modle": "x"}, "Did you mean 'model'"),
        ("os:getcwd", "not an Agent"),
        ("no.toml", "no.toml"),
    ],
)
def test_what_is_no_agent_is_refused(source, message):
    with pytest.raises(ConfigError, match=message):
        Relay(child=source)


async def test_a_child_without_a_model_has_its_parents():
    model = ScriptedModel(["from below"])
    grandchild = Agent(instructions="Below.")
    result = await Agent(model, plugins=[Relay(child=Agent(plugins=[Relay(child=grandchild)]))]).run("go")
    assert (result.output, model.requests[0].instructions, result.usage.requests) == ("from below", "Below.", 1)
    assert grandchild.model is None


async def test_a_childs_changed_policy_is_noticed_before_the_answer_is_stored():
    child = Agent(ScriptedModel([call("pay"), "paid"]), tools=[tool(lambda: "ok", name="pay", needs_approval=True)])
    agent = Agent(plugins=[Relay(child=child)])
    paused = await agent.run("go")
    changed = agent.clone(plugins=[Relay(child=child.clone(instructions="Pay twice."))])
    with pytest.raises(PolicyChanged, match="Pay twice"):
        await changed.resume(paused.run_id, approve(paused))
    assert (await inspect_run(await agent.journal(), paused.run_id)).questions == paused.questions


@pytest.mark.parametrize("foreground", [True, False])
async def test_steering_reaches_a_child_in_the_foreground_once(foreground):
    async def work():
        stream.steer("in blue")

    model = ScriptedModel([call("work"), call("pay"), "done"])
    child = Agent(model, tools=[work, tool(lambda: "ok", name="pay", needs_approval=True)])
    middle = Agent(plugins=[Relay(child=child, foreground=True)])
    agent = Agent(plugins=[Relay(child=middle, foreground=foreground)])
    paused = await (stream := agent.stream("go")).wait()
    assert (await agent.resume(paused.run_id, approve(paused))).output == "done"
    assert texts(model.requests[-1]).count("in blue") == foreground


async def test_a_child_can_be_cancelled_alone():
    async def dawdle(run: Run):
        await cancel_run(await agent.journal(), run.id)
        await anyio.sleep_forever()

    agent = Agent(plugins=[Relay(child=Agent(ScriptedModel([call("dawdle")]), tools=[dawdle]))])
    seen = [event async for event in agent.stream("go")]
    assert [e.result.status for e in seen if isinstance(e, events.ChildFinished)] == ["cancelled"]
    assert seen[-1].result.output == "cancelled"


async def test_a_paused_child_can_be_cancelled_alone():
    child = Agent(ScriptedModel([call("pay")]), tools=[tool(lambda: "ok", name="pay", needs_approval=True)])
    agent = Agent(plugins=[Relay(child=child)])
    paused = await agent.run("go")
    await cancel_run(await agent.journal(), paused.questions[0].run_id)
    assert (await agent.resume(paused.run_id)).output == "cancelled"


async def test_keys_within_a_name_are_its_own():
    async def wrap_run(run):
        scopes = [run, run.within("a"), run.within("a/step"), run.within("a").within("step"), run.within("a")]
        values = [await scope.step("x", lambda n=n: n) for n, scope in enumerate(scopes)]
        return Finish([values, len({scope.idempotency_key for scope in scopes})])

    assert (await Agent(plugins=[plugin(wrap_run=wrap_run)]).run("go")).output == [[0, 1, 2, 3, 1], 4]


@pytest.mark.parametrize("listed", [1, -1], ids=["listed last", "listed first"])
async def test_an_innermost_hook_runs_inside_a_childs_own_and_takes_no_other_along(listed):
    order = []

    def wrapper(name):
        async def wrap_tool_call(call_next):
            order.append(name)
            return await call_next()

        return wrap_tool_call

    model = ScriptedModel([call("look"), "done"])
    child = Agent(model, tools=[tool(lambda: "seen", name="look")], plugins=[plugin(wrap_tool_call=wrapper("child"))])
    outer = plugin("Outer", inherit=True, wrap_tool_call=wrapper("outer"))
    inner = plugin("Inner", inherit="innermost", wrap_tool_call=wrapper("inner"))
    await Agent(plugins=[*[outer, inner][::listed], Relay(child=child)]).run("go")
    assert (order, results(model.requests[1])[0].text) == (["outer", "child", "inner"], "seen")


async def test_a_child_in_the_foreground_that_failed_is_resumed_with_its_parent():
    async def wrap_run(run):
        result = await (await run.spawn("only", child, await run.accept_input(), foreground=True)).wait()
        run.state["details"] = {"child": result.status}
        return Finish(result.output)

    child = Agent(model := ScriptedModel([ModelError("down"), "up"]))
    agent = Agent(plugins=[plugin(wrap_run=wrap_run)])
    failed = await agent.stream("go").wait()
    result = await agent.resume(failed.run_id)
    assert (failed.details, result.details) == ({"Probe": {"child": "failed"}}, {"Probe": {"child": "completed"}})
    assert (result.output, model.requests[1].messages[0].author) == ("up", "user")


async def test_an_output_that_a_hook_gives_after_a_call_joins_the_conversation():
    finish = plugin("Closer", turn_end=lambda: Finish("enough"))
    agent = Agent(ScriptedModel([call("look")]), tools=[tool(lambda: "seen", name="look")], plugins=[finish])
    last = (await agent.run("go")).messages[-1]
    assert (last.role, last.text, last.author) == ("assistant", "enough", "Closer")


async def test_steering_that_a_run_never_read_goes_to_the_sessions_next():
    async def work():
        stream.follow_up("in blue")

    agent = Agent(plugins=[Relay(child=Agent(ScriptedModel([call("work"), "done"]), tools=[work]))])
    await (stream := agent.stream("go", session_id="s")).wait()
    later = await agent.clone(model=ScriptedModel(["first", "second"]), plugins=[]).run("more", session_id="s")
    assert texts(later)[-4:] == ["more", "first", "in blue", "second"]


async def test_a_runs_max_turns_reaches_a_child_in_the_foreground():
    child = Agent(model := ScriptedModel(lambda request: call("look")), tools=[tool(lambda: "seen", name="look")])
    await Agent(plugins=[Relay(child=child, foreground=True)]).run("go", max_turns=3)
    assert len(model.requests) == 3


async def test_steering_that_a_child_took_is_stored_as_passed_on_and_what_came_too_late_goes_to_the_next():
    async def wrap_run(run):
        await run.accept_input()
        stream.steer("early")
        for child in children:
            await (await run.spawn(child.name, child, "go", foreground=True)).wait()
            stored.append(sum(bool(getattr(entry, "passed_to", "")) for entry in await run.entries()))
        return Finish()

    async def steer_late(call_next):
        result = await call_next()
        stream.steer("late")
        return result

    stored, model = [], ScriptedModel(lambda request: "ok")
    children = [Agent(model, name="a", plugins=[plugin(wrap_run=steer_late)]), Agent(model, name="b")]
    await (stream := Agent(plugins=[plugin(wrap_run=wrap_run)]).stream("go")).wait()
    assert ([texts(request) for request in model.requests], stored) == ([["go", "early"], ["go", "late"]], [1, 2])
