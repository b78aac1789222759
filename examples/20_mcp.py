"""The tools of an MCP server become the agent's. This file is also the server.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: mcp
Prints: 12 of the flask in stock
"""

import os
import sys

if sys.argv[1:] == ["serve"]:
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("shop", log_level="ERROR")

    @server.tool(structured_output=False)
    def stock(item: str) -> str:
        """Tell how many of an item are in stock."""
        return f"12 of the {item} in stock"

    server.run()
else:
    from seamline import Agent
    from seamline.testing import ScriptedModel, call
    from seamline_mcp import Mcp, Server

    mcp = Mcp(servers={"shop": Server(command=sys.executable, args=[__file__, "serve"], required=True)})
    scripted = ScriptedModel([call("shop__stock", item="flask"), lambda request: request.messages[-1].text])
    print(Agent(os.environ.get("SEAMLINE_MODEL") or scripted, plugins=[mcp]).run_sync("How many flasks are in stock?"))
