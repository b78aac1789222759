import anyio
import pytest

from seamline import Agent, ConfigError, ModelError, ModelInfo, Provider, Run, Usage, gather, tool
from seamline.testing import ScriptedModel, call, say
from seamline_budget import Budget, Condition, SqliteLedger
from seamline_retry import Retry
from seamline_routing import Routing
from support.kit import approve, plugin, texts

PRICES = {"ScriptedModel": {"input": 0, "output": 1000}}  # a tenth of a cent for each output token


def echo(n: int = 0) -> int:
    return n


def counting(request):
    return call("echo", n=len(request.messages))


def serving(**providers):
    return plugin("Models", models=lambda: providers)


def delegating(child, copies=1):
    async def delegate(run: Run) -> str:
        children = [await run.spawn(str(n), child, "Go.") for n in range(copies)]
        return str([result.status for result in await gather([each.wait for each in children])])

    return delegate


async def test_the_entry_point_with_no_options_leaves_a_long_healthy_run_alone():
    model = ScriptedModel([*(call("echo", n=n) for n in range(45)), "Done."])
    result = await Agent(model, tools=[echo], plugins=["budget"]).run("Go.")
    assert (result.output, result.usage.cost_usd, model.requests[-1].settings.max_tokens) == ("Done.", None, None)
    assert all(message.author != "budget" for message in result.messages)


async def test_a_childs_tokens_count_and_a_higher_limit_goes_on():
    child = ScriptedModel([call("echo"), "Found."], usage=Usage(800, 100))
    model = ScriptedModel([call("delegate"), "Done."], usage=Usage(200, 100))
    agent = Agent(model, tools=[delegating(Agent(child, tools=[echo]))], plugins=[Budget(max_tokens=1000)])
    result = await agent.run("Go.")
    assert (result.status, result.usage.total_tokens, result.usage.requests) == ("stopped", 1200, 2)
    assert f"kernel resume {result.run_id} --set budget.max_tokens=N --allow-changed" in result.stop_reason
    assert (await agent.resume(result.run_id)).usage.requests == 2
    result = await agent.clone(plugins=[Budget(max_tokens=5000)]).resume(result.run_id, allow_changed=True)
    assert (result.output, result.usage.total_tokens) == ("Done.", 2400)


async def test_compaction_calls_count():
    async def compact(run):
        await run.call_model("summary", "Summarise.")

    model = ScriptedModel([say("Short.", usage=Usage(1100, 100))])
    result = await Agent(model, plugins=[Budget(max_tokens=1000), plugin(compact=compact)]).run("Go.")
    assert (result.status, len(model.requests)) == ("stopped", 1)


async def test_parallel_children_pass_the_token_limit_by_one_request_at_most():
    child = Agent(ScriptedModel(lambda request: "Hi.", usage=Usage(20, 380)))
    agent = Agent(ScriptedModel([call("delegate")]), tools=[delegating(child, 8)], plugins=[Budget(max_tokens=1000)])
    assert (await agent.run("Go.")).usage.total_tokens == 15 + 3 * 400


async def test_parallel_tool_calls_stop_at_the_limit_and_each_runs_once():
    ran = []

    async def act(n: int) -> int:
        ran.append(n)
        return n

    model = ScriptedModel([[call("act", n=n) for n in range(5)], "Done."])
    agent = Agent(model, tools=[act], plugins=[Budget(max_tool_calls=3)])
    result = await agent.run("Go.")
    assert (result.status, len(ran)) == ("stopped", 3)
    assert ((await agent.resume(result.run_id)).status, len(ran)) == ("stopped", 3)
    result = await agent.clone(plugins=[Budget(max_tool_calls=5)]).resume(result.run_id, allow_changed=True)
    assert (result.output, sorted(ran)) == ("Done.", [0, 1, 2, 3, 4])


@pytest.mark.parametrize(("limit", "status"), [(3, "completed"), (2, "stopped")])
async def test_a_childs_calls_count_once_across_a_pause(limit, status):
    script = [call("echo"), call("risky"), "Found."]
    child = Agent(ScriptedModel(script), tools=[echo, tool(echo, name="risky", needs_approval=True)])
    model = ScriptedModel([call("delegate"), "Done."])
    agent = Agent(model, tools=[delegating(child)], plugins=[Budget(max_tool_calls=limit)])
    paused = await agent.run("Go.")
    assert (await agent.resume(paused.run_id, answers=approve(paused))).status == status


async def test_time_cuts_a_model_call_and_stays_spent():
    model = ScriptedModel(lambda request: anyio.sleep_forever())
    agent = Agent(model, plugins=[Budget(max_seconds=1.5)])
    result = await agent.run("Go.")
    assert result.stop_reason.startswith("max_seconds (1.5)")
    assert ((await agent.resume(result.run_id)).status, len(model.requests)) == ("stopped", 1)


async def test_waiting_for_a_person_takes_no_time():
    async def slow(question):
        await anyio.sleep(1.1)
        return True

    agent = Agent(
        ScriptedModel([call("echo"), call("echo"), "Done."]),
        tools=[tool(echo, needs_approval=True)],
        plugins=[Budget(max_seconds=1)],
    )
    paused = await agent.run("Go.")
    await anyio.sleep(1.1)
    assert (await agent.resume(paused.run_id, answers=approve(paused), approver=slow)).output == "Done."


async def test_cached_tokens_are_priced_once():
    prices = {"Scripted*": {"input": 2, "cache_read": 0.2, "output": 10}}
    model = ScriptedModel(["Hi."], usage=Usage(1000, 100, cache_read_tokens=800))
    assert (await Agent(model, plugins=[Budget(prices=prices)]).run("Go.")).usage.cost_usd == pytest.approx(0.00156)


@pytest.mark.parametrize(
    ("name", "cost"),
    [("openai:gpt-4o", 0.0025), ("anthropic:claude-sonnet-4-5", 0.00234), ("ollama:qwen3", 0), ("openai:nil", None)],
)
async def test_prices_come_from_the_list(name, cost):
    model = ScriptedModel(["Hi."], usage=Usage(1000, 100, cache_read_tokens=800))
    reroute = plugin(wrap_model_call=lambda request, call_next: call_next(request.replace(model=name)))
    agent = Agent(model, plugins=["budget", reroute, serving(**{name.partition(":")[0]: model})])
    assert (await agent.run("Go.")).usage.cost_usd == pytest.approx(cost)


async def test_a_partly_unknown_cost_is_not_reported():
    child = Agent("other:x", plugins=[serving(other=ScriptedModel(["Hi."]))])
    agent = Agent(
        ScriptedModel([call("delegate"), "Done."]), tools=[delegating(child)], plugins=[Budget(prices=PRICES)]
    )
    assert (await agent.run("Go.")).usage.cost_usd is None


async def test_an_unknown_price_is_an_error_before_anything_is_sent():
    model = ScriptedModel(["Hi."])
    with pytest.raises(ConfigError, match=r"price of 'ScriptedModel' is unknown.*budget\.prices"):
        await Agent(model, plugins=[Budget(max_usd=1)]).run("Go.")
    assert not model.requests


@pytest.mark.parametrize("options", [{}, {"max_usd": 1}])
async def test_a_reply_without_usage_has_an_unknown_cost(options):
    agent = Agent(ScriptedModel(["Hi."], usage=Usage()), plugins=[Budget(prices=PRICES, **options)])
    assert (await agent.run("Go.")).usage.cost_usd is None
    assert [charge.unpriced for charge in await SqliteLedger().charges("")] == [1]


@pytest.mark.parametrize("option", ["max_usd", "max_day_usd"])
async def test_replies_without_usage_still_reach_a_limit(option):
    model = ScriptedModel(counting, usage=Usage())
    result = await Agent(model, tools=[echo], plugins=[Budget(prices=PRICES, **{option: 0.2})]).run("Go.")
    assert (result.stop_reason.split()[0], len(model.requests)) == (option, 5)


@pytest.mark.parametrize(("streamed", "cost"), [("", 0.005), ("The answer", None)])
async def test_a_failure_without_usage_is_free_only_if_nothing_came(streamed, cost):
    class Flaky(ScriptedModel):
        failed = False

        async def complete(self, request, deltas):
            if self.failed:
                return await super().complete(request, deltas)
            self.failed = True
            deltas.text(streamed)
            raise ModelError("Cut off.", "transport")

    agent = Agent(Flaky(["Hi."]), plugins=[Retry(delay=0), Budget(prices={"*": PRICES["ScriptedModel"]})])
    assert (await agent.run("Go.")).usage.cost_usd == cost


async def test_an_unpriced_request_after_a_pause_makes_the_cost_unknown():
    child = Agent("other:x", plugins=[serving(other=ScriptedModel(["Hi."]))])
    tools = [tool(delegating(child), needs_approval=True)]
    agent = Agent(ScriptedModel([call("delegate"), "Done."]), tools=tools, plugins=[Budget(prices=PRICES)])
    paused = await agent.run("Go.")
    result = await agent.resume(paused.run_id, answers=approve(paused))
    assert (paused.usage.cost_usd, result.usage.cost_usd, result.usage.priced_part_usd) == (0.005, None, 0.01)


@pytest.mark.parametrize(("on_parent", "total"), [(True, 0.015), (False, None)])
async def test_a_childs_cost_is_known_and_never_passes_for_its_parents(on_parent, total):
    budget, costs = [Budget(prices=PRICES)], []
    child = Agent(ScriptedModel(["Hi."]), plugins=[] if on_parent else budget)

    async def delegate(run: Run) -> None:
        costs.append((await (await run.spawn("only", child, "Go.")).wait()).usage.cost_usd)

    agent = Agent(ScriptedModel([call("delegate"), "Done."]), tools=[delegate], plugins=budget if on_parent else [])
    assert ((await agent.run("Go.")).usage.cost_usd, costs) == (pytest.approx(total), [0.005])


async def test_wrappers_that_leave_a_reply_alone_are_not_its_author():
    model = ScriptedModel([ModelError("Down.", "transport"), "Hi."])
    plugins = [Budget(prices=PRICES, max_day_usd=1), Retry(delay=0), "compaction", Routing(fallbacks=["spare:x"])]
    result = await Agent(model, plugins=[*plugins, serving(spare=ScriptedModel([]))]).run("Go.")
    assert result.messages[-1].author == "ScriptedModel"


def greedy(request):
    """Wants 300 tokens, and keeps to its limit."""
    tokens = min(300, request.settings.max_tokens or 300)
    return say("Words.", usage=Usage(10, tokens), finish="stop" if tokens == 300 else "length")


@pytest.mark.parametrize("option", ["max_usd", "max_session_usd", "max_day_usd", "max_tenant_usd"])
async def test_parallel_children_never_pass_a_dollar_limit(option):
    child = ScriptedModel(greedy, info=ModelInfo(max_output_tokens=300))
    budget = Budget(prices=PRICES, **{option: 1})
    result = await Agent(ScriptedModel([call("delegate")]), tools=[delegating(Agent(child), 8)], plugins=[budget]).run(
        "Go."
    )
    assert result.stop_reason.startswith(f"{option} (1) was reached")
    assert result.usage.cost_usd == pytest.approx(1)
    assert [request.settings.max_tokens for request in child.requests] == [None, None, None, 95]


async def test_input_that_does_not_fit_is_never_sent():
    model, budget = ScriptedModel(["Hi."]), Budget(max_usd=0.01, prices={"*": {"input": 10, "output": 10}})
    assert ((await Agent(model, plugins=[budget]).run("word " * 2000)).status, model.requests) == ("stopped", [])


@pytest.mark.parametrize("options", [{}, {"max_usd": 100}])
async def test_a_call_under_two_budgets_is_charged_once(options):
    budget = Budget(prices=PRICES, **options)
    child = Agent(ScriptedModel(["Hi."]), plugins=[budget])
    result = await Agent(ScriptedModel([call("delegate"), "Done."]), tools=[delegating(child)], plugins=[budget]).run(
        "Go."
    )
    (charge,) = await SqliteLedger().charges("")
    assert (charge.session_id, charge.usage.requests) == (result.session_id, 3)
    assert charge.usage.cost_usd == pytest.approx(0.015) == result.usage.cost_usd


class Failing(Provider):
    async def complete(self, request, deltas):
        deltas.usage(Usage(10, min(400, request.settings.max_tokens or 400)))
        raise ModelError("Cut off.", "transport")

    async def info(self, name):
        return ModelInfo(max_output_tokens=400)


@pytest.mark.parametrize(
    ("options", "attempts"), [({"max_tokens": 1000}, 3), ({"max_usd": 1}, 2), ({"max_day_usd": 1}, 2)]
)
async def test_a_childs_retries_are_priced_and_checked(options, attempts):
    child = Agent(Failing(), plugins=[Retry(attempts=9, delay=0)])
    budget = Budget(prices={"*": PRICES["ScriptedModel"]}, **options)
    result = await Agent(ScriptedModel([call("delegate")]), tools=[delegating(child)], plugins=[budget]).run("Go.")
    assert (result.status, result.usage.requests) == ("stopped", 1 + attempts)
    assert result.usage.cost_usd == pytest.approx(0.005 + 0.4 * attempts)


@pytest.mark.parametrize("option", ["max_usd", "max_day_usd"])
async def test_a_childs_side_call_and_reroute_are_priced_by_the_model_used(option):
    async def reroute(run, request, call_next):
        if request.purpose != "turn":
            return await call_next()
        await run.call_model("pick", "Which model?")
        return await call_next(request.replace(model="dear:x"))

    plugins = [plugin(wrap_model_call=reroute), serving(dear=ScriptedModel(["Hi."]))]
    child = Agent(ScriptedModel(["dear"]), plugins=plugins)
    budget = Budget(prices={**PRICES, "dear:*": {"input": 0, "output": 10_000}}, **{option: 1})
    agent = Agent(ScriptedModel([call("delegate"), "Done."]), tools=[delegating(child)], plugins=[budget])
    assert (await agent.run("Go.")).usage.cost_usd == pytest.approx(0.065)


@pytest.mark.parametrize("own", [[], ["budget"]])
async def test_a_childs_reroute_is_checked_against_its_parents_limit(own):
    dear = ScriptedModel(["Hi."])
    reroute = plugin(wrap_model_call=lambda request, call_next: call_next(request.replace(model="dear:x")))
    child = Agent(ScriptedModel([]), plugins=[*own, reroute, serving(dear=dear)])
    budget = Budget(prices={**PRICES, "dear:*": {"input": 1e6, "output": 0}}, max_usd=1)
    result = await Agent(ScriptedModel([call("delegate")]), tools=[delegating(child)], plugins=[budget]).run("Go.")
    assert (result.stop_reason.split()[0], dear.requests) == ("max_usd", [])


@pytest.mark.parametrize(
    ("reply", "option", "turns"),
    [
        (lambda request: call("echo"), "max_repeats", 7),
        (lambda request: call("echo", n=sum(m.role == "tool" for m in request.messages) % 2), "max_stalled_turns", 18),
        (lambda request: call("missing", n=len(request.messages)), "max_stalled_turns", 17),
    ],
)
async def test_a_model_that_circles_is_warned_and_then_stopped(reply, option, turns):
    model = ScriptedModel(reply)
    result = await Agent(model, tools=[echo], plugins=["budget"]).run("Go.")
    assert (result.stop_reason.split()[0], len(model.requests)) == (option, turns)
    assert sum("Try something different" in text for text in texts(model.requests[-1])) == 1


async def test_repeats_that_wait_change_or_are_allowed_go_on():
    ticks = iter(range(99))

    def clock() -> int:
        return next(ticks)

    async def poll() -> str:
        await anyio.sleep(1.05 * (next(ticks) == 2))
        return "running"

    model = ScriptedModel([*[call("poll")] * 5, *[call("clock")] * 9, *[call("echo")] * 9, "Done."])
    agent = Agent(model, tools=[echo, clock, poll], plugins=[Budget(max_repeats=3, may_repeat=["echo"])])
    assert (await agent.run("Go.")).output == "Done."


async def test_a_condition_sees_a_call_inside_a_script_even_across_a_pause():
    def submit(good: bool) -> str:
        if not good:
            raise ValueError("not yet")
        return "taken"

    notify = tool(lambda: "sent", name="notify", needs_approval=True)
    scripts = ["await submit(good=False)", "await submit(good=True)\nawait notify()", "1 + 1"]
    model = ScriptedModel([*(call("run_code", code=script) for script in scripts), "Done."])
    agent = Agent(model, tools=[submit, notify], plugins=["codemode", Budget(stop_when=[{"tool": "submit"}])])
    paused = await agent.run("Go.")
    result = await agent.resume(paused.run_id, {paused.questions[0].id: True})
    assert (result.stop_reason, len(model.requests)) == ("stop_when was met: tool = submit", 2)
    assert (await agent.resume(result.run_id)).output == "Done."


async def test_conditions_compose_and_a_resume_goes_on():
    model = ScriptedModel(counting)
    conditions = [{"tool": "submit"}, Condition(tool="echo", turns=3)]
    agent = Agent(model, tools=[echo], plugins=[Budget(stop_when=conditions, max_tokens=10_000)])
    result = await agent.run("Go.")
    assert (result.stop_reason, len(model.requests)) == ("stop_when was met: tool = echo and turns = 3", 3)
    assert (await agent.resume(result.run_id)).usage.requests == 4


@pytest.mark.parametrize(
    "options",
    [
        {"max_usd": -1},
        {"max_usd": float("nan")},
        {"max_repeats": 1},
        {"max_day_usd": 1, "ledger": False},
        {"prices": {"m": {"input": 1}}},
        {"stop_when": [{}]},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigError, match="Plugin Budget"):
        Budget(**options)


async def test_a_slow_charge_is_not_overtaken_by_the_release_of_its_reservation(monkeypatch):
    settle = SqliteLedger.settle

    async def slow(self, charges, releases):
        await anyio.sleep(0.1 if charges else 0)
        await settle(self, charges, releases)

    monkeypatch.setattr(SqliteLedger, "settle", slow)
    child = Agent(ScriptedModel(together, info=ModelInfo(max_output_tokens=300)))
    budget = Budget(prices=PRICES, max_session_usd=1)
    agent = Agent(ScriptedModel([call("delegate")]), tools=[delegating(child, 8)], plugins=[budget])
    assert (await agent.run("Go.")).usage.cost_usd == pytest.approx(1)


async def together(request):
    """Replies leave on the same beat, so that one request's write takes another's charge along."""
    await anyio.sleep_until(anyio.current_time() // 0.2 * 0.2 + 0.2)
    return greedy(request)


async def test_side_calls_are_bounded_by_default_and_a_higher_limit_goes_on():
    async def compact(run):
        for number in range(205):
            await run.call_model(str(number), "Summarise.")

    model, busy = ScriptedModel(lambda _: "Short."), plugin(compact=compact)
    agent = Agent(model, plugins=["budget", busy])
    result = await agent.run("Go.")
    assert (result.stop_reason.split()[0], len(model.requests)) == ("max_side_calls", 200)
    result = await agent.clone(plugins=[Budget(max_side_calls=205), busy]).resume(result.run_id, allow_changed=True)
    assert (result.status, len(model.requests)) == ("completed", 206)


@pytest.mark.parametrize(("limit", "status"), [(2, "completed"), (1, "stopped"), (0, "completed")])
async def test_a_childs_side_calls_are_counted_for_each_turn(limit, status):
    async def consult(run: Run) -> str:
        return str([(await run.call_model(key, "Advise.")).text for key in "ab"])

    turns = iter([call("consult"), call("consult"), "Found."])
    child = Agent(ScriptedModel(lambda request: next(turns) if request.purpose == "turn" else "So."), tools=[consult])
    model = ScriptedModel([call("delegate"), "Done."])
    agent = Agent(model, tools=[delegating(child)], plugins=[Budget(max_side_calls=limit)])
    assert (await agent.run("Go.")).status == status


def wordy(own_limit, *, refuses=False):
    """Wants 20,000 tokens, and does not say what its limit is."""

    def reply(request):
        limit = request.settings.max_tokens or own_limit
        if refuses and limit > own_limit:
            return ModelError("max_tokens is too large.", "rejected")
        tokens = min(20_000, limit, own_limit)
        return say("Words.", usage=Usage(10, tokens), finish="stop" if tokens == 20_000 else "length")

    return ScriptedModel(reply)


@pytest.mark.parametrize(
    ("model", "usd", "sent", "reason"),
    [
        (lambda: wordy(64_000), 100, [None], None),
        (lambda: wordy(64_000), 0.5, [50_000], None),
        (lambda: wordy(64_000), 0.1, [10_000], "max_usd (0.1) was reached"),
        (lambda: wordy(16_000), 0.5, [50_000], "output limit"),
        (lambda: wordy(16_000, refuses=True), 0.5, [50_000, 8192], "Give it as the setting max_tokens"),
    ],
)
async def test_a_model_keeps_its_own_limit_while_the_money_allows_and_a_stop_names_the_cause(model, usd, sent, reason):
    model = model()
    result = await Agent(model, plugins=[Budget(max_usd=usd, prices={"*": {"input": 0, "output": 10}})]).run("Go.")
    assert [request.settings.max_tokens for request in model.requests] == sent
    assert reason in result.stop_reason if reason else result.status == "completed"
    assert result.usage.cost_usd <= usd


async def test_circling_is_noticed_across_pauses_and_not_across_runs():
    model = ScriptedModel(lambda request: call("echo"))
    agent = Agent(model, tools=[tool(echo, needs_approval=True)], plugins=["budget"])
    for requests in (7, 14):
        result = await agent.run("Go.", session_id="s")
        while result.status == "paused":
            result = await agent.resume(result.run_id, answers=approve(result))
        assert (result.stop_reason.split()[0], len(model.requests)) == ("max_repeats", requests)
