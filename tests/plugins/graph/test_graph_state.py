"""Seeing, editing and forking a workflow's state."""

import operator
from typing import Annotated

import pytest
from pydantic import BaseModel

from plugins.graph.test_graph_flow import State, answers, echo, failure, graph
from seamline import Agent, Answer, ConfigError, Deny, ModelError, Plugin, events, hookimpl, tool
from seamline.testing import ScriptedModel, call
from seamline_audit import explain_run, explanation_text
from seamline_graph import END, START, Approval, Graph, fork, history, node_cache
from seamline_sessions import NotFound, Sessions

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Address(BaseModel):
    city: str = ""
    lines: list[str] = []


class Refund(BaseModel):
    request: str = ""
    cents: int = 0
    address: Address = Address()
    log: Annotated[list[str], operator.add] = []


def refunds(effects):
    flow = Graph(Refund, input="request")

    def bank(cents: int):
        effects.append(f"bank {cents}")

    @flow.node
    def read(state):
        effects.append("read")
        return {"cents": 9000}

    @flow.node
    async def pay(state, run):
        await run.call_tool("bank", tool(bank), {"cents": state.cents})
        return {"log": [f"paid {state.cents}"]}

    model = ScriptedModel(lambda request: call("mail") if len(request.messages) == 1 else "mailed")
    flow.node("tell", Agent(model, tools=[tool(lambda: effects.append("mail"), name="mail")]), into="log")
    flow.node("review", Approval("Refund {cents}?"), edit=["cents", "log"])
    flow.edge(read, "review", when=lambda state: state.cents > 5000, otherwise=pay).edge("review", pay)
    return flow.edge(read, "tell").as_agent()


async def test_state_is_in_the_stream_the_paused_result_the_timeline_and_why():
    agent = refunds([])
    async with agent.stream("back") as stream:
        states = [event.data async for event in stream if isinstance(event, events.Notice) and event.name == "state"]
    assert [(each["node"], each["state"]["cents"]) for each in states] == [("START", 0), ("read", 9000), ("tell", 9000)]
    paused = await stream.wait()
    assert Refund(**paused.details["graph"]["state"]) == Refund(request="back", cents=9000, log=["mailed"])

    async with agent.resume_stream(paused.run_id, answers(paused)) as stream:
        later = [event.data async for event in stream if isinstance(event, events.Notice) and event.name == "state"]
    assert [each["node"] for each in later] == ["review", "pay"]
    assert [each.state for each in await history(agent, paused.run_id)] == [each["state"] for each in states + later]
    async with Sessions.of(agent) as sessions:
        timeline = "\n".join(moment.text for moment in await sessions.timeline(paused.run_id))
        why = explanation_text(await explain_run(sessions.journal, paused.run_id))
    for text in (timeline, why):
        assert text.count('"node": "read", "updates": [{"cents": 9000}]') == 1


async def test_what_an_output_guardrail_denies_is_in_no_event_and_no_result():
    class Secretive(Plugin):
        @hookimpl
        def output_guardrail(self, text):
            return Deny("no") if "secret" in text else None

    flow = graph(output="text")
    flow.node("text", lambda state: {"text": "a secret"})
    async with flow.as_agent(plugins=[Secretive()]).stream("go") as stream:
        seen = [event async for event in stream]
    result = await stream.wait()
    assert result.status == "stopped" and "a secret" not in repr([seen, result.details])


@pytest.mark.parametrize("given", [{"cents": 5, "request": "x"}, Refund(cents=5, request="x")])
async def test_input_is_a_dict_or_a_model_though_text_has_a_field(given):
    flow = Graph(Refund, input="request")
    flow.node("nothing", lambda state: None)
    assert (await flow.as_agent().run(given)).output == Refund(cents=5, request="x")
    with pytest.raises(ConfigError, match="no field 'cent'"):
        await flow.as_agent().run({"cent": 5})


async def test_a_model_is_the_input_fields_value_or_a_persons_answer():
    flow = Graph(Refund, input="address", output="address")
    flow.node("address", Approval("Is {address.city} right?", text=True))
    paused = await (agent := flow.as_agent()).run(Address(city="Oslo"))
    assert paused.questions[0].reason == "Is Oslo right?"
    assert (await agent.resume(paused.run_id, answers(paused, Address(city="Bergen")))).output.city == "Bergen"


async def test_an_approval_may_edit_its_fields_and_is_asked_again_after_a_bad_edit():
    agent = refunds(effects := [])
    result = await agent.run("back")
    assert result.questions[0].arguments == {"cents": 9000, "log": []}
    for edit, problem in [({"cents": "many"}, "valid integer"), ({"request": "x"}, "cannot be edited")]:
        result = await agent.resume(result.run_id, answers(result, Answer(True, arguments=edit)))
        assert problem in result.questions[0].detail
    await agent.resume(result.run_id, answers(result, Answer(True, arguments={"cents": 500})))
    assert effects == ["read", "mail", "bank 500"]


async def test_a_fork_reuses_what_does_not_depend_on_its_node_and_lists_the_effects():
    agent = refunds(effects := [])
    source = await agent.run("back", approver=lambda question: True, user="ann", tenant="acme")
    with pytest.raises(NotFound):
        await fork(agent, source.run_id, before="pay", tenant="acme", user="bob")
    made = await fork(agent, source.run_id, before="pay", state=Refund(cents=70), tenant="acme", user="ann")
    assert sorted(map(str, made.effects)) == [
        'pay: bank {"cents": 9000} (done; may happen again)',
        "pay: its function (done; may happen again)",
        "read: its function (done; kept)",
        "tell: mail {} (done; kept)",
    ]
    effects.clear()
    result = await made.run(user="ann")
    assert (result.output.request, result.output.log, effects) == ("back", ["mailed", "paid 70"], ["bank 70"])
    assert len(result.details["graph"]["effects"]) == 4
    assert (await history(agent, source.run_id, tenant="acme"))[-1].state["cents"] == 9000

    # A fork of the fork has the first edit, and knows of both payments.
    again = await fork(agent, result.run_id, before="pay", state={"request": "again"}, tenant="acme")
    assert sum(effect.action.startswith("bank") for effect in again.effects) == 2
    assert (await again.run()).output.log == ["mailed", "paid 70"]
    later = await fork(agent, result.run_id, after="tell", tenant="acme")
    assert (await later.run()).output.cents == 70 and effects == ["bank 70"] * 2


async def test_a_fork_after_a_node_routes_again_and_one_before_a_paused_node_asks_anew():
    agent = refunds(effects := [])
    paused = await agent.run("back")
    small = await (await fork(agent, paused.run_id, after="read", state={"cents": 10})).run()
    assert small.status == "completed" and sorted(effects) == ["bank 10", "mail", "mail", "read"]
    other = await (await fork(agent, paused.run_id, before="review", state={"cents": 6000})).run()
    assert other.questions[0].reason == "Refund 6000?"
    assert (await agent.resume(other.run_id, answers(other))).output.log == ["mailed", "paid 6000"]
    assert (await agent.resume(paused.run_id, answers(paused))).output.cents == 9000


async def test_a_fork_inside_a_subgraph_and_at_one_lap_of_a_loop():
    inner, outer, ran = graph("x"), graph("a"), []

    @inner.node
    def y(state):
        ran.append(state.n)
        return {"n": state.n + 1}

    inner.edge("x", y).edge(y, y, when=lambda state: state.n < 3, otherwise=END)
    outer.chain("a", outer.node("sub", inner), outer.node("b", lambda state: {"log": [f"b {state.n}"]}))
    source = await (agent := outer.as_agent()).run("go")
    made = await fork(agent, source.run_id, before="sub#1/y#2", state={"n": 7, "log": ["anew"]})
    assert (await made.run()).output.log == ["anew", "b 8"] and ran == [0, 1, 2, 7]
    assert (await (await fork(agent, source.run_id, before="sub/y")).run()).output == source.output
    assert (await (await fork(agent, source.run_id, before="sub", state={"n": 9})).run()).output.n == 10


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ({}, "Say where"),
        ({"before": "reed"}, "Did you mean 'read'"),
        ({"after": "review"}, "no such visit"),
        ({"before": "read", "state": {"cents": "x"}}, "edit does not fit"),
        ({"before": "read", "state": [1]}, "dict or a model"),
    ],
)
async def test_a_fork_that_cannot_be_is_refused_and_leaves_no_session(place, message):
    paused = await (agent := refunds([])).run("back")
    with pytest.raises(ConfigError, match=message):
        await fork(agent, paused.run_id, **place)
    async with Sessions.of(agent) as sessions:
        assert len(await sessions.list()) == 1


async def test_each_takes_a_nested_field_and_may_give_updates():
    flow = Graph(Refund)
    flow.node("lines", lambda state, item: {"log": [item.upper()], "cents": 1}, each="address.lines")
    state = (await flow.as_agent().run({"address": {"lines": ["a", "b"]}})).output
    assert (state.log, state.cents) == (["A", "B"], 1)
    flow = Graph(Refund)
    flow.node("lines", lambda state, item: {"request": item}, each="address.lines")
    await failure(flow.as_agent().run({"address": {"lines": ["a", "b"]}}), "different values to 'request'")


@pytest.mark.parametrize("kind", ["function", "agent"])
async def test_the_good_items_are_kept_when_one_fails(kind):
    flow, done = Graph(State), []

    def shout(text):
        done.append(text)
        if text == "bad":
            raise ModelError("down")
        return text.upper()

    model = ScriptedModel(lambda request: shout(request.messages[-1].text))
    work = Agent(model) if kind == "agent" else lambda state, item: shout(item)
    flow.node("results", work, each="items", on_error="tell", failed_into="log")
    flow.node("tell", Approval("{results} {error}"))
    paused = await (agent := flow.as_agent()).run({"items": ["a", "bad", "c"]})
    assert paused.questions[0].reason == """["A", "C"] Node 'results' failed: down (item 2: bad)""".replace(
        "down", "down" if kind == "agent" else "ModelError: down"
    )
    state = (await agent.resume(paused.run_id, answers(paused))).output
    assert (state.results, state.log, sorted(done)) == (["A", "C"], ["bad"], ["a", "bad", "c"])


@pytest.mark.parametrize("trouble", [ModelError("down"), "no number"])
async def test_a_retried_agent_goes_on_from_what_it_has_done(trouble):
    shipped, troubles = [], [trouble]

    def reply(request):
        if not any(message.result for message in request.messages):
            return call("ship")
        return troubles.pop() if troubles else "7"

    flow = graph()
    flow.node(
        "n", Agent(ScriptedModel(reply), tools=[tool(lambda: shipped.append(1), name="ship")]), retries=1, backoff=0
    )
    assert (await flow.as_agent().run("go")).output.n == 7 and shipped == [1]


async def test_the_cache_is_by_user_and_can_be_listed_cleared_and_erased():
    flow = graph(output="text", name="shop").edge(START, "text")
    flow.node("text", Agent(model := echo()), cache=600)
    agent = flow.as_agent()
    for user in ("ann", "bob", "ann", None):
        await agent.run("hi", user=user)
    cache = node_cache(agent)
    assert len(model.requests) == 3 and not cache.results(tenant="other")
    assert [(each.graph, each.node, each.value) for each in cache.results(user="ann")] == [("shop", "text", "<hi>")]
    assert (cache.clear(node="other"), cache.clear(user="bob")) == (0, 1)
    await agent.run("hi", user="bob")
    assert len(model.requests) == 4
    async with Sessions.of(agent) as sessions:
        assert "<hi>" in str(await sessions.export_user("ann"))
        await sessions.erase(user="ann")
    assert sorted(each.user for each in cache.results()) == ["", "bob"]
