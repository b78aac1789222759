"""The model gets tables as TOON, which names each column once, where JSON names it in every row.

The model is scripted, unless SEAMLINE_MODEL names a real one. This needs `pip install toon-format`.

Prints: [2]{order,cents}:
Prints: A1,4500
"""

import json
import os

import toon_format

from seamline import Agent, CallNext, Plugin, Text, ToolCall, ToolResult, hookimpl
from seamline.testing import ScriptedModel, call


def list_orders() -> list[dict]:
    """List the open orders."""
    return [{"order": "A1", "cents": 4500}, {"order": "B2", "cents": 12000}]


class Toon(Plugin):
    """Give the results of some tools as TOON."""

    names: list[str]  # listed, because the text of a JSON file that a tool has read must stay as it is

    @hookimpl
    async def wrap_tool_call(self, call: ToolCall, call_next: CallNext) -> ToolResult:
        result = await call_next()
        if result.is_error or call.name not in self.names:
            return result
        return result.replace(content=(Text(toon_format.encode(json.loads(result.text))),))


scripted = ScriptedModel([call("list_orders"), lambda request: request.messages[-1].text])
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, tools=[list_orders], plugins=[Toon(names=["list_orders"])])
print(agent.run_sync("Which orders are open?"))
