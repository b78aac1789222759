"""Steps and children, proven on small plugins of the kinds that they exist for."""

import anyio
import pytest

from seamline import (
    Agent,
    Ask,
    Deny,
    Finish,
    ModelError,
    Run,
    RunFailed,
    Settings,
    UnknownOutcome,
    Usage,
    events,
    gather,
    tool,
)
from seamline.journal import inspect_run
from seamline.testing import ScriptedModel, call, say
from support.kit import approve, drain, plugin, results, texts


def delegate(child):
    @tool(name=child.name, replay="idempotent")
    async def ask_child(run: Run, task: str):
        result = await (await run.spawn("child", child, task)).wait()
        return result.output if result.status == "completed" else result.status

    return ask_child


def cashier(paid, name="cashier", plugins=(), **options):
    async def refund():
        paid.append(name)

    model = ScriptedModel(lambda request: request.messages[-1].text if results(request) else call("refund"))
    return Agent(model, name=name, tools=[tool(refund, **options)], plugins=plugins)


def boss(*children, plugins=()):
    script = [[call(child.name, task="do it") for child in children], "done"]
    return Agent(ScriptedModel(script), tools=map(delegate, children), plugins=plugins)


async def test_a_grandchild_passes_the_roots_gates():
    paid = []
    middle = boss(cashier(paid)).clone(name="middle")
    gate = plugin("Root", before_tool_call=lambda call: Deny("no refunds") if call.name == "refund" else None)
    seen = await drain(boss(middle, plugins=[gate]).stream("go"))
    denied = next(e for e in seen if isinstance(e, events.ToolFinished) and e.result.name == "refund")
    assert (denied.path, denied.result.text, paid) == (("middle", "cashier"), "Denied by Root: no refunds", [])
    assert [event.type for event in seen].count("finished") == 1
    assert seen[-1].result.usage.requests == 6


async def test_a_childs_plugin_cannot_answer_its_ancestors_question():
    paid = []
    gate = plugin("Root", before_tool_call=lambda call: Ask("sure?") if call.name == "refund" else None)
    paused = await boss(cashier(paid, plugins=[plugin("Yes", answer=lambda: True)]), plugins=[gate]).run("go")
    assert (paused.status, paid) == ("paused", [])


async def test_a_paused_child_pauses_its_caller_and_finished_siblings_do_not_run_again():
    paid = []
    agent = boss(cashier(paid, "slow", needs_approval=True), cashier(paid, "quick"))
    paused = await agent.run("go")
    assert ([q.path for q in paused.questions], paid, paused.usage.requests) == ([("slow",)], ["quick"], 4)
    done = await agent.resume(paused.run_id, approve(paused))
    assert (done.output, paid, done.usage) == ("done", ["quick", "slow"], Usage(60, 30, requests=6))


async def test_a_failing_child_is_a_result():
    broken = Agent(ScriptedModel([ModelError("down")]), name="broken")
    assert [r.text for r in results(await boss(broken, cashier([])).run("go"))] == ["failed", "null"]


async def test_cancelling_a_parent_cancels_running_and_paused_children():
    waiting = Agent(ScriptedModel([call("hang")]), name="waiting", tools=[tool(anyio.sleep_forever, name="hang")])
    agent = boss(cashier([], needs_approval=True), waiting)
    async with agent.stream("go") as stream:
        wanted = {("child_finished", ("cashier",)), ("tool_started", ("waiting",))}
        async for event in stream:
            wanted.discard((event.type, event.path))
            if not wanted:
                stream.cancel()
    assert [run.status for run in await (await agent.journal()).runs("")] == ["cancelled"] * 3


async def test_no_child_outlives_its_parent_and_one_can_be_cancelled():
    idle = Agent(ScriptedModel(lambda request: anyio.sleep_forever()))

    async def start_two(run):
        first, second = [await run.spawn(key, idle, "wait") for key in "ab"]
        first.cancel()
        return Finish([(await first.wait()).status, second.run_id])

    agent = Agent(plugins=[plugin(wrap_run=start_two)])
    status, left = (await agent.run("go")).output
    assert status == (await inspect_run(await agent.journal(), left)).status == "cancelled"


async def test_endless_nesting_ends_and_names_the_loop():
    async def again(run):
        return Finish((await (await run.spawn("next", run.agent, "go")).wait()).output)

    with pytest.raises(RunFailed, match="echo > echo"):
        await Agent(name="echo", plugins=[plugin(wrap_run=again)]).run("go")


async def test_a_budget_binds_a_child_and_a_higher_one_rejoins_it():
    limit = [1000]

    def budget(run, call_next):
        if run.owner.usage.total_tokens >= limit[0]:
            run.owner.stop("over budget")
        return call_next()

    paid = []
    child = cashier(paid).clone(model=ScriptedModel([call("refund"), say("paid", usage=Usage(1))], usage=Usage(900)))
    agent = boss(child, plugins=[plugin("Budget", wrap_model_call=budget, inherit=True)])
    agent = agent.clone(model=ScriptedModel([call("cashier", task="x"), "done"], usage=Usage(300)))
    stopped = await agent.run("go")
    assert (stopped.stop_reason, stopped.usage) == ("over budget", Usage(1200, requests=2))
    limit[0] = 5000
    done = await agent.resume(stopped.run_id)
    assert (results(done)[0].text, done.usage.total_tokens, paid) == ("paid", 1501, ["cashier"])


async def test_a_handoff_keeps_the_history_the_gates_and_the_sessions_next_message():
    billing_model = ScriptedModel(["billing here", call("refund"), "cannot"])
    paid = []
    billing = cashier(paid).clone(model=billing_model)

    async def hand_over(run, prompt, history):
        return Finish((await (await run.spawn("billing", billing, prompt, history=history)).wait()).output)

    async def to_billing(run: Run):
        run.session_state["handed over"] = True
        return await hand_over(run, "You take over.", run.messages)

    async def route(run, call_next):
        if not run.session_state.get("handed over"):
            return await call_next()
        history = run.messages
        return await hand_over(run, await run.accept_input(), history)

    gate = plugin("Gate", before_tool_call=lambda call: Deny("no") if call.name == "refund" else None)
    agent = Agent(
        ScriptedModel([call("to_billing")]), plugins=[plugin(tools=lambda: [to_billing], wrap_run=route), gate]
    )
    assert (await agent.run("my bill", session_id="s")).output == "billing here"
    second = await agent.run("refund me", session_id="s")
    assert (second.output, paid, texts(second)[-2:]) == ("cannot", [], ["refund me", "cannot"])
    assert texts(billing_model.requests[0]) == ["my bill", "You take over."]
    assert texts(billing_model.requests[1])[-2:] == ["billing here", "refund me"]


async def test_a_two_node_graph_needs_no_model_and_no_finished_node_runs_again():
    ran = []

    async def graph(run):
        text = (await run.accept_input()).text
        draft = await run.step("draft", lambda: ran.append("draft") or text.upper())
        title = await run.ask("title", "Which title?")
        return Finish(await run.step("publish", lambda: ran.append("publish") or f"{title.value}: {draft}"))

    agent = Agent(plugins=[plugin(wrap_run=graph)])
    paused = await agent.run("news")
    assert (await agent.resume(paused.run_id, {paused.questions[0].id: "Today"})).output == "Today: NEWS"
    assert ran == ["draft", "publish"]


async def test_repeating_a_key_rejoins_the_work():
    ran = []

    async def work():
        ran.append(1)
        await anyio.sleep(0.01)
        return (1, 2)

    async def twice(run):
        return Finish(await gather([lambda: run.step("k", work)] * 2))

    assert (await Agent(plugins=[plugin(wrap_run=twice)]).run("go")).output == [[1, 2], [1, 2]]
    assert ran == [1]


@pytest.mark.parametrize(
    ("replay", "status", "attempts"), [("never", "completed", 1), ("idempotent", "completed", 2), ("ask", "paused", 1)]
)
async def test_a_step_that_never_finished_follows_its_replay_policy(replay, status, attempts):
    ran = []

    async def flow(run):
        try:
            return Finish(await run.step("k", lambda: ran.append(1) or 1 / (len(ran) - 1), replay=replay))
        except UnknownOutcome:
            return Finish("unknown")

    agent = Agent(plugins=[plugin(wrap_run=flow)])
    with pytest.raises(RunFailed):
        await agent.run("go", run_id="r")
    result = await agent.resume("r")
    assert (result.status, len(ran)) == (status, attempts)
    assert (await agent.resume("r", approve(result))).output == ("unknown" if replay == "never" else 1)


async def test_nested_calls_are_gated_and_side_calls_are_counted_once():
    paid = []

    async def bundle(run: Run):
        opinion = await run.call_model("opinion", "Is it fair?")
        return [opinion.text, (await run.call_tool("pay", "refund", {})).is_error]

    model = ScriptedModel([call("bundle"), "fair", "done"])
    refund = tool(lambda: paid.append(1), name="refund", needs_approval=True)
    agent = Agent(model, tools=[bundle, refund])
    paused = await agent.run("go")
    assert (paused.questions[0].tool, paid) == ("refund", [])
    done = await agent.resume(paused.run_id, approve(paused))
    assert (results(done)[0].text, paid, done.usage.requests) == ('["fair", false]', [1], 3)


@pytest.mark.parametrize(
    ("own", "given", "sent"),
    [
        ("none", {}, "none"),
        ("none", {"settings": Settings(max_tokens=9)}, "none"),
        ("none", {"settings": Settings(reasoning="low")}, "low"),
        ("none", {"model": "ScriptedModel:other"}, None),
        ("high", {}, None),
    ],
)
async def test_a_side_call_does_not_reason_on_a_model_whose_reasoning_is_off(own, given, sent):
    async def flow(run):
        return Finish((await run.call_model("opinion", "Is it fair?", **given)).text)

    model = ScriptedModel(lambda request: str(request.settings.reasoning))
    result = await Agent(model, plugins=[plugin(wrap_run=flow)]).run("go", settings={"reasoning": own})
    assert result.output == str(sent)


async def test_an_approval_does_not_cover_a_nested_call_whose_arguments_have_changed():
    amounts, paid = [999, 5], []
    refund = tool(lambda cents: paid.append(cents), name="refund", needs_approval=True)

    async def flow(run):
        return Finish((await run.call_tool("pay", refund, {"cents": amounts.pop()})).text)

    agent = Agent(plugins=[plugin(wrap_run=flow)])
    paused = await agent.run("go")
    again = await agent.resume(paused.run_id, approve(paused))
    assert ([q.arguments for q in again.questions], paid) == ([{"cents": 999}], [])


async def test_a_gate_that_parent_and_child_share_sees_the_childs_own_state():
    paid = []
    shared = plugin(
        transform_context=lambda run: run.state.update(closed=run.parent is not None),
        before_tool_call=lambda run: Deny("closed") if run.state.get("closed") else None,
    )
    assert "closed" in results(await boss(cashier(paid, plugins=[shared]), plugins=[shared]).run("go"))[0].text
    assert paid == []


async def test_an_outer_wrapper_gets_a_result_from_one_that_replaces_the_loop():
    seen = []

    async def outer(call_next):
        seen.append((result := await call_next()).status)
        return result

    async def flow(run):
        return Finish((await run.ask("name", "Who?")).value)

    agent = Agent(plugins=[plugin("Outer", wrap_run=outer), plugin(wrap_run=flow)])
    paused = await agent.run("go")
    assert (await agent.resume(paused.run_id, {paused.questions[0].id: "me"})).output == "me"
    assert seen == ["paused", "completed"]
