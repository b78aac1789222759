"""What the kernel knows, it gives as data: outcomes, kinds of stop, authors, keys and wiring."""

from inspect import getmodule
from typing import get_type_hints

import anyio
import pytest

from seamline import (
    Agent,
    Call,
    ConfigError,
    Deny,
    Finish,
    Plugin,
    Run,
    Stop,
    ToolResult,
    events,
    hookimpl,
    hooks_of,
    roles_of,
    tool,
)
from seamline.entries import CallChanged, Entry, Spawned
from seamline.journal import Key, read_key
from seamline.testing import ScriptedModel, call, say
from support.kit import approve, drain, entries, plugin, results


async def test_each_result_says_what_happened():
    def fine(n: int = 0): ...

    def fails():
        raise ValueError("Denied by the bank")

    @tool(timeout=0.01)
    async def slow():
        await anyio.sleep_forever()

    async def passes_on(run: Run):
        return await run.call_tool("k", "fine", {"n": 7})

    gate = plugin(before_tool_call=lambda call: Deny() if call.arguments.get("n") == 7 else None)
    calls = [call("fine"), call("fails"), call("slow"), call("fine", n="x"), call("absent"), Call.parse("fine", "{")]
    calls += [call("fine", n=7), call("passes_on")]
    cut = say("", finish="length").replace(message=say("").message.replace(parts=(call("fine"),)))
    agent = Agent(ScriptedModel([calls, cut, "ok"]), tools=[fine, fails, slow, passes_on], plugins=[gate])
    outcomes = [result.outcome for result in results(await agent.run("go"))]
    assert outcomes == ["ok", "error", "timeout", "invalid", "invalid", "invalid", "denied", "error", "not_run"]


async def test_a_cancel_tells_an_interrupted_call_from_one_that_never_ran():
    @tool(parallel=False)
    async def hang():
        stream.cancel()
        await anyio.sleep_forever()

    stream = Agent(ScriptedModel([[call("hang"), call("hang")]]), tools=[hang]).stream("go")
    assert [result.outcome for result in results(await stream.wait())] == ["interrupted", "not_run"]


@pytest.mark.parametrize(
    ("reply", "hooks", "kind", "by"),
    [
        (call("absent"), {}, "max_turns", "kernel"),
        (say("Once upon", finish="length"), {}, "output_limit", "kernel"),
        (say("No.", finish="refusal"), {}, "refusal", "kernel"),
        ("Hi.", {"output_guardrail": lambda: Deny()}, "guardrail", "Probe"),
        ("Hi.", {"turn_end": lambda: Stop("the database refused the connection")}, "plugin", "Probe"),
        ("Hi.", {"instructions": lambda run: run.stop("shutdown")}, "plugin", "Probe"),
    ],
)
async def test_a_stop_has_a_kind_and_an_author(reply, hooks, kind, by):
    result = await Agent(ScriptedModel([reply]), plugins=[plugin(**hooks)], max_turns=1).run("go")
    assert (result.status, result.stop_kind, result.stopped_by) == ("stopped", kind, by)


async def test_questions_and_events_name_their_call_and_their_speaker():
    @tool(needs_approval=True)
    async def delegate(run: Run):
        await run.ask("name", "Whose order?")
        return (await (await run.spawn("c", Agent(ScriptedModel(["Found."]), name="clerk"), "Look.")).wait()).output

    agent = Agent(ScriptedModel([call("delegate"), "ok"]), tools=[delegate], name="desk")
    seen = await drain(stream := agent.stream("go", approver=lambda question: question.kind == "approval" or "Ann's"))
    call_id = results(stream.result)[0].call_id
    asked = [event.question for event in seen if isinstance(event, events.QuestionAsked)]
    assert [(question.about, question.call_id) for question in asked] == [("call", call_id), ("plugin", call_id)]
    assert {(event.agent, event.parent_call_id) for event in seen} == {("desk", None), ("clerk", call_id)}
    (spawned,) = await entries(agent, stream.result, Spawned)
    assert spawned.call_id == call_id
    assert read_key(spawned.key, {call_id}) == Key(call_id, None, (), "child", "c")


def test_a_key_is_read_into_its_parts():
    calls = {"c1", "c1/call/a/b"}
    assert read_key("c1", calls) is None
    assert read_key("c1/call/a/b", calls) == Key("c1", None, (), "call", "a/b")
    assert read_key("c1/call/a/b/step/x", calls) == Key("c1/call/a/b", None, (), "step", "x")
    assert read_key("graph^^/a%2Fb/n #2/ask/why/not", calls) == Key(None, "graph", ("a/b", "n #2"), "ask", "why/not")


async def test_a_wrapper_that_makes_or_changes_a_reply_or_a_result_is_its_author():
    async def wrap_model_call(request, call_next):
        if results(request):
            return say("From the cache.")
        response = await call_next()
        return response.replace(message=response.message.replace(parts=(call("pay", cents=5), call("pay", cents=6))))

    async def wrap_tool_call(call, call_next):
        return await call_next() if call.arguments["cents"] == 5 else ToolResult.of("as before")

    async def passes(call_next):
        return (await call_next()).replace()

    plugins = [
        plugin("Outer", wrap_model_call=passes, wrap_tool_call=passes),
        plugin("Cache", wrap_model_call=wrap_model_call, wrap_tool_call=wrap_tool_call),
    ]
    pay = tool(lambda cents: cents, name="pay")
    result = await Agent(ScriptedModel([call("pay", cents=900)]), tools=[pay], plugins=plugins).run("go")
    authors = [(message.author, message.based_on) for message in result.messages[1:]]
    assert authors == [("Cache", "ScriptedModel"), ("agent", ""), ("Cache", ""), ("Cache", "")]
    assert result.messages[1].model == "ScriptedModel"


async def test_a_transformed_call_is_gated_recorded_once_and_run_as_changed():
    paid, caps = [], iter([100, 200, 300])

    @tool(needs_approval=True)
    def pay(cents: int):
        paid.append(cents)

    async def pay_inside(run: Run):
        await run.call_tool("k", "pay", {"cents": 800})

    cap = plugin("Cap", transform_call=lambda call: {"cents": next(caps)} if call.name == "pay" else None)
    model = ScriptedModel([[call("pay", cents=900), call("pay_inside")], "ok"])
    agent = Agent(model, tools=[pay, pay_inside], plugins=[cap])
    paused = await agent.run("go")
    assert [question.arguments for question in paused.questions] == [{"cents": 100}, {"cents": 200}]
    done = await agent.resume(paused.run_id, approve(paused))
    assert (sorted(paid), done.messages[1].calls[0].arguments) == ([100, 200], {"cents": 900})
    assert [change.plugin for change in await entries(agent, done, CallChanged)] == ["Cap", "Cap"]


@pytest.mark.parametrize(
    ("text", "field", "value"),
    [
        ('{"type":"run_ended","status":"stopped","stop_reason":"max_turns (5) was reached"}', "stop_kind", "max_turns"),
        ('{"type":"run_ended","status":"stopped","stop_reason":"the bank refused"}', "stop_kind", "plugin"),
        ('{"type":"run_ended","status":"completed"}', "stop_kind", None),
        ('{"type":"judged","subject":"output 2"}', "about", "reply"),
        ('{"type":"judged","subject":"0a1b2c3d4"}', "about", "call"),
    ],
)
def test_entries_of_format_1_gain_the_fields_that_they_lack(text, field, value):
    assert getattr(Entry.from_json(text), field) == value


def test_a_results_outcome_is_guessed_from_its_wording_only_in_format_1():
    old = '{"type":"tool_result","content":[{"type":"text","text":"Denied by ann."}],"is_error":true}'
    assert ToolResult.from_json(old).outcome == "denied"
    assert ToolResult.from_json(ToolResult.of("Denied by ann.", is_error=True).to_json()).outcome == "error"


class Store(Plugin):
    @hookimpl
    async def lifespan(self, call_next):
        await call_next(type(self).__name__)


class FastStore(Store): ...


class Cloud(Plugin):
    provides = ("Store",)


class Shop(Plugin):
    require = ("Store",)

    @hookimpl
    async def lifespan(self, agent, call_next):
        await call_next(agent.resource("Store"))


async def test_a_subclass_or_a_provider_stands_in_for_a_plugin():
    assert roles_of(FastStore) == {"FastStore", "Store"}
    assert list(Agent(plugins=[Shop(), Cloud()]).wiring.with_role("Store")) == ["Cloud"]
    async with Agent(plugins=[Shop(), FastStore()]) as agent:
        assert list(agent.wiring.filling("lifespan")) == ["FastStore", "Shop"]
        assert agent.resource("Shop") == "FastStore"


def test_the_wiring_tells_listed_plugins_from_required_and_built_in_ones():
    class Patient(Plugin):
        require = ("retry",)

    wiring = Agent(plugins=[Patient()], output_type=int).wiring
    assert (list(wiring.listed), list(wiring.enabled)) == (["Patient"], ["retry", "Patient"])
    assert list(wiring.plugins) == ["agent", "output", "retry", "Patient"]
    assert [(hook.seam, hook.parameters) for hook in hooks_of(Shop)] == [("lifespan", ("agent", "call_next"))]


def test_only_one_plugin_may_replace_the_loop():
    rivals = [plugin(name, wrap_run=lambda: Finish("mine")) for name in ("Flow", "Team")]
    with pytest.raises(ConfigError, match="'Flow' and 'Team' both replace the loop"):
        Agent(plugins=rivals)


async def test_with_plugins_keeps_the_gates_and_without_removes_by_role():
    paid = []
    gate = plugin("Gate", before_tool_call=lambda: Deny("no"))
    agent = Agent(ScriptedModel([call("pay"), "ok"]), tools=[tool(lambda: paid.append(1), name="pay")], plugins=[gate])
    more = agent.with_plugins(FastStore(), Shop())
    assert (results(await more.run("go"))[0].outcome, paid) == ("denied", [])
    assert list(more.without("Store", "Shop").wiring.enabled) == ["Gate"]
    with pytest.raises(ConfigError, match="Did you mean 'Gate'"):
        more.without("Gait")
    with pytest.raises(ConfigError, match="requires 'retry'"):
        Agent(plugins=[type("Patient", (Plugin,), {"require": ("retry",)})()]).without("retry")


def test_the_types_of_a_records_constructor_can_be_read():
    assert get_type_hints(ToolResult.__init__) == get_type_hints(ToolResult.__init__, vars(getmodule(ToolResult)))
