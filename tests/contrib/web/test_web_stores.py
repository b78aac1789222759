"""Sessions, notes and schedules over HTTP, and the tenants that they belong to."""

import re
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import quote

import httpx
from fastapi import FastAPI, HTTPException

from seamline import Agent, Run, tool
from seamline.testing import ScriptedModel, call
from seamline_web import Caller, WebApp
from support.web import client, hosted, until


def echo(*plugins):
    model = ScriptedModel(lambda request: f"You said {request.messages[-1].text}")
    return Agent(model, name="echo", plugins=["sqlite", *plugins])


def test_sessions_are_listed_paged_searched_renamed_forked_exported_and_deleted(serve):
    http, name = serve(echo()).http, "a/b é%2F?"
    at = f"/api/sessions/{quote(name, safe='')}"
    for word in ("apple", "pear", "plum"):
        http.post("/api/chat", json={"message": word, "session_id": name})
    detail = http.get(at).json()
    assert (detail["session_id"], detail["title"], detail["messages"]) == (name, "apple", 6)
    assert (detail["usage"]["requests"], detail["run"]["output"]) == (3, "You said plum")
    for query, wanted in {"": [4, 5], "before=3": [1, 2], "before=0": [], "start=1": [1, 2], "start=9": []}.items():
        assert [m["index"] for m in http.get(f"{at}/messages?limit=2&{query}").json()["messages"]] == wanted
    assert http.patch(at, json={"title": "Fruit"}).json()["title"] == "Fruit"
    assert [(h["title"], h["index"]) for h in http.get("/api/search?q=PEAR").json()["hits"]] == [
        ("Fruit", 2),
        ("Fruit", 3),
    ]
    assert "You said pear" in http.get(f"{at}/export").text
    assert len(http.get(f"{at}/export?format=json").json()["messages"]) == 6

    fork = http.post(f"{at}/fork", json={"keep": 2}).json()
    assert (fork["forked_from"], http.get(f"/api/sessions/{fork['session_id']}").json()["messages"]) == (name, 2)
    pages = [http.get(f"/api/sessions?limit=1&offset={offset}").json() for offset in (0, 1)]
    assert [(p["sessions"][0]["session_id"], p["more"]) for p in pages] == [(fork["session_id"], True), (name, False)]
    assert http.delete(f"/api/sessions/{fork['session_id'][:-1]}").status_code == 404
    assert [http.delete(at).status_code for _ in range(2)] == [204, 404]
    assert len(http.get("/api/sessions").json()["sessions"]) == 1


def test_a_session_shows_its_todo_list_and_the_agent_is_described(serve):
    model = ScriptedModel([call("todo_write", todos=[{"content": "Pack", "status": "completed"}]), "Done."])
    http = serve([Agent(model, plugins=["todo"]), echo("memory")]).http
    http.post("/api/chat", json={"message": "Plan.", "session_id": "s"})
    assert http.get("/api/sessions/s").json()["todo"] == [{"content": "Pack", "status": "completed"}]
    agents = http.get("/api/info").json()["agents"]
    assert [(a["name"], "memory" in a["plugins"], a["durable"]) for a in agents] == [
        ("agent", False, False),
        ("echo", True, True),
    ]
    assert "todo_write" in [each["name"] for each in http.get("/api/describe").json()["tools"]]
    assert "an agent that has the plugin" in http.get("/api/memory").json()["error"]
    assert http.post("/api/schedules", json={"prompt": "Hi.", "every": "1h"}).status_code == 400


def test_notes_are_added_found_changed_and_erased(serve):
    http = serve(echo("memory")).http
    note = http.post("/api/memory", json={"text": "Prefers tea.", "tags": ["drink"]}).json()
    changed = http.put(f"/api/memory/{note['id']}", json={"text": "Prefers coffee."}).json()
    assert changed["tags"] == ["drink"]
    assert http.get("/api/memory").json() == http.get("/api/memory?q=coffee").json() == {"notes": [changed]}
    assert [http.delete(f"/api/memory/{changed['id']}").status_code for _ in range(2)] == [204, 404]
    assert http.get("/api/memory").json() == {"notes": []}


def test_schedules_are_managed_and_fire_while_serving(serve):
    http = serve(echo()).http
    bad = http.post("/api/schedules", json={"prompt": "Hi.", "cron": "61 * * * *"})
    assert bad.status_code == 400 and "61" in bad.json()["error"]
    at = f"/api/schedules/{http.post('/api/schedules', json={'prompt': 'Hi.', 'every': '1h'}).json()['id']}"
    assert [http.post(f"{at}/{verb}").json()["status"] for verb in ("pause", "resume")] == ["paused", "active"]
    assert [http.delete(at).status_code for _ in range(2)] == [204, 404]
    assert http.post("/api/schedules", json={"prompt": "Tick.", "at": "+1s"}).status_code == 201
    (run,) = until(lambda: http.get("/api/runs?status=completed").json()["runs"])
    assert http.get("/api/schedules").json()["schedules"][0]["last"]["run_id"] == run["run_id"]


def test_a_mounted_api_keeps_tenants_apart_on_every_route():
    paid = []

    @tool(needs_approval=True)
    def pay(run: Run) -> str:
        """Pay."""
        paid.append((run.tenant, run.deps))
        return "paid"

    async def identify(request):
        if (key := request.headers.get("authorization", "").removeprefix("Bearer ")) == "banned":
            raise HTTPException(403, "Banned.")
        return Caller(key, f"clerk of {key}", {"bank": key}) if key else None

    model = ScriptedModel(lambda request: "Done." if any(m.result for m in request.messages) else call("pay"))
    api = WebApp(Agent(model, name="shop", tools=[pay], plugins=["sqlite", "memory"]), identify=identify)

    @asynccontextmanager
    async def lifespan(app):
        async with api.lifespan():
            yield

    app = FastAPI(lifespan=lifespan)
    app.mount("/agent", api)
    with hosted(app) as server, client(f"{server.url}/agent", "a") as a, client(f"{server.url}/agent", "b") as b:
        assert server.http.get("/agent/api/info").status_code == 401
        assert a.get("/api/info", headers={"Authorization": "Bearer banned"}).json()["error"] == "Banned."
        assert (a.get("/").status_code, a.get("/docs").status_code) == (404, 200)
        assert a.post("/api/chat", json={"message": "secret", "session_id": "s", "run_id": "r"}).status_code == 200
        ids = {
            "run_id": "r",
            "visit_id": a.post("/api/visits").json()["visit_id"],
            "panel_name": "memory",
            "question_id": "q",
            "session_id": "s",
            "note_id": a.post("/api/memory", json={"text": "secret"}).json()["id"],
            "schedule_id": a.post("/api/schedules", json={"prompt": "secret", "every": "9h"}).json()["id"],
        }
        bodies = {"answer": {"text": "x"}, "steer": {"message": "x"}, "patch": {"title": "x"}, "put": {"text": "x"}}
        ids["user"] = "clerk of a"
        ids["turn"] = "1"
        bodies |= {"messages": {"message": "x", "id": "m" * 16}, "model": {"model": "x"}}
        bodies["result"] = {"result": 1}
        for path, operations in a.get("/openapi.json").json()["paths"].items():
            for method in operations:
                body = bodies.get(method) or bodies.get(path.rpartition("/")[2])
                refusal = 403 if "{user}" in path else 204 if path.endswith("}/stream") else 404
                if "{" in path:
                    response = b.request(method, path.format(**ids), json=body, params={"run_id": "r"})
                    assert response.status_code == refusal, (method, path)
                elif method == "get" and path != "/api/describe":
                    listed = b.get(path, params={"q": "secret"})
                    assert listed.status_code == 200 and "secret" not in listed.text, path

        assert b.post("/api/chat", json={"message": "mine", "session_id": "s", "run_id": "r"}).status_code == 200
        assert "secret" not in b.get("/api/runs/r/events").text
        assert "secret" in a.get("/api/runs/r/events").text
        assert a.post("/api/runs/r/approve").json()["output"] == "Done."
        assert paid == [("a", {"bank": "a"})]
        assert "by clerk of a" in a.get("/api/runs/r/timeline").text
        assert b.get("/api/runs/r").json()["status"] == "paused"


async def test_it_says_when_its_lifespan_was_not_entered_and_runs_on_either_event_loop():
    api = WebApp(echo(), identify=lambda request: Caller())
    async with httpx.AsyncClient(transport=httpx.ASGITransport(api), base_url="http://app") as http:
        closed = await http.get("/api/info")
        assert closed.status_code == 503 and "lifespan" in closed.json()["error"]
        async with api.lifespan():
            assert "You said hi" in (await http.post("/api/chat/stream", json={"message": "hi"})).text
            await api.drain()
            assert (await http.post("/api/chat", json={"message": "hi"})).status_code == 503


def test_the_readme_runs():
    readme = (Path(__file__).parents[3] / "contrib/web/README.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", readme, re.S)), names := {})
    assert names["result"]["status"] == "completed"
