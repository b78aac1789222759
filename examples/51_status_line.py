"""A status line is written once, and shows under the input box in the terminal and on the page.

This reads it as the page does. To see it, put the class in status.py and run `kernel chat -p ./status.py`.
The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: frontend, web
Prints: 0 run(s)
Prints: 1 run(s)
"""

import os

from fastapi.testclient import TestClient

from seamline import Agent, Plugin, hookimpl
from seamline.testing import ScriptedModel
from seamline_frontend import Handle
from seamline_web import Caller, WebApp


class RunCount(Plugin):
    @hookimpl(optional=True)
    async def chat_status(self, chat: Handle) -> str:
        journal = await chat.agent.journal()
        return f"{len(await journal.runs(chat.tenant, session_id=chat.session_id))} run(s)"


agent = Agent(os.environ.get("SEAMLINE_MODEL") or ScriptedModel(["Hello."]), plugins=[RunCount()])
with TestClient(WebApp(agent, identify=lambda request: Caller())) as client:
    visit = client.post("/api/visits").json()
    address = f"/api/visits/{visit['visit_id']}"
    print(client.get(address).json()["status"][0]["text"])
    client.post("/api/chat", json={"message": "Hi.", "session_id": visit["session_id"]})
    print(client.get(address).json()["status"][0]["text"])
