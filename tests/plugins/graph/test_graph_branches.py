"""Branches go on by themselves, and timing decides nothing."""

import operator
import os
import random
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Annotated, TypedDict

import anyio
import pytest

from plugins.graph import first_release
from plugins.graph.test_graph_flow import answers, failure, graph
from seamline import Agent, ConfigError, home
from seamline_graph import END, START, Approval, Graph, Workflow, fork, history

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_a_slow_node_holds_back_only_what_depends_on_it():
    flow, far = graph("fan", "a1", "a2", "merge"), anyio.Event()

    @flow.node(timeout=30)
    async def slow(state):
        await far.wait()
        return {"log": ["slow"]}

    @flow.node
    async def a3(state):
        far.set()
        return {"log": [f"a3 saw {state.log}"]}

    flow.chain("fan", "a1", "a2", a3, "merge").chain("fan", slow, "merge")
    flow.edge("merge", "fan", when=lambda state: False, otherwise=END)
    log = (await flow.as_agent().run("go")).output.log
    assert log == ["fan", "a1", "slow", "a2", "a3 saw ['fan', 'a1', 'a2']", "merge"]


@pytest.mark.parametrize(("rounds", "done"), [(False, ["a1", "a2"]), (True, ["a1"])])
async def test_a_paused_node_holds_back_only_what_depends_on_it(rounds, done):
    flow = graph("a1", "a2", "pay", rounds=rounds).chain(START, "a1", "a2")
    flow.chain(START, flow.node("ask", Approval("Pay?")), "pay")
    agent = Agent(plugins=[Workflow(graph=flow, max_parallel=1)])
    paused = await agent.run("go")
    assert paused.details["graph"]["unfinished"] == {"ask#1": "ask"}
    assert paused.details["graph"]["state"]["log"] == done
    assert (await agent.resume(paused.run_id, answers(paused))).output["log"] == ["a1", "a2", "pay"]


async def test_after_a_failure_no_later_round_starts():
    flow = graph("a1", "a2").chain(START, "a1", "a2")

    async def broken(state):
        raise OSError("down")

    flow.edge(START, flow.node(broken))
    flow.node("wait", lambda state: anyio.sleep(0.02))
    flow.chain(START, "wait", "a2")
    result = await failure(flow.as_agent().run("go"), "down")
    assert result.details["graph"]["state"]["log"] == ["a1"]


class Log(TypedDict):
    log: Annotated[list[str], operator.add]


def tangle(seed, timing, *, rounds=False):
    """Any edges at all, back edges too. A route depends only on how often its node has run."""
    dice = random.Random(seed)
    flow = Graph(Log, output="log", rounds=rounds, max_visits=1000)
    names = [f"n{index}" for index in range(dice.randint(3, 8))]

    def add(name):
        async def node(state):
            for _ in range(timing.choice([0, 0, 3, 40])):
                await anyio.lowlevel.checkpoint()
            return {"log": [name if seed % 2 else f"{name} saw {len(state['log'])}"]}

        flow.node(name, node, replay="idempotent")

    for index, name in enumerate(names):
        add(name)
        flow.edge(dice.sample([START, *names[:index]], min(index + 1, dice.randint(1, 2))), name)
        if dice.random() < 0.4:

            def again(state, name=name, laps=dice.randint(2, 3)):  # noqa: B008
                return sum(line.split()[0] == name for line in state["log"]) < laps

            flow.edge(name, dice.choice(names), when=again, otherwise=END)
    return flow.as_agent()


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPH_SEEDS", "30"))))
async def test_timing_changes_neither_the_visits_nor_what_they_see(seed):
    agent = tangle(seed, random.Random(0))
    first = await agent.run({"log": []})
    for timing in (1, 2):
        assert (await tangle(seed, random.Random(timing)).run({"log": []})).output == first.output
    if seed % 2:  # where nodes read nothing of each other, lockstep gives the same
        assert (await tangle(seed, random.Random(0), rounds=True).run({"log": []})).output == first.output
    place = random.Random(seed).choice((await history(agent, first.run_id))[1:]).key
    assert (await (await fork(agent, first.run_id, before=place)).run()).output == first.output


async def test_a_run_that_the_first_release_paused_ends_as_it_would_have_there():
    home().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(home() / "journal.db")) as database:
        database.executescript((Path(__file__).parent / "fixtures/paused-1.sql").read_text())
    effects = []
    agent = first_release.build(effects)
    with pytest.raises(ConfigError, match="recorded no node"):
        await history(agent, "r")
    paused = await agent.resume("r")
    assert len(paused.questions) == 3 and not effects
    order = (await agent.resume("r", answers(paused))).output
    before = ["greet saw 0 and 0", "box saw 7 and 1", "sorry saw 7 and 2", "shipped", "wrap saw 7 and 2"]
    assert (order.log, order.labels) == ([*before, "pack saw 7 and 5"], [])
    assert effects == ["ship", "pack"]

    assert (await history(agent, "r"))[-1].state["log"] == order.log
    again = await (await fork(agent, "r", before="pack", state={"stock": 1})).run()
    assert again.output.log == [*before, "pack saw 1 and 5"] and effects == ["ship", "pack", "pack"]
