"""A cost is right or unknown, and what was paid for is stored before any plugin can crash."""

import pytest

from seamline import Agent, Run, Usage, tool
from seamline.entries import Entry, RunStarted, Spawned, Spent
from seamline.journal import MemoryJournal, RunInfo, inspect_run
from seamline.testing import ScriptedModel, call
from support.kit import approve, plugin


def priced(prices):
    async def wrap_model_call(call_next):
        return await call_next(price=lambda model, usage: next(prices))

    return plugin("Prices", wrap_model_call=wrap_model_call)


def test_a_sum_with_an_unpriced_part_is_unknown_in_any_order():
    known, unknown = Usage(1, 1, requests=1, cost_usd=10), Usage(1, 1, requests=1)
    for total in (known + unknown + known, unknown + (known + known), sum([known, known, unknown], Usage())):
        assert (total.cost_usd, total.priced_part_usd) == (None, 20)
    assert ((Usage() + known + Usage(cost_usd=0.5)).cost_usd, (Usage() + Usage()).cost_usd) == (10.5, None)


@pytest.mark.parametrize(("prices", "total"), [([10, 20], 30), ([10, None], None), ([None, 20], None)])
async def test_a_pause_does_not_hide_an_unpriced_request(prices, total):
    pay = tool(lambda: "paid", name="pay", needs_approval=True)
    agent = Agent(ScriptedModel([call("pay"), "ok"]), tools=[pay], plugins=[priced(iter(prices))])
    paused = await agent.run("go")
    done = await agent.resume(paused.run_id, approve(paused))
    assert done.usage.cost_usd == (await inspect_run(await agent.journal(), done.run_id)).usage.cost_usd == total


async def test_a_childs_cost_is_not_its_parents_total():
    async def delegate(run: Run):
        child = Agent(ScriptedModel(["found"]), plugins=[priced(iter([3]))])
        return (await (await run.spawn("c", child, "Look.")).wait()).usage.cost_usd

    result = await Agent(ScriptedModel([call("delegate"), "ok"]), tools=[delegate]).run("go")
    assert (result.messages[2].text, result.usage.cost_usd) == ("3.0", None)


@pytest.mark.parametrize(("model", "total"), [("ScriptedModel", 2), ("", None)])
async def test_a_counted_cost_prices_a_request_to_its_model_and_is_otherwise_a_fee(model, total):
    async def wrap_model_call(run, call_next):
        response = await call_next()
        run.count(Usage(cost_usd=2), model)
        return response

    result = await Agent(ScriptedModel(["ok"]), plugins=[plugin(wrap_model_call=wrap_model_call)]).run("go")
    assert result.usage.cost_usd == total


@pytest.mark.parametrize("seam", ["before_tool_call", "output_guardrail", "wrap_model_call"])
async def test_usage_is_stored_before_a_plugin_sees_the_reply(seam):
    stored = []

    async def look(run):
        stored.append([entry.usage.input_tokens for entry in await run.entries() if isinstance(entry, Spent)])

    async def wrap(run, call_next):
        response = await call_next()
        await look(run)
        return response

    watcher = plugin(**{seam: wrap if seam == "wrap_model_call" else look})
    model = ScriptedModel([["Paying.", call("pay")], "ok"])
    await Agent(model, tools=[tool(lambda: 1, name="pay")], plugins=[watcher]).run("go")
    assert stored[0] == [10]


async def test_the_sum_that_format_1_stored_at_a_runs_end_is_still_its_cost():
    request = Spent(Usage(10, 5, requests=1), "openai:m")
    total = Entry.from_json('{"type":"spent","usage":{"type":"usage","cost_usd":0.25},"purpose":"budget"}')
    journal = MemoryJournal()
    lease = await journal.acquire("", "s")
    await lease.append("c", 0, [RunStarted("c", "clerk", "", "r"), request])
    root = [RunStarted("r", "desk", ""), request, Spawned("k", "c", "team"), total]
    await lease.append("s", 0, root, run=RunInfo("r", "s", "running"))
    assert (await inspect_run(journal, "r")).usage.cost_usd == 0.25
    await lease.append("s", 4, [request])
    assert (await inspect_run(journal, "r")).usage.cost_usd is None
