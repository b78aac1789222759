"""Seamline's gates, approvals and journal under another framework's loop. This needs `pip install pydantic-ai-slim`.

pydantic-ai's own test model is scripted to call each tool once, unless SEAMLINE_MODEL names one that it knows.

Prints: Approving refund
Prints: Denied by permissions: a rule forbids close_shop
Prints: Refunds made: 1
"""

import os

import anyio
import pydantic_ai
from pydantic import TypeAdapter
from pydantic_ai.models.wrapper import WrapperModel

from seamline import Agent, Run, Tool
from seamline_permissions import Permissions

refunds = []
refund = Tool(lambda: refunds.append("A1"), name="refund", description="Refund order A1.")
close_shop = Tool(lambda: "Closed.", name="close_shop", description="Close the shop for good.")
REPLY = TypeAdapter(pydantic_ai.ModelResponse)


async def their_loop(run: Run) -> str:
    class Recorded(WrapperModel):  # a resumed run starts from the top, and must get the same replies
        async def request(self, messages, *settings):
            async def reply():
                return REPLY.dump_python(await self.wrapped.request(messages, *settings), mode="json")

            return REPLY.validate_python(await run.step(f"reply {len(messages)}", reply, replay="idempotent"))

    def gated(tool: Tool) -> pydantic_ai.Tool:
        async def call(context, **arguments):
            return (await run.call_tool(f"{context.run_step} {context.tool_call_id}", tool.name, arguments)).text

        spec = tool.spec  # sequential, so that a pause cuts no other call short
        return pydantic_ai.Tool.from_schema(call, spec.name, spec.description, spec.schema, True, sequential=True)

    model = Recorded(os.environ.get("SEAMLINE_MODEL") or "test")
    theirs = pydantic_ai.Agent(model, tools=[gated(refund), gated(close_shop)])
    return (await theirs.run((await run.accept_input()).text)).output


async def main() -> None:
    agent = Agent(tools=[refund, close_shop], plugins=[Permissions(deny=["close_shop"])])
    result = await agent.act(their_loop, "Refund order A1, and close the shop.")
    while result.status == "paused":
        print("Approving", *[question.tool for question in result.questions])
        answers = {question.id: True for question in result.questions}
        result = await agent.act(their_loop, run_id=result.run_id, answers=answers)
    print(result, f"Refunds made: {len(refunds)}", sep="\n")


anyio.run(main)
