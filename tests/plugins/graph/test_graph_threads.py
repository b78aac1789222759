"""Sync nodes that follow each other closely share a thread, and must not be able to tell."""

import threading
from contextvars import ContextVar

import anyio
import pytest
from pydantic import BaseModel

from seamline import Agent, RunFailed
from seamline.testing import ScriptedModel
from seamline_graph import END, Graph, _threads

NAME = ContextVar("name", default="nobody")


class State(BaseModel):
    n: int = 0


@pytest.fixture(autouse=True)
def _however_slow_the_machine(monkeypatch):
    monkeypatch.setattr(_threads, "STAY_SECONDS", 30)


def cycle(function, visits, condition=None):
    graph = Graph(State, max_visits=visits)
    graph.node("tick", function)
    graph.edge("tick", "tick", when=condition or (lambda state: state.n < visits), otherwise=END)
    return graph.as_agent()


async def test_each_visit_can_reach_the_loop_and_start_another():
    def tick(state, run):
        anyio.from_thread.run(anyio.sleep, 0)
        run.record("visited", state.n)
        return {"n": state.n + int(Agent(ScriptedModel(["1"])).run_sync("How many?").output)}

    assert (await cycle(tick, 4).run("{}")).output.n == 4


async def test_each_visit_has_its_own_copy_of_the_callers_context():
    def tick(state):
        seen.append(NAME.get())
        NAME.set("the node")
        return {"n": state.n + 1}

    def again(state):
        if state.n == 3:
            NAME.set("the condition")
        return state.n < 5

    seen = []
    await cycle(tick, 5, again).run("{}")
    assert seen == ["nobody"] * 3 + ["the condition"] * 2


async def test_a_late_failure_is_the_nodes_own():
    with pytest.raises(RunFailed, match="Node 'tick' failed: ZeroDivisionError"):
        await cycle(lambda state: {"n": state.n + 1 + 0 // (3 - state.n)}, 9).run("{}")


async def test_a_visit_that_blocks_leaves_the_loop_free_and_is_abandoned():
    def tick(state):
        if state.n == 3:
            blocked.set()
            go_on.wait(30)
            woke.set()
        return {"n": state.n + 1}

    blocked, go_on, woke = threading.Event(), threading.Event(), threading.Event()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cycle(tick, 9).run, "{}")
        assert await anyio.to_thread.run_sync(blocked.wait, 30)
        tasks.cancel_scope.cancel()
    assert not woke.is_set()
    go_on.set()


async def test_no_visit_is_lost_when_the_thread_keeps_leaving(monkeypatch):
    monkeypatch.setattr(_threads, "STAY_SECONDS", 0)
    monkeypatch.setattr(_threads, "monotonic", lambda: 0)
    assert (await cycle(lambda state: {"n": state.n + 1}, 30).run("{}")).output.n == 30
