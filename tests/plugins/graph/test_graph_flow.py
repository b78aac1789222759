import itertools
import operator
import sqlite3
import time
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, TypedDict

import anyio
import pytest
from pydantic import BaseModel, Field

from seamline import Agent, ConfigError, Deny, ModelError, Plugin, PolicyChanged, RunFailed, home, hookimpl, tool
from seamline.testing import ScriptedModel, call
from seamline_graph import END, START, Approval, Graph, Workflow, WorkflowError
from seamline_subagents import Team

pytestmark = pytest.mark.anyio


class State(BaseModel):
    text: str = ""
    n: int = 0
    ok: bool = False
    items: list[str] = []
    results: list[str] = []
    log: Annotated[list[str], operator.add] = []


def logs(name):
    async def node(state):
        return {"log": [name]}

    return node


def graph(*names, **settings):
    flow = Graph(State, **{"input": "text"} | settings)
    for name in names:
        flow.node(name, logs(name))
    return flow


def echo():
    return ScriptedModel(lambda request: f"<{request.messages[-1].text}>")


async def failure(awaitable, match):
    with pytest.raises(RunFailed, match=match) as caught:
        await awaitable
    return caught.value.result


def answers(result, value=True):
    assert result.status == "paused"
    return {question.id: value for question in result.questions}


@dataclass
class Plain:
    text: str
    log: Annotated[list[str], operator.add] = field(default_factory=list)


class Keyed(TypedDict):
    text: str
    log: Annotated[list[str], operator.add]


@pytest.mark.parametrize("kind", [State, Plain, Keyed])
async def test_each_kind_of_state_reaches_nodes_typed_and_is_merged(kind):
    flow, seen = Graph(kind, input="text", output="log"), []

    @flow.node
    def first(state):
        seen.append(type(state))
        return {"log": ["first"]}

    flow.chain(first, [flow.node("a", logs("a")), flow.node("b", logs("b"))])
    assert (await flow.as_agent().run("go")).output == ["first", "a", "b"]
    assert seen == [dict if kind is Keyed else kind]


async def test_input_is_text_for_the_input_field_or_else_an_object_of_fields():
    assert not (await graph("a").as_agent().run('{"ok": true}')).output.ok
    agent = graph("a", input=None).as_agent()
    assert (await agent.run('{"ok": true}')).output == State(ok=True, log=["a"])
    for text, message in [("hi", "JSON object"), ('{"n": "x"}', "n: Input should"), ('{"oks": 1}', "mean 'ok'")]:
        with pytest.raises(ConfigError, match=message):
            await agent.run(text)


async def test_a_merge_waits_for_a_longer_branch_with_a_loop_on_every_lap():
    flow = graph("fan", "short", "head", "body", "merge").chain("fan", ["short", "head"]).edge("short", "merge")
    flow.edge("head", "body", when=lambda s: s.log[-2] != "body", otherwise="merge").edge("body", "head")
    flow.edge("merge", "fan", when=lambda s: s.log.count("merge") < 2, otherwise=END)
    assert (await flow.as_agent().run("go")).output.log == ["fan", "short", "head", "body", "head", "merge"] * 2


async def test_branches_run_side_by_side_and_a_merge_does_not_wait_for_one_not_taken():
    flow, met = graph("fan", "skipped", "merge"), {"a": anyio.Event(), "b": anyio.Event()}

    def meets(mine, other):
        async def node(state):
            met[mine].set()
            await met[other].wait()

        return flow.node(mine, node, timeout=30)

    flow.route("fan", lambda state: ["a", "b"], [meets("a", "b"), meets("b", "a"), "skipped"])
    flow.edge(["a", "b", "skipped"], "merge")
    assert (await flow.as_agent().run("go")).output.log == ["fan", "merge"]


@pytest.mark.parametrize("longer", [[], ["wait"]])
async def test_parallel_writes_conflict_whatever_the_lengths_of_the_branches(longer):
    flow = graph("fan", *longer)
    flow.edge("fan", flow.node("a", lambda state: {"n": 1}))
    flow.chain("fan", *longer, flow.node("b", lambda state: {"n": 2}))
    result = await failure(flow.as_agent().run("go"), "'a' and 'b' both write 'n'")
    assert isinstance(result.exception, WorkflowError)


async def test_a_write_after_the_merge_is_no_conflict():
    flow = graph("fan", "b")
    flow.chain("fan", [flow.node("a", lambda state: {"n": 1}), "b"], flow.node("c", lambda state: {"n": 2}))
    assert (await flow.as_agent().run("go")).output.n == 2


async def test_an_endless_cycle_stops_names_the_loop_and_can_be_given_more():
    flow = graph("in", "a", "b", max_visits=3).chain("in", "a", "b")
    agent = flow.edge("b", "a", when=lambda state: len(state.log) < 9, otherwise=END).as_agent()
    result = await agent.run("go")
    assert result.status == "stopped" and "a > b > a" in result.stop_reason
    more = agent.clone(plugins=[Workflow(graph=flow, max_visits=9)])
    assert len((await more.resume(result.run_id, allow_changed=True)).output.log) == 9


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda f: f.edge("a", "bb"), "unknown node 'bb'. Did you mean 'b'"),
        (lambda f: f, "'b' is unreachable"),
        (lambda f: f.chain("a", "b", "a"), "loop (a > b > a|b > a > b) has no way to finish"),
        (lambda f: f.chain("a", "b", "a").edge("a", END), "no way to finish"),
        (lambda f: f.edge("a", "b").edge("b", "a", when=bool), "no way to finish"),
        (lambda f: f.node("c", Agent(), prompt="{txt}", into="text"), "uses 'txt'.*mean 'text'"),
        (lambda f: f.edge("a", ["b", *(f.node(n, Agent(), into="text") for n in "cd")]), "both write 'text'"),
        (lambda f: f.node("c", Agent()), "needs a field"),
        (lambda f: f.node("c", lambda: None), "takes the state"),
        (lambda f: f.node("c", logs("c"), timout=1), "mean 'timeout'"),
        (lambda f: f.node("c", logs("c"), timeout=0), "greater than 0"),
        (lambda f: f.node("a", logs("a")), "two nodes"),
        (lambda f: f.node("c", f), "contain each other"),
    ],
)
def test_a_faulty_graph_is_refused_before_it_runs(build, message):
    with pytest.raises(ConfigError, match=message):
        build(flow := graph("a", "b"))
        flow.as_agent()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda state: {"nn": 1}, "no field 'nn'"),
        (lambda state: {"n": "many"}, "n: Input should be"),
        (lambda state: {"log": "text"}, "reducer of 'log'"),
        (lambda state: state, "the state itself"),
        (lambda state: {"text": object()}, "does not fit"),
    ],
)
async def test_a_result_that_does_not_fit_names_its_node(function, message):
    (flow := graph()).node("bad", function)
    await failure(flow.as_agent().run("go"), f"Node 'bad' failed: .*{message}")


async def test_a_route_that_leads_nowhere_fails():
    await failure(graph("a", "b").route("a", lambda state: "c", ["b"]).as_agent().run("go"), "chose 'c'")
    await failure(graph("a", "b").edge("a", "b", when=lambda state: False).as_agent().run("go"), "No edge leads on")


async def test_a_resume_keeps_random_defaults_and_routes_and_notices_a_changed_graph():
    class Random(State):
        id: str = Field(default_factory=lambda: uuid.uuid4().hex)

    flow, coin = Graph(Random), itertools.cycle(["ask", "other"])
    flow.node("ask", Approval("{id}"), into="ok")
    flow.route(START, lambda state: next(coin), ["ask", flow.node("other", logs("other"))])
    paused = await (agent := flow.as_agent()).run("{}")
    flow.edge("ask", "other")
    with pytest.raises(PolicyChanged, match=r"edges\.ask was added"):
        await agent.clone(plugins=[Workflow(graph=flow)]).resume(paused.run_id, answers(paused))
    state = (await agent.resume(paused.run_id, answers(paused))).output
    assert (state.id, state.ok, state.log) == (paused.questions[0].reason, True, [])


async def test_a_refusal_never_takes_the_ordinary_edge():
    flow = graph("pay").edge(START, "ask").edge("ask", "pay")
    flow.node("ask", Approval("Pay?"))
    result = await flow.as_agent().run("go", approver=lambda question: Deny("too much"))
    assert result.status == "stopped" and "too much" in result.stop_reason


async def test_each_visit_asks_anew_and_the_reason_reaches_the_next_draft():
    flow, given = graph(), iter([Deny("shorter"), True, "Ann"])
    flow.node("write", Agent(), prompt="{text} {error}", into="log")
    flow.chain("write", flow.node("ask", Approval("Send?"), on_denied="write"))
    flow.edge("ask", flow.node("text", Approval("To whom?", text=True)))
    state = (await flow.as_agent(echo()).run("{n}", approver=lambda question: next(given))).output
    assert state.log == ["<{n} >", "<{n} 'ask' was denied by approver: shorter>"] and state.text == "Ann"


@pytest.mark.parametrize("replay", ["never", "ask", "idempotent"])
async def test_a_timeout_is_an_unknown_outcome(replay):
    flow, keys = graph(), []

    @flow.node(timeout=0.05, retries=1, backoff=0, replay=replay)
    async def slow(state, run):
        keys.append(run.idempotency_key)
        if len(keys) == 1:
            await anyio.sleep_forever()

    agent = flow.as_agent()
    if replay == "idempotent":
        await agent.run("go")
    else:
        await failure(agent.run("go", run_id="r"), "outcome is unknown")
        if replay == "never":
            await failure(agent.resume("r"), "never finished")
        else:
            assert (await agent.resume("r", answers(await agent.resume("r")))).status == "completed"
    assert len(keys) == (1 if replay == "never" else 2) and len(set(keys)) == 1


async def test_retries_then_the_error_edge_which_a_resume_keeps():
    flow, tries = graph(), []

    @flow.node(retries=2, backoff=0, on_error="tell")
    def flaky(state):
        tries.append(1)
        raise OSError("down")

    flow.node("tell", Approval("{error}"))
    paused = await (agent := flow.as_agent()).run("go")
    assert paused.questions[0].reason == "Node 'flaky' failed: OSError: down"
    assert (await agent.resume(paused.run_id, answers(paused))).status == "completed" and len(tries) == 3


async def test_a_failed_agent_goes_on_at_a_resume_and_its_sibling_is_not_run_again():
    effects, sibling = [], echo()
    model = ScriptedModel([call("pay"), ModelError("down"), "paid"])
    flow = graph().edge(START, ["a", "b"])
    flow.node("a", Agent(model, tools=[tool(lambda: effects.append(1), name="pay")]), into="log")
    flow.node("b", Agent(sibling), into="log")
    await failure((agent := flow.as_agent()).run("go", run_id="r"), "Node 'a' failed: down")
    result = await agent.resume("r")
    assert result.output.log == ["paid", "<go>"] and len(effects) == len(sibling.requests) == 1
    assert result.usage.input_tokens == 30


async def test_an_agent_is_retried_and_one_that_timed_out_restarts_only_if_an_operator_says_so():
    flow = graph()
    flow.node("n", Agent(ScriptedModel([ModelError("down"), "7"])), retries=1, backoff=0)
    assert (await flow.as_agent().run("go")).output.n == 7
    flow, hang = graph(), [True]

    async def reply(request):
        return await anyio.sleep_forever() if hang else "8"

    flow.node("n", Agent(ScriptedModel(reply)), timeout=0.05, retries=1)
    await failure((agent := flow.as_agent()).run("go", run_id="r"), "outcome is unknown")
    paused = await agent.resume("r")
    assert "Start it again?" in paused.questions[0].reason
    hang.clear()
    (patient := graph()).node("n", Agent(ScriptedModel(reply)))
    agent = agent.clone(plugins=[Workflow(graph=patient)])
    assert (await agent.resume("r", answers(paused), allow_changed=True)).output.n == 8


async def test_a_workflow_nests_as_an_agent_under_the_outer_gates():
    class NoTools(Plugin):
        @hookimpl
        def before_tool_call(self):
            return Deny("not here")

    inner, outer = graph(output="text", name="inner"), graph(output="text")
    model = ScriptedModel([call("pay"), lambda request: request.messages[-1].text])
    inner.node("text", Agent(tools=[tool(lambda: "paid", name="pay")]))
    inner.edge("text", inner.node("ask", Approval("Fine?")))
    outer.node("text", inner.as_agent())
    paused = await (agent := outer.as_agent(model, plugins=[NoTools()])).run("go")
    assert paused.questions[0].path == ("inner",)
    assert "not here" in (await agent.resume(paused.run_id, answers(paused))).output


async def test_a_subgraph_shares_fields_by_name_and_pauses_its_parent():
    inner, outer = graph("x"), graph("a", "b")
    inner.chain("x", inner.node("ask", Approval("After {log}?"), into="ok"))
    paused = await (agent := outer.chain("a", outer.node("sub", inner), "b").as_agent()).run("go")
    assert paused.questions[0].reason == 'After ["a", "x"]?'
    state = (await agent.resume(paused.run_id, answers(paused))).output
    assert state.log == ["a", "x", "b"] and state.ok


async def test_a_subgraphs_timeout_reaches_its_nodes():
    inner, outer = graph(), graph()
    inner.node("slow", lambda state: anyio.sleep_forever())
    outer.node("sub", inner, timeout=0.05)
    await failure(outer.as_agent().run("go"), "'sub' failed: Node 'slow' failed: it ran out of time")


@pytest.mark.parametrize("kind", ["function", "agent", "graph"])
async def test_each_runs_a_node_for_every_item_and_caches_by_item(kind):
    inner, flow, done = Graph(Keyed, input="text", output="text"), graph(input=None), []

    def wrap(text):
        done.append(text)
        return f"<{text}>"

    inner.node("wrap", lambda state: wrap(state["text"]), into="text")
    model = ScriptedModel(lambda request: wrap(request.messages[-1].text))
    work = {"function": lambda state, item: wrap(item), "agent": Agent(model), "graph": inner}[kind]
    flow.node("results", work, each="items", cache=600, **({"cache_by": []} if kind == "function" else {}))
    assert (await flow.as_agent().run('{"items": ["a", "b"]}')).output.results == ["<a>", "<b>"]
    assert (await flow.as_agent().run('{"items": ["c", "a"]}')).output.results == ["<c>", "<a>"]
    assert sorted(done) == ["a", "b", "c"]


def counting():
    flow, counter = graph(output="n"), itertools.count(1)
    flow.node("count", lambda state: next(counter), into="n", cache=600)
    return flow.as_agent()


def test_the_cache_is_by_input_and_tenant_and_expires(monkeypatch):
    agent, now = counting(), time.time()
    runs = [("a", None), ("a", None), ("b", None), ("a", "other"), ("a", None)]
    assert [agent.run_sync(text, tenant=tenant).output for text, tenant in runs] == [1, 1, 2, 3, 1]
    monkeypatch.setattr(time, "time", lambda: now + 6000)
    assert agent.run_sync("a").output == 4


@pytest.mark.parametrize("version", [1, 2])
def test_a_cache_of_each_format_is_used_and_a_newer_one_is_left_alone(version):
    home().mkdir(parents=True, exist_ok=True)
    agent, path = counting(), home() / "graph-cache.sqlite"
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript((Path(__file__).parent / f"fixtures/cache-{version}.sql").read_text())
        assert [agent.run_sync("a").output for _ in range(2)] == [1, 1]
        assert database.execute("SELECT value FROM results ORDER BY made").fetchall() == [('"kept"',), ("1",)]
        database.execute("PRAGMA user_version = 3")
    before = path.read_bytes()
    with pytest.raises(RunFailed, match="has format 3"):
        agent.run_sync("a")
    assert path.read_bytes() == before


def test_names_stay_text_in_a_drawing():
    name = 'x"] --> <b>`%%{y}#1;'
    drawing = graph("end", name).route("end", str, {"a|b": name}).mermaid()
    assert drawing.splitlines()[3:] == [
        '    n1["end"]',
        '    n2["x#34;#93; --#62; #60;b#62;#96;#37;#37;#123;y#125;#35;1#59;"]',
        "    n0 --> n1",
        '    n1 -.->|"a#124;b"| n2',
        "    n2 --> n3",
    ]


async def test_a_team_is_a_node():
    flow = graph(output="text")
    flow.node("text", Team(formation="pipeline", members={"a": {}, "b": {}}).as_agent())
    result = await flow.as_agent(ScriptedModel(["first", "second"])).run("go")
    assert result.output == "second" and result.usage.requests == 2


async def test_a_cycle_that_never_waits_can_be_cancelled():
    flow = graph(max_visits=10**9)
    flow.edge(flow.node("spin", logs("spin"), replay="idempotent"), "spin", when=bool, otherwise=END)
    async with flow.as_agent().stream("go") as stream:
        async for event in stream:
            if getattr(event, "data", None) == {"text": "spin"}:
                stream.cancel()
    assert (await stream.wait()).status == "cancelled"
