"""What a child gets is the same for a sub-agent, a job, a holder and a member."""

import pytest

from seamline import Agent, ConfigError, File, Image, events, tool
from seamline.testing import ScriptedModel, call
from seamline_compaction import Compaction
from seamline_subagents import Subagent, Subagents, Team
from support.kit import drain, plugin
from support.trees import script

pytestmark = pytest.mark.anyio
TEAMS = ["sequential", "pipeline", "parallel", "hierarchical"]
ATTACHED = [Image("aGk=", "image/png"), File("aGk=", "text/plain", "a.txt")]


@pytest.fixture
def anyio_backend():
    return "asyncio"


def parent_of(kind, child, reply=lambda request: "Done.", plugins=(), **arguments):
    """One model serves all. It hands the work to the child, whose instructions mark its requests."""
    asked = []
    first = {
        "agent": call("child", task="Work."),
        "job": call("job_start", agent="child", task="Work."),
        "holder": call("transfer_to_child"),
        "hierarchical": call("child", task="Work."),
    }

    def respond(request):
        if "Child." in request.instructions:
            asked.append(request)
            return reply(request)
        return first.get(kind, "Draft.") if len(request.messages) == 1 else "Done."

    if kind in TEAMS:
        way = Team(formation=kind, members={"before": {}, "child": child})
    else:
        way = Subagents(**{"handoffs" if kind == "holder" else "agents": {"child": child}}, background=kind == "job")
    return Agent(ScriptedModel(respond), plugins=[*plugins, way], **arguments), asked


@pytest.mark.parametrize("kind", ["agent", "job", "holder", *TEAMS])
async def test_a_child_gets_the_model_settings_user_attachments_and_compaction(kind):
    seen = []
    probe = plugin(instructions=lambda run: seen.append((run.user, run.deps, run.agent.plugins["compaction"])))
    child = Agent(instructions="Child.", settings={"max_tokens": 99}, plugins=[probe])
    compaction = Compaction(keep_turns=2)
    agent, asked = parent_of(kind, child, plugins=[compaction], settings={"temperature": 0.25, "max_tokens": 5})
    await agent.run(["Look.", *ATTACHED], user="ann", deps="shop")
    assert (asked[0].settings.temperature, asked[0].settings.max_tokens) == (0.25, 99)
    assert [part for part in asked[0].messages[-1].parts if part in ATTACHED] == ATTACHED
    assert seen == [("ann", "shop", compaction)]


async def test_a_child_keeps_its_own_compaction_and_may_go_without_attachments():
    seen, own = [], Compaction(keep_turns=9)
    probe = plugin(instructions=lambda run: seen.append(run.agent.plugins["compaction"]))
    child = Subagent(agent=Agent(instructions="Child.", plugins=[probe, own]), attachments=False)
    agent, asked = parent_of("agent", child, plugins=["compaction"])
    await agent.run(["Look.", *ATTACHED])
    assert seen == [own] and len(asked[0].messages[0].parts) == 1


@pytest.mark.parametrize(
    ("kind", "for_the_run"), [("holder", True), *((kind, given) for kind in TEAMS for given in (False, True))]
)
async def test_a_turn_limit_binds_those_who_take_the_runs_turns(kind, for_the_run):
    child = Agent(instructions="Child.", tools=[tool(lambda: "More.", name="dig")])
    limit = {"max_turns": 3}
    agent, asked = parent_of(kind, child, lambda request: call("dig"), **({} if for_the_run else limit))
    await agent.run("Go.", **(limit if for_the_run else {}))
    assert len(asked) == 3


def test_a_team_with_tools_is_refused():
    with pytest.raises(ConfigError, match=r"has tools \(dig\), but only its members call any"):
        Team(members={"a": {}}).as_agent(tools=[tool(lambda: "", name="dig")])


@pytest.mark.parametrize("name", ["clerk", "job_start"])
async def test_each_child_names_the_call_that_it_works_for(name):
    more = {"agent": "clerk"} if name == "job_start" else {}
    model = script([call(name, task=task, **more) for task in "ab"], "Done.")
    clerk = Agent(ScriptedModel(lambda request: request.messages[0].text))
    seen = await drain(Agent(model, plugins=[Subagents(agents={"clerk": clerk}, background=True)]).stream("Go."))
    tasks = {e.call_id: e.arguments["task"] for e in seen if isinstance(e, events.ToolStarted) and e.name == name}
    assert {e.parent_call_id: e.text for e in seen if isinstance(e, events.TextDelta) and e.path} == tasks
