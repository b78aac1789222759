"""A plugin adds a route to the HTTP API, behind the server's check of the caller.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: web
Prints: acme has {'sessions': 1}
Prints: globex has {'sessions': 0}
Prints: a stranger gets 401
"""

import os

from fastapi import APIRouter, Request
from fastapi.testclient import TestClient

from seamline import Agent, Plugin, hookimpl
from seamline.testing import ScriptedModel
from seamline_web import Caller, Context, WebApp

CALLERS = {"key-1": Caller(tenant="acme"), "key-2": Caller(tenant="globex")}


class Counts(Plugin):
    @hookimpl(optional=True)
    def web_routes(self) -> APIRouter:
        router = APIRouter()

        @router.get("/counts")
        async def counts(context: Context) -> dict[str, int]:
            return {"sessions": len(await context.sessions.list())}  # only those that the caller may see

        return router


def identify(request: Request) -> Caller | None:
    return CALLERS.get(request.headers.get("x-api-key", ""))


agent = Agent(os.environ.get("SEAMLINE_MODEL") or ScriptedModel(["Hello."]), plugins=[Counts()])
with TestClient(WebApp(agent, identify=identify)) as client:
    client.post("/api/chat", json={"message": "Hi."}, headers={"x-api-key": "key-1"})
    for key, caller in CALLERS.items():
        print(caller.tenant, "has", client.get("/api/counts", headers={"x-api-key": key}).json())
    print("a stranger gets", client.get("/api/counts").status_code)
