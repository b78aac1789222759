"""An editor drives `kernel acp`. This file plays the editor, and shows what it is sent.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: acp
Prints: [tool]
Prints: Order A1: vacuum flask
Prints: [end_turn]
"""

import asyncio
import os
import sysconfig
import tempfile
from pathlib import Path

import acp
from acp import schema

KERNEL = Path(sysconfig.get_path("scripts"), "kernel")
AGENT = Path(__file__).resolve().parent / "refund_desk" / "agent.toml"  # which reads SEAMLINE_MODEL


class Editor:
    async def session_update(self, session_id, update, **_):
        if update.session_update == "tool_call":
            print("[tool]", update.title)
        elif update.session_update == "agent_message_chunk":
            print(update.content.text, end="", flush=True)

    async def request_permission(self, session_id, tool_call, options, **_):
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome())


async def main(folder: str) -> None:
    command, env = (str(KERNEL), "acp", "-f", str(AGENT)), {**os.environ, "SEAMLINE_HOME": folder}
    async with acp.spawn_agent_process(Editor(), *command, env=env) as (agent, _):
        await agent.initialize(1)
        session = await agent.new_session(cwd=folder, mcp_servers=[])
        question = schema.TextContentBlock(text="Where is order A1?")
        reply = await agent.prompt(session_id=session.session_id, prompt=[question])
        print(f"\n[{reply.stop_reason}]")


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(folder))
