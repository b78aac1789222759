"""Random graphs whose effects are lines of a file, and a process that dies in one."""

import itertools
import operator
import os
import random
import signal
from typing import Annotated, TypedDict

import anyio

from seamline import Agent, Run, tool
from seamline.testing import ScriptedModel, call
from seamline_graph import END, START, Approval, Graph
from seamline_sqlite import Sqlite
from support.durable import log

KINDS = ["ask", "idempotent", "approval", "agent", "graph"]


class State(TypedDict):
    log: Annotated[list[str], operator.add]


def add(flow, name, kind, folder, dice):
    async def act(state, run):
        log(folder / "effects", f"{kind} {run.idempotency_key}")
        await anyio.lowlevel.checkpoint()
        return {"log": [f"{name} saw {len(state['log'])}"]}

    async def pay(run: Run):
        log(folder / "effects", f"tool {run.id}")

    if kind == "approval":
        return flow.node(name, Approval(name + " after {log}?"))
    if kind == "agent":
        model = ScriptedModel(lambda request: call("pay") if len(request.messages) == 1 else name)
        return flow.node(name, Agent(model, tools=[tool(pay, needs_approval=True, replay="ask")]), into="log")
    if kind == "graph":
        return flow.node(name, draw(dice, folder, dice.choices(KINDS[:3], k=2), name))
    return flow.node(name, act, replay=kind)


def draw(dice, folder, kinds, prefix="n"):
    """Forward edges that fan out, merge and depend on the state, and a last node that may go back."""
    flow = Graph(State, output="log")
    names = [add(flow, f"{prefix}{index}", kind, folder, dice) for index, kind in enumerate(kinds)]
    for index, name in enumerate(names):
        earlier = [START, *names[:index]]
        flow.edge(dice.sample(earlier, min(len(earlier), dice.randint(1, 2))), name)
        if names[index + 1 :] and dice.random() < 0.3:
            flow.edge(name, dice.choice(names[index + 1 :]), when=lambda state: len(state["log"]) % 2, otherwise=END)
    last = add(flow, f"{prefix}-last", "ask", folder, dice)
    flow.edge(names, last)
    laps = dice.randint(1, 2)

    def again(state):
        return sum(line.startswith(last) for line in state["log"]) < laps

    return flow.edge(last, dice.choice(names), when=again, otherwise=END)


def build(seed, folder, plugins=()):
    dice = random.Random(seed)
    kinds = KINDS[:4] if seed is None else dice.choices(KINDS, k=dice.randint(2, 6))
    return draw(random.Random(0) if seed is None else dice, folder, kinds).as_agent(plugins=plugins)


async def see_through(agent, folder):
    """Answering one question at a time."""
    result = await agent.run('{"log": []}', run_id="r", session_id="s")
    while result.status == "paused":
        for question in result.questions[-1:]:
            log(folder / "approved", question.subject)
        result = await agent.resume("r", {question.id: True for question in result.questions[-1:]})
    return result


def die_at(moment, seed, folder):
    """The even moments come before a commit, and the odd ones after it."""
    moments = itertools.count()

    def maybe_die():
        if next(moments) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    async def main():
        async with build(seed, folder, [Sqlite(path=folder / "journal.db")]) as agent:
            lease = await (await agent.journal()).acquire("", "any")
            await lease.release()
            append = type(lease).append

            async def mortal(self, *arguments, **options):
                maybe_die()
                await append(self, *arguments, **options)
                maybe_die()

            type(lease).append = mortal
            await see_through(agent, folder)

    anyio.run(main)
