"""No cached result reaches a run for which the node would have read something else."""

import itertools
import os
import sqlite3
import subprocess
import sys
import threading
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
from pydantic import BaseModel, PrivateAttr, SecretStr

from seamline import Agent, Ask, Deny, Run
from seamline.testing import ScriptedModel, call
from seamline_graph import Graph
from support.kit import plugin

USER = ContextVar("user")


class State(BaseModel):
    question: str = ""
    answer: str = ""


def flow(work, **options):
    graph = Graph(State, input="question", output="answer")
    graph.node("look", work, into="answer", **options)
    return graph


def cached(work, *arguments, **more):
    return flow(work, cache=600).as_agent(*arguments, **more)


def numbering():
    """A node that takes `run`, and gives the number of times that it has really run."""
    numbers = itertools.count(1)
    return lambda state, run: str(next(numbers))


@dataclass
class Unprinted:
    user: str = field(repr=False, compare=False)


class Login(BaseModel):
    token: SecretStr


class Private(BaseModel):
    _user: str = PrivateAttr()

    def __init__(self, user):
        super().__init__()
        self._user = user


class Slotted:
    __slots__ = ("user",)

    def __init__(self, user):
        self.user = user

    def name(self, state=None):
        return self.user


@pytest.mark.parametrize(
    "deps",
    [
        str,
        Unprinted,
        Private,
        Slotted,
        Path,
        lambda user: Login(token=user),
        lambda user: {"users": [{user}]},
        lambda user: SimpleNamespace(inner=SimpleNamespace(user=user.encode())),
        lambda user: lambda: user,
        lambda user: Slotted(user).name,
        lambda user: {"ann": 1, "bob": True}[user],
    ],
)
def test_a_result_is_reused_only_for_equal_deps(deps):
    agent = cached(numbering())
    assert [agent.run_sync("Mine?", deps=deps(user)).output for user in ("ann", "bob", "ann")] == ["1", "2", "1"]


def test_deps_that_change_in_place_or_in_the_node_are_not_confused():
    def switch(state, run):
        was, run.deps["user"] = run.deps["user"], "bob"
        return was

    agent, deps = cached(switch), {"user": "ann"}
    assert [agent.run_sync("Mine?", deps=deps).output for _ in range(2)] == ["ann", "bob"]


def test_deps_that_cannot_be_compared_are_never_cached(caplog):
    endless = []
    endless.append(endless)
    agent, database = cached(numbering()), sqlite3.connect(":memory:")
    given = [{"database": database}, threading.local(), object(), endless]
    assert [agent.run_sync("Mine?", deps=deps).output for deps in given * 2] == list("12345678")
    assert "'look' is not cached" in caplog.text and "a Connection" in caplog.text
    database.close()


def test_a_function_that_cannot_see_deps_is_cached_whatever_they_are():
    numbers = itertools.count(1)
    agent = cached(lambda state: str(next(numbers)))
    assert [agent.run_sync("Weather?", deps=object()).output for _ in range(2)] == ["1", "1"]


@pytest.mark.parametrize("kind", ["tool", "agent", "graph"])
def test_deps_count_wherever_they_are_read(kind):
    asked = []

    def balance(run: Run) -> str:
        """Look up the user's balance."""
        asked.append(run.deps)
        return run.deps

    async def calls_tool(state, run):
        return (await run.call_tool("balance", "balance", {})).text

    model = ScriptedModel(lambda request: last.text if (last := request.messages[-1].result) else call("balance"))
    work = {"tool": calls_tool, "agent": Agent(tools=[balance]), "graph": flow(lambda state, run: balance(run))}[kind]
    agent = cached(work, model, tools=[] if kind == "agent" else [balance])
    assert [agent.run_sync("Mine?", deps=user).output for user in ("ann", "bob", "ann")] == ["ann", "bob", "ann"]
    assert asked == ["ann", "bob"]


@pytest.mark.parametrize("wrap", [lambda work: work, flow, partial(flow, cache=60)])
def test_what_was_read_of_a_session_is_not_kept(wrap, caplog):
    agent = cached(wrap(lambda state, run: run.within("x").session_id if isinstance(run, Run) else ""))
    assert [agent.run_sync("Mine?", session_id=user).output for user in ("ann", "bob")] == ["ann", "bob"]
    assert "run.session_id" in caplog.text


def test_one_persons_answer_is_not_given_for_another():
    async def ask(state, run):
        return (await run.ask("name", "Who are you?")).value

    agent = cached(ask)
    assert [agent.run_sync("Hi", approver=lambda _, user=user: user).output for user in ("ann", "bob")] == [
        "ann",
        "bob",
    ]


def test_a_result_that_was_finished_with_other_deps_is_kept_for_neither():
    def balance(run: Run) -> str:
        """Look up the user's balance."""
        return run.deps

    async def calls_tool(state, run):
        return (await run.call_tool("balance", "balance", {})).text

    agent = cached(calls_tool, tools=[balance], plugins=[plugin(before_tool_call=lambda: Ask("May it?"))])
    paused = agent.run_sync("Mine?", deps="ann")
    assert agent.resume_sync(paused.run_id, {paused.questions[0].id: True}, deps="manager").output == "manager"
    assert [agent.run_sync("Mine?", deps=user).status for user in ("ann", "manager")] == ["paused", "paused"]


def test_an_agent_with_other_gates_or_tools_does_not_get_the_result():
    def for_user(user):
        def balance() -> str:
            """Look up the user's balance."""
            return user["name"]

        return [balance]

    async def calls_tool(state, run):
        return (await run.call_tool("balance", "balance", {})).text

    graph, gate = flow(calls_tool, cache=600), plugin(before_tool_call=lambda: Deny("Not you."))
    assert graph.as_agent(tools=for_user({"name": "ann"})).run_sync("Mine?").output == "ann"
    assert graph.as_agent(tools=for_user({"name": "bob"})).run_sync("Mine?").output == "bob"
    assert "Not you." in graph.as_agent(tools=for_user({"name": "ann"}), plugins=[gate]).run_sync("Mine?").output


@pytest.mark.parametrize(
    "work",
    [
        lambda account: lambda state: account.owner.user,
        lambda account: partial(lambda account, state: account.owner.user, account),
        lambda account: account.owner.name,
        lambda account: flow(lambda state: account.owner.user),
    ],
)
def test_a_graph_that_is_built_for_each_user_shares_nothing(work):
    accounts = [SimpleNamespace(lock=threading.Lock(), owner=Slotted(user)) for user in ("ann", "bob")]
    assert [cached(work(account)).run_sync("Mine?").output for account in accounts] == ["ann", "bob"]


def current_user():
    """Say who is signed in."""
    return USER.get()


auth = ModuleType("auth")
auth.current_user = current_user


@pytest.mark.parametrize(
    "work",
    [
        lambda state: USER.get(),
        lambda state: current_user(),
        lambda state: auth.current_user(),
        lambda state: "".join(current_user() for _ in "1"),
    ],
    ids=["named", "in a function", "in a module", "in a generator"],
)
async def test_a_context_variable_counts(work):
    agent, found = cached(work), []
    for user in ("ann", "bob"):
        USER.set(user)
        found.append((await agent.run("Mine?")).output)
    assert found == ["ann", "bob"]


async def test_a_context_variable_that_an_agents_tool_reads_counts():
    model = ScriptedModel([call("current_user"), "Ann's.", call("current_user"), "Bob's."])
    agent, found = cached(Agent(model, tools=[current_user]), plugins=["sqlite", "budget", "retry"]), []
    for user in ("ann", "bob", "ann"):
        USER.set(user)
        found.append((await agent.run("Mine?")).output)
    assert found == ["Ann's.", "Bob's.", "Ann's."]


def test_another_process_finds_the_result(tmp_path):
    (script := tmp_path / "ask.py").write_text(
        "import os, pydantic, seamline, seamline.testing, seamline_graph\n"
        "class State(pydantic.BaseModel):\n    question: str = ''\n    answer: str = ''\n"
        "graph = seamline_graph.Graph(State, input='question', output='answer')\n"
        "graph.node('answer', seamline.Agent(), cache=600)\n"
        "agent = graph.as_agent(seamline.testing.ScriptedModel([os.environ['PYTHONHASHSEED']]))\n"
        "print(agent.run_sync('Mine?', deps=[State(question='a', answer='b'), {'c', 'd', 'e'}]).output)\n"
    )
    for seed in "12":
        assert subprocess.check_output([sys.executable, script], env=os.environ | {"PYTHONHASHSEED": seed}) == b"1\n"
