"""A workflow that the first release runs too. There, this script made the journal `fixtures/paused-1.sql`."""

import operator
import sys
from typing import Annotated

from pydantic import BaseModel

from seamline import Agent, tool
from seamline.testing import ScriptedModel, call
from seamline_graph import END, START, Approval, Graph
from seamline_sqlite import Sqlite


class Order(BaseModel):
    text: str = ""
    stock: int = 0
    items: list[str] = ["a", "bad"]
    labels: list[str] = []
    log: Annotated[list[str], operator.add] = []


def build(effects):
    """`ask`, `pack` and the route read what another branch wrote in an earlier round, with no edge from it."""

    def logs(name):
        def node(state):
            effects.append(name)
            return {"log": [f"{name} saw {state.stock} and {len(state.log)}"]}

        return node

    def count(state):
        effects.append("count")
        return {"stock": 7}

    def label(state, item):
        effects.append(f"label {item}")
        if item == "bad":
            raise OSError("no label")
        return item.upper()

    def ship():
        effects.append("ship")

    model = ScriptedModel(lambda request: call("ship") if len(request.messages) == 1 else "shipped")
    inner = Graph(Order)
    inner.chain(inner.node("wrap", logs("wrap")), inner.node("sure", Approval("Sure after {log}?")))

    flow = Graph(Order, input="text")
    flow.chain(START, flow.node("count", count), flow.node("labels", label, each="items", on_error="sorry"))
    flow.node("sorry", logs("sorry"))
    flow.chain(START, flow.node("greet", logs("greet")), flow.node("box", logs("box")), "ask")
    flow.node("ask", Approval("Ship from a stock of {stock}?"))
    flow.chain("box", flow.node("send", Agent(model, tools=[tool(ship, needs_approval=True)]), into="log"))
    flow.chain("box", flow.node("sub", inner))
    flow.edge("ask", flow.node("pack", logs("pack")), when=lambda state: state.stock, otherwise=END)
    return flow.as_agent(plugins=[Sqlite()])


if __name__ == "__main__":
    made = []
    agent = build(made)
    result = agent.run_sync("go", run_id="r", session_id="s")
    print(result.status, sorted(made))
    if "--finish" in sys.argv:
        made.clear()
        print(agent.resume_sync("r", {question.id: True for question in result.questions}).output, sorted(made))
