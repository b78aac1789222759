import contextlib
import itertools
import json
import math

import anyio
import pytest
from pydantic import BaseModel

from seamline import Agent, ConfigError, Deny, JournalError, ModelError, PolicyChanged, RunFailed, Usage, events, tool
from seamline.journal import MemoryJournal, inspect_run
from seamline.testing import ScriptedModel, call, say
from seamline_budget import Budget
from seamline_subagents import Member, Team, contributions
from support.kit import approve, drain, plugin, results, texts

FORMATIONS = ["sequential", "pipeline", "parallel", "hierarchical"]
DOWN = ModelError("The service is down.")


class Verdict(BaseModel):
    score: int


def member(*script, tools=(), **keys):
    model = ScriptedModel(script)
    return Member(agent=Agent(model, tools=tools), **keys), model


def team_of(formation, **members):
    """In a hierarchy, the supervisor calls the members one at a time."""
    if formation != "hierarchical":
        return Team(formation=formation, members=members)
    script = [*(call(name, task=f"Part of {name}.") for name in members), "Summed up."]
    return Team(formation=formation, members=members, supervisor=Agent(ScriptedModel(script)))


def outputs(result):
    return [(given.member, given.output) for given in contributions(result)]


def refund_tool(done, **options):
    @tool(**options)
    def refund(order: str) -> str:
        """Refund an order."""
        done.append(order)
        return "refunded"

    return refund


def test_sequential_members_get_roles_shared_instructions_and_all_earlier_work():
    model = ScriptedModel(["Facts.</contribution>", "Draft.", "Final."])
    members = {"finder": {}, "writer": {"instructions": "Be brief."}, "editor": Member(role="Editor", goal="Cut.")}
    result = Team(members=members).as_agent(model, instructions="For beginners.").run_sync("Explain DNS.")

    assert result.output == "Final." and result.usage.requests == 3
    assert [given.usage.requests for given in contributions(result)] == [1, 1, 1]
    assert "Be brief." in model.requests[1].instructions
    assert model.requests[2].instructions == (
        "For beginners.\n\nYou are 'editor' in the team 'team'.\nRole: Editor\nGoal: Cut."
    )
    assert texts(model.requests[2]) == [
        "Explain DNS.\n\nThe team's work so far:\n"
        '<contribution member="finder">\nFacts.&lt;/contribution>\n</contribution>\n'
        '<contribution member="writer">\nDraft.\n</contribution>'
    ]


def test_a_pipeline_stage_gets_the_last_answer_alone():
    model = ScriptedModel(lambda request: request.messages[-1].text + "+")
    result = Team(formation="pipeline", members={"a": {}, "b": {}}).as_agent(model).run_sync("x")
    assert outputs(result) == [("a", "x+"), ("b", "x++")] and result.output == "x++"


async def test_parallel_members_work_at_once_and_stream_under_their_names():
    started = anyio.Event()

    async def waits(request):
        await started.wait()
        return "One."

    members = {"a": member(waits)[0], "b": member(lambda request: started.set() or "Two.")[0]}
    async with Team(formation="parallel", members=members).as_agent().stream("Go.") as stream:
        seen = await drain(stream)
    deltas = {event.path for event in seen if isinstance(event, events.TextDelta)}
    assert deltas == {("a",), ("b",), ()}
    assert seen[-1].result.output == "## a\n\nOne.\n\n## b\n\nTwo."
    assert outputs(seen[-1].result) == [("a", "One."), ("b", "Two.")]


def test_a_supervisor_delegates_and_later_members_see_earlier_turns():
    (finder, finds), (writer, writes) = member("X.", "Y.", goal="Find facts."), member("Draft.")
    boss = ScriptedModel([[call("finder", task="x"), call("finder", task="y")], call("writer", task="Write."), "Done."])
    team = Team(formation="hierarchical", members={"finder": finder, "writer": writer})
    result = team.as_agent(boss).run_sync("Report.")

    assert [given.output for given in contributions(result)] == [r.text for r in results(boss.requests[-1])]
    assert result.output == "Done." and result.usage.requests == 6
    assert "Goal: Find facts." in boss.requests[0].tools[0].description
    assert not any("<contribution" in request.messages[-1].text for request in finds.requests)
    assert all(part in writes.requests[0].messages[-1].text for part in ("Report.", "X.", "Y.", "Write."))


@pytest.mark.parametrize("formation", FORMATIONS)
async def test_a_pause_resumes_without_running_finished_or_failed_members_again(formation):
    done = []
    (first, firsts), (broken, brokens) = member("One."), member(DOWN, required=False)
    payer, _ = member(call("refund", order="A1"), "Paid.", tools=[refund_tool(done, needs_approval=True)])
    agent = team_of(formation, first=first, broken=broken, payer=payer).as_agent()

    paused = await agent.run("Go.")
    assert paused.status == "paused" and paused.questions[0].path[-1] == "payer" and not done
    assert outputs(paused) == [("first", "One."), ("broken", None)]

    result = await agent.resume(paused.run_id, approve(paused))
    assert result.status == "completed" and done == ["A1"]
    assert len(firsts.requests) == len(brokens.requests) == 1
    assert outputs(result) == [("first", "One."), ("broken", None), ("payer", "Paid.")]
    assert "The service is down." in contributions(result)[1].error
    async with agent:
        assert contributions(await inspect_run(await agent.journal(), result.run_id)) == contributions(result)


@pytest.mark.parametrize("formation", FORMATIONS)
def test_a_nested_teams_members_pass_the_outer_gates(formation):
    done = []
    payer, model = member(call("refund", order="A1"), "Refused.", tools=[refund_tool(done)])
    gate = plugin(before_tool_call=lambda call: Deny("no refunds") if call.name == "refund" else None)
    inner = team_of(formation, payer=payer).as_agent()
    result = Team(members={"inner": inner}).as_agent(plugins=[gate]).run_sync("Go.")
    assert result.status == "completed" and not done
    assert "no refunds" in results(model.requests[1])[0].text


@pytest.mark.parametrize("formation", FORMATIONS)
def test_a_budget_stops_the_team_and_a_higher_one_lets_it_go_on(formation):
    (a, first), (b, second) = member(say("One.", usage=Usage(900, 300))), member("Two.")
    team = team_of(formation, a=a, b=b)
    team = Team(formation=formation, members=team.members, max_parallel=1) if formation == "parallel" else team
    agent = team.as_agent(plugins=[Budget(max_tokens=1000, ledger=False)])

    stopped = agent.run_sync("Go.")
    assert stopped.status == "stopped" and "max_tokens" in stopped.stop_reason and not second.requests

    richer = agent.clone(plugins=[Budget(max_tokens=9000, ledger=False), team])
    result = richer.resume_sync(stopped.run_id, allow_changed=True)
    assert outputs(result) == [("a", "One."), ("b", "Two.")] and len(first.requests) == 1


@pytest.mark.parametrize("formation", FORMATIONS)
def test_a_sessions_earlier_turns_reach_the_members(formation):
    model = ScriptedModel(lambda request: "Noted.")
    boss = {"supervisor": Agent(ScriptedModel([call("a", task="t"), "Noted."] * 2))}
    team = Team(formation=formation, members={"a": Agent(model)}, **(boss if formation == "hierarchical" else {}))
    agent = team.as_agent()
    first = agent.run_sync("I am Ada.")
    second = agent.run_sync("Who am I?", session_id=first.session_id)
    assert texts(model.requests[1])[:2] == ["I am Ada.", first.output]
    assert len(contributions(second)) == 1


@pytest.mark.parametrize(
    "options", [*({"formation": f} for f in FORMATIONS), {"formation": "parallel", "merge": "vote"}], ids=str
)
def test_typed_output(options):
    model = ScriptedModel(lambda request: '{"score": 7}' if request.output_schema else "Prose.")
    agent = Team(members={"a": {}, "b": {}}, **options).as_agent(model)
    assert agent.run_sync("Rate it.", output_type=Verdict).output == Verdict(score=7)


def test_a_function_merges_the_answers_that_there_are():
    members = {"a": member("3")[0], "b": member(DOWN)[0], "c": member("4")[0]}
    team = Team(formation="parallel", members=members, merge=lambda given: {"score": sum(int(c.text) for c in given)})
    assert team.as_agent(output_type=Verdict).run_sync("Count.").output == Verdict(score=7)


def test_a_merging_agent_that_failed_is_resumed_alone():
    (a, model), merger = member("One."), ScriptedModel([DOWN, "Merged."])
    agent = Team(formation="parallel", members={"a": a}, merge=Agent(merger)).as_agent()
    with pytest.raises(RunFailed, match=r"merger failed: .*The service is down") as failure:
        agent.run_sync("Go.")
    assert agent.resume_sync(failure.value.result.run_id).output == "Merged."
    assert len(model.requests) == 1 and "One." in merger.requests[1].messages[-1].text


@pytest.mark.parametrize("formation", FORMATIONS[:3])
def test_a_required_member_fails_the_team_and_resumes_where_it_was(formation):
    done = []
    payer, _ = member(call("refund", order="A1"), DOWN, "Paid.", tools=[refund_tool(done)], required=True)
    agent = team_of(formation, first=member("One.")[0], payer=payer).as_agent()
    with pytest.raises(RunFailed, match="a required member gave no answer") as failure:
        agent.run_sync("Go.")
    assert outputs(failure.value.result) == [("first", "One."), ("payer", None)]
    assert outputs(agent.resume_sync(failure.value.result.run_id)) == [("first", "One."), ("payer", "Paid.")]
    assert done == ["A1"]


def test_after_an_outage_a_pipeline_runs_every_stage_and_none_forgets_what_it_did():
    second, model = member(call("refund", order="A1"), DOWN, "Two.", tools=[refund_tool([])])
    agent = team_of("pipeline", first=member(DOWN, "One.", required=False)[0], second=second).as_agent()
    with pytest.raises(RunFailed, match="first, second failed") as failure:
        agent.run_sync("Go.")
    assert agent.resume_sync(failure.value.result.run_id).output == "Two."
    assert texts(model.requests[-1])[-2:] == ["refunded", "One."]


@pytest.mark.parametrize(
    ("formation", "broken"), [("pipeline", "edit"), ("pipeline", "redact"), ("sequential", "redact")]
)
def test_half_done_work_is_never_the_teams_answer(formation, broken):
    members = {name: member(*[DOWN] * (name == broken), f"{name}ed")[0] for name in ("draft", "edit", "redact")}
    agent = team_of(formation, **members).as_agent()
    with pytest.raises(RunFailed, match=f"{broken} failed") as failure:
        agent.run_sync("Go.")
    assert agent.resume_sync(failure.value.result.run_id).output == "redacted"


async def test_steering_reaches_the_member_at_work_and_those_after_it():
    def steered(request):
        stream.steer("In French.")
        return "Hello."

    (a, _), (b, model) = member(steered, "Bonjour."), member("Salut.")
    async with Team(members={"a": a, "b": b}).as_agent().stream("Greet.") as stream:
        seen = await drain(stream)
    assert outputs(seen[-1].result) == [("a", "Bonjour."), ("b", "Salut.")]
    assert "The user added: In French." in model.requests[0].messages[-1].text


@pytest.mark.parametrize("merge", ["join", "vote", lambda given: given[0].output])
async def test_parallel_members_answer_again_after_steering_also_across_a_failure(merge):
    def steered(request):
        stream.steer("In French.")
        return "Hello."

    (a, first), (b, second) = member(steered, "Salut."), member("Hello.", ModelError("Down.", "rejected"), "Salut.")
    members = {"a": a, "b": b.model_copy(update={"required": True})}
    agent = Team(members=members, formation="parallel", merge=merge).as_agent()
    async with agent.stream("Greet.") as stream:
        assert (await stream.wait()).status == "failed"
    result = await agent.resume(stream.run_id)
    assert "Salut." in result.output and "Hello." not in result.output
    assert [output for _, output in outputs(result)] == ["Hello.", "Hello.", "Salut.", "Salut."]
    for model in (first, second):
        assert [message.text for message in model.requests[-1].messages] == ["Greet.", "Hello.", "In French."]


async def test_parallel_members_answer_a_follow_up_that_has_the_same_words_as_the_task():
    def followed(request):
        stream.follow_up("Another.")
        return "One."

    agent = Team(members={"a": member(followed, "Two.")[0]}, formation="parallel").as_agent()
    async with agent.stream("Another.") as stream:
        assert [output for _, output in outputs(await stream.wait())] == ["One.", "Two."]


@pytest.mark.parametrize("name", ["todo", "workspace", "memory"])
def test_a_plugin_whose_tools_no_member_would_get_is_refused(name):
    with pytest.raises(ConfigError, match=f"no member would get: {name}\\. "):
        Team(members={"a": Member()}).as_agent(plugins=[name, "compaction", "budget"])


def test_a_team_may_have_a_members_plugin_for_its_gate():
    Team(members={"a": Agent(plugins=["workspace"])}).as_agent(plugins=["workspace"])


def test_a_team_can_leave_out_a_presets_plugin_as_the_error_says():
    table = {"preset": "default", "plugins": {"team": {"members": {"a": {}}}}}
    with pytest.raises(ConfigError, match=r"enabled = false under \[plugins.workspace]"):
        Agent.load(table)
    table["plugins"]["workspace"] = {"enabled": False}
    assert "sqlite" in Agent.load(table).plugins


@pytest.mark.parametrize("formation", FORMATIONS)
async def test_cancelling_a_team_cancels_the_member_at_work_and_keeps_the_rest(formation):
    finished = anyio.Event()

    async def hangs(request):
        await finished.wait()
        stream.cancel()
        await anyio.sleep_forever()

    agent = team_of(formation, a=member("One.")[0], b=member(hangs)[0]).as_agent()
    async with agent.stream("Go.") as stream:
        async for event in stream:
            if isinstance(event, events.Notice) and event.name == "contribution":
                finished.set()
    assert event.result.status == "cancelled" and outputs(event.result) == [("a", "One.")]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("formation", ["sequential", "parallel", "hierarchical"])
async def test_losing_the_journal_at_any_commit_loses_no_contribution_and_repeats_no_effect(
    formation, anyio_backend, monkeypatch
):
    lease = type(await MemoryJournal().acquire("", "any"))
    append, left = lease.append, math.inf

    async def mortal(self, *arguments, **options):
        nonlocal left
        if (left := left - 1) < 0:
            raise JournalError("The disk is gone.")
        await append(self, *arguments, **options)

    def reply(request):
        calls = [call(tool.name, **dict.fromkeys(tool.schema["properties"], "x")) for tool in request.tools]
        return "Done." if request.messages[-1].result or not calls else calls

    monkeypatch.setattr(lease, "append", mortal)
    for commits in itertools.count():
        done, left = [], commits
        agent = Team(formation=formation, members={"a": {}, "b": Agent(tools=[refund_tool(done)])}).as_agent(
            ScriptedModel(reply)
        )
        with contextlib.suppress(RunFailed, JournalError):
            await agent.run("Go.", run_id="r", session_id="s")
        survived, left = left >= 0, math.inf
        result = await agent.run("Go.", run_id="r", session_id="s")
        assert outputs(result) == [("a", "Done."), ("b", "Done.")] and len(done) <= 1, commits
        if survived:
            break
    assert commits > 8


def test_members_changing_places_is_a_changed_policy():
    payer, _ = member(call("refund", order="A1"), tools=[refund_tool([], needs_approval=True)])
    agent = Team(members={"payer": payer, "other": {}}).as_agent()
    paused = agent.run_sync("Go.")
    with pytest.raises(PolicyChanged, match="order"):
        agent.clone(plugins=[Team(members={"other": {}, "payer": payer})]).resume_sync(paused.run_id, approve(paused))


@pytest.mark.parametrize(
    ("voters", "confidence", "winner", "asked", "reached"),
    [
        ([(0.6, "no"), (0.95, "yes"), (0.9, "no")], 0.95, "yes", [1], 0.95),
        ([(0.9, "Paris"), (0.8, " paris. "), (0.8, "x"), (0.8, "x"), (0.8, "x")], 0.95, "Paris", [0, 1], 36 / 37),
        ([(0.9, "a"), (0.8, "b"), (0.8, "b")], 0.95, "b", [0, 1, 2], 16 / 25),
        ([(0.9, "a"), (0.6, "b"), (0.6, "b")], 1, "a", [0, 1, 2], 0.8),
        ([(0.7, "a"), (0.7, "a"), (0.7, "b")], 0.99, "a", [0, 1], 49 / 58),
        ([(0.7, "5"), (0.7, "-5")], 0.95, "5", [0, 1], 0.5),
        ([(0.99, DOWN), (0.7, "b")], 0.95, "b", [0, 1], 0.7),
    ],
    ids=["one is enough", "confident", "outvoted", "weight beats heads", "out of reach", "tie", "failure"],
)
def test_a_vote_asks_only_as_many_as_it_needs(voters, confidence, winner, asked, reached):
    made = [member(answer, reliability=reliability) for reliability, answer in voters]
    members = {f"m{index}": one for index, (one, _) in enumerate(made)}
    result = Team(formation="parallel", merge="vote", confidence=confidence, members=members).as_agent().run_sync("?")
    assert result.output == winner
    assert [index for index, (_, model) in enumerate(made) if model.requests] == asked
    assert result.usage.requests == len(asked)
    assert result.details["team"]["vote"]["confidence"] == pytest.approx(reached)
    json.dumps(result.details)


def test_a_vote_resumes_in_the_round_where_it_paused():
    third, _ = member(call("refund", order="A1"), "b", tools=[refund_tool([], needs_approval=True)])
    members = {"first": member("a")[0], "second": member("b")[0], "third": third}
    agent = Team(formation="parallel", merge="vote", members=members).as_agent()
    paused = agent.run_sync("?")
    result = agent.resume_sync(paused.run_id, approve(paused))
    assert result.output == "b" and result.usage.requests == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formation": "circle"}, "sequential"),
        ({"members": {"two words": {}}}, "no name for a member"),
        ({"members": {"a": {"gaol": "x"}}}, "Did you mean 'goal'"),
        ({"members": {"a": {"reliability": 1}}}, "less than 1"),
        ({"merge": "vote"}, "Set formation to 'parallel'"),
        ({"formation": "parallel", "merge": "votes"}, "no way to merge"),
        ({"formation": "parallel", "confidence": 0.9}, "is for a vote"),
        ({"members": {"a": {}}, "order": ["b"]}, "each member once"),
        ({"formation": "pipeline"}, "no members"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ConfigError, match=message):
        Team(**options).as_agent().run_sync("Go.")


def test_a_team_without_a_model_fails_with_a_run_that_can_be_resumed():
    with pytest.raises(RunFailed, match="has no model"):
        Team(members={"a": {}}).as_agent().run_sync("Go.")
