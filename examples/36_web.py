"""The HTTP API inside your own app, where each caller sees only its tenant's sessions.

With no app of your own, `kernel serve -f FILE` gives the API and a page.
The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: web
Prints: acme is told: Hello.
Prints: globex asks for that session: 404
"""

import os

from fastapi import FastAPI, Request
from fastapi.testclient import TestClient

from seamline import Agent
from seamline.testing import ScriptedModel
from seamline_web import Caller, WebApp

CALLERS = {"key-1": Caller(tenant="acme", user="support"), "key-2": Caller(tenant="globex", user="support")}


def identify(request: Request) -> Caller | None:
    return CALLERS.get(request.headers.get("x-api-key", ""))


api = WebApp(Agent(os.environ.get("SEAMLINE_MODEL") or ScriptedModel(["Hello."])), identify=identify, schedules=False)
app = FastAPI(lifespan=api.lifespan)
app.mount("/agent", api)

with TestClient(app) as client:  # in place of uvicorn
    result = client.post("/agent/api/chat", json={"message": "Hi."}, headers={"x-api-key": "key-1"}).json()
    print("acme is told:", result["output"])
    other = client.get(f"/agent/api/sessions/{result['session_id']}", headers={"x-api-key": "key-2"})
    print("globex asks for that session:", other.status_code)
