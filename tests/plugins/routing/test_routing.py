import pytest

from seamline import Agent, ConfigError, File, Image, Message, ModelError, ModelInfo, Run, RunFailed, tool
from seamline.entries import PrefixChanged, Recorded
from seamline.testing import ScriptedModel, call
from seamline_retry import Retry
from seamline_routing import Choice, Routing, Rule
from support.kit import approve, entries, plugin, results

PICTURE = Image.from_bytes(b"\x89PNG....")


class Family(ScriptedModel):
    """One script for all the models of the prefix "m"."""

    def __init__(self, script, **infos):
        super().__init__(script)
        self.infos = infos

    async def info(self, name):
        return self.infos.get(name, ModelInfo())

    @property
    def asked(self):
        return [request.model_name for request in self.requests]

    def agent(self, *plugins, **options):
        return Agent("m:own", plugins=[plugin("Serve", models=lambda: {"m": self}), *plugins], **options)


def look() -> str:
    """Look."""
    return "Seen."


def stumble() -> str:
    """Fail."""
    raise ValueError("no")


@tool(needs_approval=True)
def refund() -> str:
    """Refund."""
    return "Refunded."


def down(name=""):
    return ModelError(f"{name} is down.", "transport")


async def reasons(agent, result):
    return [entry.data["reason"] for entry in await entries(agent, result, Recorded) if entry.name == "route"]


async def test_it_is_found_by_name_and_changes_nothing_without_options():
    models = Family(["Done."])
    await models.agent("routing").run("Go.")
    assert (models.asked, models.requests[0].tools) == (["own"], ())


async def test_each_model_of_the_chain_is_retried_and_the_run_stays_on_the_one_that_answers():
    models = Family([down("own"), down("own"), ModelError("No credit.", "quota"), call("refund"), "Done."])
    agent = models.agent(Retry(attempts=2, delay=0), Routing(fallbacks=["m:b", "m:c"]), tools=[refund])
    paused = await agent.run("Go.")
    result = await agent.resume(paused.run_id, approve(paused))
    assert models.asked == ["own", "own", "b", "c", "c"]
    assert (result.usage.requests, result.messages[-1].author) == (5, "m:c")
    assert "fallback: m:own failed: own is down. m:b failed: No credit." in await reasons(agent, result)


async def test_the_first_model_is_tried_again_after_the_cooldown():
    models = Family([down(), call("look"), "Done."])
    await models.agent(Routing(fallbacks=["m:b"], fallback_cooldown=0), tools=[look]).run("Go.")
    assert models.asked == ["own", "b", "own"]


async def test_when_all_fail_the_error_names_each_and_a_resume_starts_from_the_first():
    models = Family([down("own"), down("b"), "Done."], blind=ModelInfo(images=False))
    agent = models.agent(Routing(fallbacks=["m:blind", "m:b"]))
    with pytest.raises(RunFailed, match=r"b is down.*own is down.*m:blind was skipped.*images") as raised:
        await agent.run(["What is it?", PICTURE])
    await agent.resume(raised.value.result.run_id)
    assert models.asked == ["own", "b", "own"]


async def test_an_earlier_image_makes_a_blind_fallback_the_last_resort():
    models = Family(["A cat.", down("own"), down("b"), "Done."], blind=ModelInfo(images=False))
    agent = models.agent(Routing(fallbacks=["m:blind", "m:b"]), "attachments")
    await agent.run(["What is it?", PICTURE], session_id="s")
    assert (await agent.run("Thanks.", session_id="s")).output == "Done."
    assert models.asked == ["own", "own", "b", "blind"]
    assert "set aside" in models.requests[-1].messages[0].text


async def test_an_overflow_goes_to_compaction_and_unlisted_kinds_fail():
    models = Family([ModelError("Too long.", "overflow"), ModelError("Bad key.", "authentication")])
    shorten = plugin(compact=lambda overflow: [Message.user("Short.")] if overflow else None)
    with pytest.raises(RunFailed, match="Bad key"):
        await models.agent(Routing(fallbacks=["m:b"], fallback_on=["transport"]), shorten).run("Go.")
    assert models.asked == ["own", "own"]


async def test_side_calls_fall_back_too():
    async def consult(run: Run) -> str:
        return (await run.call_model("advice", "Advise.")).text

    models = Family([call("consult"), down(), "Advice.", "Done."])
    result = await models.agent(Routing(fallbacks=["m:b"]), tools=[consult]).run("Go.")
    assert (results(result)[0].text, models.asked[1:3]) == ("Advice.", ["own", "b"])


async def test_the_ladder_climbs_after_failures_in_a_row_and_keeps_its_rung_over_a_pause():
    bad = call("stumble")
    models = Family([bad, call("look"), bad, call("lok"), bad, bad, call("refund"), bad, bad, "Done.", "Hi."])
    agent = models.agent(Routing(ladder=["m:mid", "m:top"]), tools=[look, stumble, refund])
    paused = await agent.run("Go.")
    result = await agent.resume(paused.run_id, approve(paused))
    await agent.run("Next.", session_id=result.session_id)
    assert models.asked == [*["own"] * 4, "mid", "mid", *["top"] * 4, "own"]
    assert "rung 2 of the ladder" in (await reasons(agent, result))[6]


async def test_a_failed_turn_counts_once_when_the_next_is_resumed():
    models = Family([call("stumble"), down(), "Done."])
    agent = models.agent(Routing(ladder=["m:top"]), tools=[stumble])
    with pytest.raises(RunFailed) as raised:
        await agent.run("Go.")
    await agent.resume(raised.value.result.run_id)
    assert models.asked == ["own"] * 3


async def test_an_answer_that_does_not_fit_the_type_is_a_failure():
    models = Family(["Seven.", "7"])
    result = await models.agent(Routing(ladder=["m:top"], escalate_after=1)).run("Go.", output_type=int)
    assert (result.output, models.asked) == (7, ["own", "top"])


@pytest.mark.parametrize(
    ("prompt", "tier", "model", "reason"),
    [
        ("Hi.", None, "small", "rule 4: the request has at most 10 tokens"),
        ("word " * 50, None, "own", "no rule applies"),
        ("word " * 1000, "cheap", "long", "(not m:cheap: about 1,250 tokens do not fit its window of 500)"),
        (["Hi.", PICTURE], None, "eyes", "rule 2: the request needs images"),
        ("Hi.", "cheap", "cheap", "rule 1: the tier is cheap"),
    ],
    ids=["small", "middling", "long", "image", "tier"],
)
async def test_the_first_rule_that_applies_and_can_answer_wins(prompt, tier, model, reason):
    rules = [
        Rule(model="m:cheap", tier="cheap"),
        Rule(model="m:eyes", needs=["images"]),
        Rule(model="m:long", min_tokens=1000),
        Rule(model="m:small", max_tokens=10),
    ]
    models = Family(["Done."], cheap=ModelInfo(context_window=500))
    agent = models.agent(Routing(rules=rules, tier=lambda run: run.deps))
    result = await agent.run(prompt, deps=tier)
    assert models.asked == [model]
    assert reason in (await reasons(agent, result))[0]


async def test_the_planner_plans_and_the_agents_model_works():
    plan = call("write_plan", steps=["Look."])
    models = Family([plan, call("look"), call("look"), plan, "7"])
    agent = models.agent(Routing(planner="m:wise", replan_every=3), tools=[look])
    result = await agent.run("Go.", output_type=int)
    assert (result.output, models.asked) == (7, ["wise", "own", "own", "wise", "own"])
    assert [request.settings.tool_choice for request in models.requests[:2]] == ["write_plan", "auto"]
    assert models.requests[1].messages[1].calls[0].arguments["steps"][0] == "Look."
    assert not await entries(agent, result, PrefixChanged)


async def test_a_planner_that_cannot_be_forced_takes_the_turn_freely():
    models = Family(["Done."], wise=ModelInfo(forced_tool_choice=False))
    await models.agent(Routing(planner="m:wise")).run("Go.")
    assert (models.asked, models.requests[0].settings.tool_choice) == (["wise"], "auto")


async def test_a_policy_picks_for_one_turn_and_its_denials_survive_a_pause():
    async def policy(step):
        if step.turn == 1:
            return Choice(
                model="m:b", settings={"temperature": 0}, tool_choice="required", tools=["refund"], reason="money"
            )
        return None

    models = Family([[call("alone"), call("refund"), call("alone")], call("alone"), "Done."])
    tools = [tool(look, name="alone", parallel=False), refund]
    agent = models.agent(Routing(policy=policy), tools=tools, settings={"max_tokens": 9})
    paused = await agent.run("Go.")
    result = await agent.resume(paused.run_id, approve(paused))
    assert [r.is_error for r in results(result)] == [True, False, True, False]
    assert "'alone' is not allowed in this step. Use one of: refund." in results(result)[2].text
    sent = [(r.model, r.settings.temperature, r.settings.tool_choice, r.settings.max_tokens) for r in models.requests]
    assert sent[:2] == [("m:b", 0, "required", 9), ("m:own", None, "auto", 9)]
    assert {len(request.tools) for request in models.requests} == {2}
    assert (await reasons(agent, result))[0] == "the policy: money"
    assert not await entries(agent, result, PrefixChanged)


@pytest.mark.parametrize("shared", [False, True])
async def test_a_child_follows_its_own_steps_and_not_its_parents(shared):
    routing = Routing(policy=lambda step: {"tools": [] if step.run.parent else ["delegate"]})
    inner = Family([call("look"), "Looked."])
    child = inner.agent(*[routing] * shared, tools=[look])

    async def delegate(run: Run) -> str:
        return (await (await run.spawn("child", child, "Look.")).wait()).output

    await Family([call("delegate"), "Done."]).agent(routing, tools=[delegate]).run("Go.")
    assert results(inner.requests[1])[0].is_error is shared


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (7, "returned 7"),
        ({"modle": "m:b"}, "modle"),
        ({"settings": {"temprature": 0}}, "temprature"),
        ({"tools": ["lok"]}, "'lok', which is no tool"),
        ({"tool_choice": "lok"}, "Did you mean 'look'"),
        ({"tool_choice": "look", "tools": []}, "allows no such call"),
    ],
)
def test_a_policys_mistake_is_named_and_nothing_is_sent(answer, problem):
    models = Family([])
    with pytest.raises(ConfigError, match=f"routing.policy .*{problem}"):
        models.agent(Routing(policy=lambda step: answer), tools=[look]).run_sync("Go.")
    assert not models.requests


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"fallbacks": ["nobody:x"]}, "no plugin serves the prefix 'nobody'"),
        ({"fallbacks": ["openai:x"]}, "OPENAI_API_KEY"),
        ({"fallback_on": ["overflow"]}, "fallback_on"),
        ({"policy": "math:pi"}, "import path of a function"),
        ({"tier": "chep", "rules": [{"model": "m:b", "tier": "cheap"}]}, "Choose from: cheap"),
        ({"rules": [{"model": "m:b", "min_token": 1}]}, "min_tokens"),
        ({"rules": [{"model": "m:b", "min_tokens": 2, "max_tokens": 1}]}, "can never apply"),
        ({"replan_every": 3}, "needs a planner"),
    ],
)
def test_wrong_options_are_refused_before_the_run(options, problem):
    with pytest.raises(ConfigError, match=problem):
        Family([]).agent(Routing(**options)).run_sync("Go.")


async def test_a_text_file_counts_against_a_fallbacks_input_limit():
    small = ModelInfo(context_window=10_000, max_input_tokens=500)
    model = Family([ModelError("Down.", "quota"), "Done."], small=small)
    agent = model.agent(Routing(fallbacks=("m:small", "m:large")))
    await agent.run(["Read.", File.from_bytes(b"word " * 1000, "text/plain")])
    assert model.asked == ["own", "large"]
