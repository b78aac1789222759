"""CPU for a 1,000-step cycle of empty nodes, against LangGraph. The target is at most a third of its CPU.

    python -m venv /tmp/peer && /tmp/peer/bin/pip install langgraph langgraph-checkpoint-sqlite
    python tests/benchmarks/graph.py /tmp/peer/bin/python

Each side counts in its state, and a Python condition closes the cycle. The time is the process's, threads included,
for one run of a graph that is already built. Rounds alternate between the sides, and each figure is the best of them.
LangGraph gets the cheaper of `invoke` and, where its checkpointer allows, `ainvoke`, at its default durability.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import TypedDict

STEPS, WARM_UP, ROUNDS = 1000, 20, 2


class State(TypedDict):
    n: int


def tick(state):
    return {"n": state["n"] + 1}


async def async_tick(state):
    return {"n": state["n"] + 1}


def timed(run):
    run("warm", STEPS - WARM_UP)
    start = time.process_time()
    assert run("timed", 0) == {"n": STEPS}
    return time.process_time() - start


def seamline(folder):
    from seamline_graph import END, Graph
    from seamline_sqlite import Sqlite

    for store in ("memory", "sqlite"):
        for function in (async_tick, tick):
            for replay in ("idempotent", "ask"):
                flow = Graph(State, max_visits=STEPS)
                flow.node("tick", function, replay=replay)
                flow.edge("tick", "tick", when=lambda state: state["n"] < STEPS, otherwise=END)
                agent = flow.as_agent(plugins=[Sqlite(path=folder / "journal.db")] if store == "sqlite" else [])
                name = f"{store}, {'def' if function is tick else 'async def'}, replay={replay}"
                yield name, timed(lambda _, n, agent=agent: agent.run_sync(json.dumps({"n": n})).output)


def langgraph(folder):
    import asyncio

    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph

    def cost(function, saver):
        async def async_route(state):
            return route(state)

        def route(state):
            return "tick" if state["n"] < STEPS else END

        def run(thread, n):
            config = {"recursion_limit": 2 * STEPS, "configurable": {"thread_id": thread}}
            return app.invoke({"n": n}, config) if function is tick else asyncio.run(app.ainvoke({"n": n}, config))

        flow = StateGraph(State).add_node("tick", function).add_edge(START, "tick")
        app = flow.add_conditional_edges("tick", route if function is tick else async_route).compile(saver)
        return timed(run)

    yield "none", min(cost(function, None) for function in (tick, async_tick))
    yield "memory", min(cost(function, InMemorySaver()) for function in (tick, async_tick))
    with SqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as saver:
        yield "sqlite", cost(tick, saver)


def main(peer):
    best = {"seamline": {}, "langgraph": {}}
    for _ in range(ROUNDS):
        for side, python in (("seamline", sys.executable), ("langgraph", peer)):
            for name, seconds in json.loads(subprocess.check_output([python, "-P", __file__, side])).items():
                best[side][name] = min(seconds, best[side].get(name, seconds))
    theirs = best["langgraph"]
    for name, seconds in theirs.items():
        print(f"LangGraph, checkpointer {name:23} {seconds * 1000:5.0f} ms")
    for name, seconds in best["seamline"].items():
        ratios = (
            f"{seconds / theirs[name.partition(',')[0]]:.2f} of the same store, {seconds / theirs['none']:.2f} of none"
        )
        print(f"Seamline, {name:37} {seconds * 1000:5.0f} ms  {ratios}")


if __name__ == "__main__":
    if side := {"seamline": seamline, "langgraph": langgraph}.get(sys.argv[1]):
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps(dict(side(Path(scratch)))))
    else:
        main(sys.argv[1])
