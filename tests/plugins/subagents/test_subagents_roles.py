"""The plugins find each other by role, and pass on the arguments that really ran."""

import pytest

from seamline import Agent, ConfigError
from seamline.testing import ScriptedModel, call
from seamline_subagents import Job, Subagents, Team
from support.kit import plugin, results


class Desk(Subagents):
    pass


async def test_a_subclass_hands_over_twice():
    billing, refunds = Agent(ScriptedModel([call("transfer_to_refunds")])), Agent(ScriptedModel(["Paid.", "Bye."]))
    agent = Agent(
        ScriptedModel([call("transfer_to_billing")]), plugins=[Desk(handoffs={"billing": billing, "refunds": refunds})]
    )
    first = await agent.run("Refund me.")
    assert (first.output, (await agent.run("Thanks.", session_id=first.session_id)).output) == ("Paid.", "Bye.")


async def test_a_subclass_keeps_its_limits():
    desk = Desk(agents={"clerk": Agent(ScriptedModel(["Done."]))}, max_children=1)
    result = await Agent(
        ScriptedModel([call("clerk", task="a"), call("clerk", task="b"), "Done."]), plugins=[desk]
    ).run("Go.")
    assert "max_children" in results(result)[1].text


async def test_a_job_gets_its_task_as_a_plugin_changed_it():
    clerk = ScriptedModel(["Done."])
    careful = plugin(
        transform_call=lambda call: {**call.arguments, "task": "Be careful."} if call.name == "job_start" else None
    )
    model = ScriptedModel([call("job_start", agent="clerk", task="Hurry."), "Waiting.", "Done."])
    agent = Agent(model, plugins=[Desk(agents={"clerk": Agent(clerk)}, background=True), careful])
    result = await agent.run("Go.")
    assert clerk.requests[0].messages[0].text == "Be careful."
    assert [job.task for job in await Job.read(await agent.journal(), result.session_id)] == ["Be careful."]


def test_a_team_and_another_loop_are_refused_together():
    with pytest.raises(ConfigError, match="both replace the loop"):
        Team(members={"a": {}}).as_agent(plugins=[plugin(wrap_run=lambda run: None)])
