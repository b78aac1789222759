"""A session is a conversation that continues. Rewinding it makes a fork, and loses nothing.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: sessions
Prints: In the fork: You said: Oslo.
Prints: In the original: You said: Oslo. Make that Bergen.
"""

import os

import anyio

from seamline import Agent, Request
from seamline.testing import ScriptedModel
from seamline_sessions import Sessions


def repeat(request: Request) -> str:
    return "You said: " + " ".join(message.text for message in request.messages[:-1] if message.role == "user")


agent = Agent(os.environ.get("SEAMLINE_MODEL") or ScriptedModel(repeat), instructions="You book trips. Be brief.")


async def main() -> None:
    async with Sessions.of(agent) as sessions:
        await agent.run("Oslo.", session_id="trip")
        await agent.run("Make that Bergen.", session_id="trip")
        fork = await sessions.rewind("trip")  # as `kernel sessions rewind trip`
        print("In the fork:", await agent.run("Where am I going?", session_id=fork.session_id))
        print("In the original:", await agent.run("Where am I going?", session_id="trip"))


anyio.run(main)
