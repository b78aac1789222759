"""An agent that is put together from the real plugins at random, and a record of what it really did."""

import itertools
from collections import Counter, defaultdict
from typing import TypedDict

from seamline import Agent, Call, Message, ModelError, ModelInfo, Provider, Response, Run, Text, Usage, tool
from seamline.testing import ScriptedModel
from seamline_audit import Audit
from seamline_budget import Budget
from seamline_graph import Graph
from seamline_guardrails import Check, Guardrails
from seamline_permissions import Permissions
from seamline_subagents import Handoff, Subagents, Team

PRICE = 0.125  # of a request, and exact in binary
WINDOW = 6000
FORBIDDEN = "swordfish"
OPTIONAL = ("compaction", "memory", "todo", "guardrails", "budget", "audit")
PREFERRED = {"pay": 4, "todo_write": 1, "remember": 1, "clerk": 1, "crew": 1, "job_start": 1}


class Firm(Provider):
    """It is its own model, which makes random calls until the message's allowance is used up."""

    def __init__(self, chance):
        self.chance = chance
        self.has = {name for name in OPTIONAL if chance.random() < 0.6}
        self.formation = chance.choice(["sequential", "pipeline", "parallel", "hierarchical"])
        self.filter = chance.choice([None, None, "text"])
        self.nested = chance.random() < 0.4
        self.numbers = itertools.count(1)
        self.conversation = ""  # the root session that is being worked on
        self.allowance = 0
        self.requests = defaultdict(list)  # by conversation
        self.effects = defaultdict(list)
        self.paid = Counter()

    # The model

    async def info(self, name):
        return ModelInfo(context_window=WINDOW if "compaction" in self.has else None)

    async def complete(self, request, deltas):
        self.requests[self.conversation].append(request)
        deltas.usage(Usage(10, 5, cost_usd=PRICE))
        await ScriptedModel(["Checked."], usage=Usage(10, 5, cost_usd=PRICE)).complete(request, _Silent())
        chance, parts = self.chance, [Text(f"Reply {next(self.numbers)}.")]
        if request.purpose == "turn" and self.allowance > 0:
            self.allowance -= 1
            if chance.random() < 0.06:
                raise ModelError("down", "transport")
            names = [spec.name for spec in request.tools]
            weights = [2 if name.startswith("transfer") or name in "ab" else PREFERRED.get(name, 0) for name in names]
            if any(weights) and chance.random() < 0.8:
                parts = [self.call(name) for name in chance.choices(names, weights, k=chance.choice([1, 1, 2]))]
        return Response(Message("assistant", tuple(parts)))

    def call(self, name):
        number = next(self.numbers)
        arguments = {
            "pay": {"n": number},
            "todo_write": {"todos": [{"content": f"zebra task {number}", "status": "completed"}]},
            "remember": {"fact": f"The zebra has {number} stripes."},
            "job_start": {"agent": "clerk", "task": f"Feed zebra {number}."},
        }
        return Call(name, {} if name.startswith("transfer") else arguments.get(name, {"task": f"Zebra {number}."}))

    # The agent

    def pay(self, n: int) -> str:
        """Pay a bill."""
        self.effects[self.conversation].append(n)
        self.paid[n] += 1
        return f"Paid bill {n}."

    def agent(self, **changes):
        """Each is built anew, as by a new process. Bills that 5 divides are forbidden, and even ones need approval."""
        pay = tool(self.pay, needs_approval=lambda n: n % 2 == 0)

        def worker(*plugins):
            return Agent(tools=[pay], plugins=[*({"todo"} & self.has), *plugins])

        async def settle(state, run: Run):
            n = await run.step("number", lambda: next(self.numbers), replay="idempotent")
            return {"text": (await run.call_tool("pay", pay, {"n": n})).text}

        flow = Graph(TypedDict("State", {"text": str}), input="text", output="text")
        flow.node("think", worker(), prompt="Think about: {text}", into="text")
        flow.node("settle", settle, replay="idempotent")
        flow.edge("think", "settle")
        crew = Team(members={"a": worker(), "b": worker()}, formation=self.formation).as_agent()
        helpers = {"agents": {"clerk": worker(), "crew": crew}, "background": True}
        handoffs = {
            "billing": worker(Subagents(**helpers)),
            "tech": Handoff(
                agent=worker(Subagents(handoffs={"expert": worker()} if self.nested else {})), filter=self.filter
            ),
            "flow": flow.as_agent(),
            "team": crew,
        }
        optional = {
            "guardrails": Guardrails(input=[Check(patterns=[FORBIDDEN])], output=[Check(patterns=[FORBIDDEN])]),
            "budget": Budget(max_tool_calls=500),
            "audit": Audit(log="audit.jsonl"),
        }
        gate = Permissions(allow=["*"], deny=[{"tool": "pay", "when": is_forbidden}])
        plugins = [optional.get(name, name) for name in OPTIONAL if name in self.has]
        plugins += ["sqlite", gate, Subagents(handoffs=handoffs, **helpers)]
        return Agent(self, name="desk", tools=[pay], plugins=plugins, **changes)


def is_forbidden(call):
    return call.arguments["n"] % 5 == 0


class _Silent:
    def __getattr__(self, name):
        return lambda *arguments, **options: None
