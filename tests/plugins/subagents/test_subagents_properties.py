"""The guarantees, over random trees of delegations, jobs and handoffs."""

import random

import pytest

from seamline import Agent, Deny, ModelError, events, tool
from seamline.testing import call
from seamline_subagents import Subagents
from support.kit import drain, plugin
from support.trees import script

pytestmark = pytest.mark.anyio


class Tree:
    def __init__(self, seed):
        self.random, self.effects, self.expected, self.models = random.Random(seed), [], [], []

    def grow(self, name, depth, *plugins, may_fail=False):
        chance = self.random.random
        act = tool(lambda: self.effects.append(name), name="act", needs_approval=chance() < 0.4)
        wipe = tool(lambda: self.effects.append("wiped"), name="wipe")
        self.expected.append(name)
        names = [f"{name}{number}" for number in range(self.random.randint(1, 2) if depth else 0)]
        agents = {child: self.grow(child, depth - 1, may_fail=True) for child in names}
        starts = [call("job_start", agent=n, task="go") if chance() < 0.5 else call(n, task="go") for n in names]
        jobs = [start for start in starts if start.name == "job_start"]
        turns, handoffs = [[call("act"), call("wipe"), *starts]], {}
        if depth and not jobs and chance() < 0.6:
            handoffs = {f"{name}h": self.grow(f"{name}h", depth - 1)}
            turns.append(call(f"transfer_to_{name}h"))
        turns.append(ModelError("down") if may_fail and not jobs and chance() < 0.3 else "done")
        self.models.append(model := script(*turns))
        own = Subagents(agents=agents, handoffs=handoffs, background=bool(agents))
        return Agent(model, tools=[act, wipe], plugins=[*plugins, own])


@pytest.mark.parametrize("seed", range(4))
async def test_each_effect_happens_once_under_the_roots_gate_and_is_counted_once(seed):
    tree = Tree(seed)
    agent = tree.grow("a", 3, plugin(before_tool_call=lambda call: Deny("no") if call.name == "wipe" else None))
    seen = await drain(agent.stream("go", run_id="r"))
    while (result := seen[-1].result).status == "paused":
        seen += await drain(agent.resume_stream("r", {tree.random.choice(result.questions).id: True}))
    assert result.output == "done"
    assert sorted(tree.effects) == sorted(tree.expected)
    counted = sum(event.usage.input_tokens for event in seen if isinstance(event, events.UsageCounted))
    assert result.usage.input_tokens == counted
    assert result.usage.requests == sum(len(model.requests) for model in tree.models)
