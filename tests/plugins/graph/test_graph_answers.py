"""Answers that do not fit the state, and changes that a resume must notice."""

import operator
from typing import Annotated

import pytest
from pydantic import BaseModel

from seamline import Agent, ConfigError, PolicyChanged, RunFailed
from seamline.testing import ScriptedModel
from seamline_graph import START, Approval, Graph
from seamline_subagents import Member, Team
from support.kit import approve


class Point(BaseModel):
    x: int


class State(BaseModel):
    text: str = ""
    n: int = 0
    items: list[str] = ["a"]
    points: list[Point] = []
    log: Annotated[list[str], operator.add] = []


def flow(name, work, **options):
    graph = Graph(State, input="text")
    graph.node(name, work, **options)
    return graph


def test_an_agents_misfit_is_retried_and_only_the_answer_that_fits_is_cached():
    agent = flow("n", Agent(), retries=1, backoff=0, cache=60).as_agent(ScriptedModel(["eight", "8"]))
    assert [agent.run_sync("Rate it.").output.n for _ in range(2)] == [8, 8]


def test_an_agents_misfit_takes_the_error_edge():
    graph = flow("n", Agent(), on_error="report")
    graph.node("report", lambda state, error: {"text": error})
    assert "'eight' does not fit" in graph.as_agent(ScriptedModel(["eight"])).run_sync("Rate it.").output.text


def test_after_a_misfit_an_operator_may_start_the_agent_again():
    agent = flow("n", Agent()).as_agent(ScriptedModel(["eight", "8"]))
    with pytest.raises(RunFailed, match="does not fit"):
        agent.run_sync("Rate it.", run_id="r")
    assert agent.resume_sync("r", approve(agent.resume_sync("r"))).output.n == 8


def test_a_person_whose_answer_does_not_fit_is_asked_again():
    agent = flow("n", Approval("How many?", text=True)).as_agent()
    (first,) = agent.run_sync("Go.", run_id="r").questions
    (second,) = agent.resume_sync("r", {first.id: "lots"}).questions
    assert "'lots' does not fit" in second.detail
    assert agent.resume_sync("r", {second.id: "3"}).output.n == 3
    with pytest.raises(RunFailed, match="does not fit"):
        agent.run_sync("Go.", approver=lambda question: "lots")


def test_an_item_is_checked_before_it_is_kept():
    model = ScriptedModel(["one", '{"x": 1}'])
    agent = flow("points", Agent(), each="items", retries=1, backoff=0).as_agent(model)
    assert agent.run_sync("Go.").output.points == [Point(x=1)]
    given = iter(["one", {"x": 2}])
    agent = flow("points", lambda state, item: next(given), each="items", replay="idempotent").as_agent()
    with pytest.raises(RunFailed, match="does not fit"):
        agent.run_sync("Go.", run_id="r")
    assert agent.resume_sync("r").output.points == [Point(x=2)]


def test_nodes_that_change_places_are_a_changed_policy():
    def agent(*names):
        graph = flow("review", Approval("Go on?"))
        for name in names:
            graph.node(name, lambda state, name=name: {"log": [name]})
        return graph.chain(START, ["a", "b"], "review").as_agent(plugins=["sqlite"])

    paused = agent("a", "b").run_sync("Go.")
    with pytest.raises(PolicyChanged, match="order"):
        agent("b", "a").resume_sync(paused.run_id, approve(paused))


def test_an_agent_cannot_be_both_a_workflow_and_a_team():
    with pytest.raises(ConfigError, match="replace the loop"):
        flow("n", Agent()).as_agent(ScriptedModel([]), plugins=[Team(members={"a": Member()})])
