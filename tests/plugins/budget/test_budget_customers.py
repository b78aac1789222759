from decimal import Decimal
from functools import partial

import pytest

from seamline import Agent, ConfigError, File, HostedUse, ModelInfo, RunFailed, Usage, gather, home
from seamline.testing import ScriptedModel, call
from seamline_budget import Budget
from support.documents import pdf
from support.kit import plugin

DOLLAR_A_REPLY = {"*": {"input": 0, "output": 1000}}
INFO = ModelInfo(max_output_tokens=1000)


def shop(reply="Hi.", **limits):
    model = ScriptedModel(lambda request: reply, usage=Usage(1, 1000), info=INFO)
    return Agent(model, plugins=[Budget(prices=DOLLAR_A_REPLY, **limits)])


async def completed(agent, times, **who):
    results = await gather([partial(agent.run, "Go.", **who) for _ in range(times)])
    return [result.status for result in results].count("completed")


async def test_each_tenant_has_its_own_limit_and_a_raised_one_needs_only_a_resume():
    plans = {"acme": 3, "globex": Decimal(1), "initech": None}

    async def plan(run):
        return plans[run.tenant]

    agent = shop(max_day_usd=plan)
    assert [await completed(agent, 5, tenant=tenant) for tenant in plans] == [3, 1, 5]
    stopped = await agent.run("Go.", tenant="acme")
    assert stopped.stop_reason.startswith("max_day_usd (3) was reached") and "--set" not in stopped.stop_reason
    plans["acme"] = 4
    assert (await agent.resume(stopped.run_id, tenant="acme")).output == "Hi."


@pytest.mark.parametrize("option", ["max_user_usd", "max_user_day_usd"])
async def test_each_user_has_their_own_limit(option):
    agent = shop(**{option: lambda run: 2 if run.user == "ann" else 1})
    assert await completed(agent, 4, user="ann") == 2
    assert await completed(agent, 4, user="bob") == 1
    assert await completed(agent, 4, user="ann", tenant="other") == 2
    assert await completed(agent, 4) == 4
    assert (await agent.run("Go.", user="ann")).stop_reason.startswith(f"{option} (2)")


@pytest.mark.parametrize(
    ("option", "limit", "requests"),
    [("max_tool_calls", 2, 3), ("max_tokens", 2000, 2), ("max_usd", 2, 2), ("max_seconds", 0, 0)],
)
async def test_the_limits_of_one_run_may_be_functions_too(option, limit, requests):
    asked = []
    agent = shop(call("look"), **{option: lambda run: asked.append(run) or limit})

    def look() -> str:
        return "Nothing."

    result = await agent.clone(tools=[look]).run("Go.")
    assert result.stop_reason.startswith(f"{option} ({limit})")
    assert (result.usage.requests, len(asked)) == (requests, 1)


@pytest.mark.parametrize("given", ["5", -1, float("nan"), True])
async def test_a_function_that_gives_no_number_is_an_error_and_not_an_open_limit(given):
    with pytest.raises(ConfigError, match="max_usd gave"):
        await shop(max_usd=lambda run: given).run("Go.")


async def test_a_function_that_raises_fails_the_run_before_it_spends():
    with pytest.raises(RunFailed) as failure:
        await shop(max_usd=lambda run: {}[run.tenant]).run("Go.")
    assert failure.value.result.usage.requests == 0


async def test_the_ledger_has_no_users_name_and_erasing_leaves_the_tenants_total():
    agent = shop(max_user_usd=1, max_tenant_usd=3)
    [budget] = agent.wiring.with_role("budget").values()
    await agent.run("Go.", user="annabel")
    await agent.run("Go.", user="bob")
    assert b"annabel" not in (home() / "ledger.db").read_bytes()
    assert list((await budget.export_user(agent, "", "annabel"))["usd_by_day"].values()) == [1]
    await budget.erase_user(agent, "", "annabel")
    assert await budget.export_user(agent, "", "annabel") is None
    assert await budget.export_user(agent, "", "bob")
    await budget.erase_user(agent, "", None)
    assert await budget.export_user(agent, "", "bob") is None
    assert [await completed(agent, 1, user=name) for name in "xy"] == [1, 0]


def hosted(name, usage, **options):
    model = ScriptedModel(lambda request: [HostedUse("web_search", "tea"), "Hi."], usage=usage, info=INFO)
    provider = plugin(models=lambda: {name.partition(":")[0]: model})
    agent = Agent(plugins=[provider, Budget(**options)])

    async def ask(run):
        settings = agent.settings.replace(hosted_tools=["code_execution"] if usage.code_executions else ["web_search"])
        await run.call_model("ask", "Go.", model=name, settings=settings)

    return agent.act(ask)


@pytest.mark.parametrize(
    ("name", "usage", "usd"),
    [
        ("anthropic:claude-sonnet-4-5", Usage(1000, web_searches=2), 0.023),
        ("anthropic:claude-sonnet-4-5", Usage(1000, code_executions=1), None),
        ("google:gemini-2.5-flash", Usage(1000, web_searches=1, code_executions=3), 0.0353),
        ("vertex:gemini-2.5-flash", Usage(1000), 0.0003),
        ("vertex:claude-sonnet-4-5@20250929", Usage(1000), 0.003),
        ("vertex:claude-sonnet-4-5@20250929", Usage(1000, web_searches=1), None),
        ("bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0", Usage(1000), 0.0033),
    ],
)
async def test_hosted_uses_and_cloud_models_have_their_list_price_or_none(name, usage, usd):
    assert (await hosted(name, usage)).usage.cost_usd == (usd and pytest.approx(usd))


async def test_under_a_limit_a_hosted_tool_needs_a_price_and_has_room_reserved():
    prices, usage = {"input": 0, "output": 1}, Usage(1, 1000, web_searches=3)
    assert (await hosted("x:y", usage, prices={"*": prices})).usage.cost_usd is None
    with pytest.raises((ConfigError, RunFailed), match="The price of web_search"):
        await hosted("x:y", usage, prices={"*": prices}, max_usd=1)
    prices = {"*": prices | {"web_search": 10}}
    assert (await hosted("x:y", usage, prices=prices, max_usd=1)).usage.cost_usd == pytest.approx(0.031)
    assert (await hosted("x:y", usage, prices=prices, max_usd=0.02)).status == "stopped"


@pytest.mark.parametrize("file", [File.from_bytes(b"word " * 4000, "text/plain"), pdf("One.", "Two.", "Three.")])
async def test_a_file_counts_in_the_worst_case(file):
    model = ScriptedModel(lambda request: "Hi.", info=INFO)
    agent = Agent(model, plugins=[Budget(prices={"*": {"input": 50, "output": 1}}, max_usd=1)])
    assert (await agent.run("Go.")).status == "completed"
    assert (await agent.run(["Go.", file])).status == "stopped"
