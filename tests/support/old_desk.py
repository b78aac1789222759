"""The agent whose sessions are in tests/plugins/subagents/fixtures/handed-over-1.db.

That file was written by running this module with the packages of the first release, and is never made again.
"""

import shutil
from typing import TypedDict

import anyio

from seamline import Agent, tool
from seamline.testing import ScriptedModel, call
from seamline_graph import Graph
from seamline_sessions import Sessions
from seamline_subagents import Subagents

refunds = []
requests = []


@tool(needs_approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    refunds.append(order)
    return f"Refunded {order}."


def model(name):
    """Does what the user's last words ask of it: "NAME: to OTHER", "NAME: back" or "NAME: refund ORDER"."""

    def reply(request):
        requests.append((name, request))
        last = request.messages[-1]
        for wish in () if last.result else last.text.splitlines()[-1].split("; "):
            match wish.split():
                case [who, "to", other] if who == f"{name}:":
                    return call(f"transfer_to_{other}")
                case [who, "back"] if who == f"{name}:":
                    return call("transfer_back")
                case [who, "refund", order] if who == f"{name}:":
                    return call("refund", order=order)
        return f"{name} here"

    return ScriptedModel(reply)


def desk():
    """Its journal is in SEAMLINE_HOME."""
    flow = Graph(TypedDict("State", {"order": str}), input="order", output="order")
    flow.node("look", lambda state: {"order": "looked up"})
    experts = Subagents(handoffs={"expert": Agent(model("expert"))})
    handoffs = {
        "billing": Agent(model("billing"), tools=[refund]),
        "tech": Agent(model("tech"), plugins=[experts]),
        "flow": flow.as_agent(),
    }
    return Agent(model("desk"), name="desk", plugins=["sqlite", "compaction", Subagents(handoffs=handoffs)])


SESSIONS = {
    "held": ["Hello.", "desk: to billing", "billing: refund A1", "Thanks."],
    "nested": ["desk: to tech; tech: to expert", "It is slow."],
    "flow": ["desk: to flow"],
    "paused-at-once": ["desk: to billing; billing: refund B2"],
    "paused-later": ["desk: to billing", "billing: refund C3"],
}


async def write():
    async with desk() as agent:
        for session, messages in SESSIONS.items():
            for number, text in enumerate(messages):
                result = await agent.run(text, session_id=session, run_id=f"{session}-{number}")
                if result.questions and session == "held":
                    await agent.resume(result.run_id, {result.questions[0].id: True}, by="maria")
        await Sessions(await agent.journal()).fork("held", new_id="fork")
        return (await agent.journal()).path


if __name__ == "__main__":
    shutil.copy(anyio.run(write), "handed-over-1.db")
