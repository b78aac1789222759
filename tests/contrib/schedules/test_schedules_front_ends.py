"""Each user's own schedules and notes, in the routes and the panel."""

import pytest
from fastapi.testclient import TestClient

from seamline import Agent, ConfigError
from seamline.testing import ScriptedModel, call
from seamline_frontend import Handle
from seamline_schedules import Scheduler, Schedules
from seamline_subagents import Member, Team
from seamline_web import Caller, WebApp
from support.kit import plugin
from support.web import until

ANN, BOB, BOSS = ({"user": name} for name in ("ann", "bob", "boss"))


class Chat(Handle):
    staff, send, show = False, None, None

    def __init__(self, agent, user):
        self.agent, self.owner, self.user = agent, user, user


@pytest.fixture
def http():
    def identify(request):
        return Caller("acme", request.headers["user"], staff=request.headers["user"] == "boss")

    agent = Agent(ScriptedModel(lambda request: "Done."), name="desk", plugins=["sqlite", "schedules", "memory"])
    with TestClient(WebApp(agent, identify=identify, drain_seconds=0)) as client:
        yield client


def test_a_user_edits_and_runs_their_schedule_which_only_they_and_staff_see(http):
    made = http.post("/api/schedules", json={"prompt": "Old.", "every": "1d"}, headers=ANN).json()
    path = f"/api/schedules/{made['id']}"
    counts = [len(http.get("/api/schedules", headers=who).json()["schedules"]) for who in (ANN, BOB, BOSS)]
    assert counts == [1, 0, 1]
    for method, end in [("GET", ""), ("PATCH", ""), ("DELETE", ""), ("POST", "/run"), ("POST", "/pause")]:
        assert http.request(method, path + end, json={}, headers=BOB).status_code == 404
    assert http.patch(path, json={"prompt": "New."}, headers=ANN).json()["prompt"] == "New."
    run_id = http.post(f"{path}/run", headers=BOSS).json()["last"]["run_id"]
    until(lambda: http.get(path, headers=ANN).json()["history"][0]["status"] == "completed")
    assert [http.get(f"/api/runs/{run_id}", headers=who).status_code for who in (ANN, BOB)] == [200, 404]

    note = http.post("/api/memory", json={"text": "Likes:\n- zebras"}, headers=ANN).json()
    listed = http.get("/api/memory?limit=1", headers=ANN).json()["notes"]
    assert [(each["text"], each["in_prompt"]) for each in listed] == [("Likes:\n- zebras", True)]
    assert http.get("/api/memory", headers=BOB).json() == {"notes": []}
    assert http.get("/api/memory?user=ann", headers=BOB).status_code == 403
    assert http.delete(f"/api/memory/{note['id']}", headers=BOB).status_code == 404
    assert http.delete(f"/api/memory/{note['id']}?user=ann", headers=BOSS).status_code == 204


@pytest.mark.parametrize("timing", [{"every": "90m"}, {"cron": "0 9 * * 1"}, {"at": "+2h"}])
async def test_the_panel_edits_a_schedule_from_its_own_values_and_shows_its_history(timing):
    agent = Agent(ScriptedModel(["Done."]), name="desk", plugins=["sqlite", "schedules"])
    ann, bob = Chat(agent, "ann"), Chat(agent, "bob")
    schedules = Schedules(agent, user="ann")
    made = await schedules.create("Old.", timezone="Europe/Paris", **timing)
    (panel,) = agent.plugins["schedules"].chat_panels()

    async def do(name, **changes):
        (row,) = (await panel.read(ann, "")).rows
        action = next(action for action in row.actions if action.name == name)
        return await action.function(ann, **{field.name: field.value for field in action.fields} | changes)

    assert not (await panel.read(bob, "")).rows
    await do("edit", prompt="New.")
    edited = await schedules.get(made.id)
    assert (edited.prompt, edited.next_at) == ("New.", made.next_at)
    await do("run")
    assert (await panel.read(ann, "")).rows[0].status == "running"
    await Scheduler(agent).run_due()
    (past,) = (await do("history")).rows
    assert past.text.endswith("by hand: completed") and past.session_id


def test_a_schedule_runs_with_its_makers_model_however_it_was_made():
    def reply(request):
        return call("schedule_create", prompt="Go.", every="1d") if request.messages[-1].text == "Plan." else "Done."

    def identify(request):
        user = request.headers["user"]
        return Caller("acme", user, staff=user == "boss", model=models[user], settings={"seed": 2})

    model, models = ScriptedModel(reply), {"ann": "house:large", "boss": "house:huge"}
    plugins = ["sqlite", "schedules", plugin(models=lambda: {"house": model}), plugin("Yes", answer=lambda: True)]
    with TestClient(WebApp(Agent("house:small", name="desk", plugins=plugins), identify=identify)) as http:
        http.post("/api/schedules", json={"prompt": "Go.", "every": "1d"}, headers=ANN)
        visit = http.post("/api/visits", json={}, headers=ANN).json()["visit_id"]
        values = {"prompt": "Go.", "when": "1d"}
        http.post(f"/api/visits/{visit}/panels/schedules", json={"action": "add", "values": values}, headers=ANN)
        http.post("/api/chat", json={"message": "Plan."}, headers=ANN)
        paths = [f"/api/schedules/{each['id']}" for each in http.get("/api/schedules", headers=ANN).json()["schedules"]]
        assert http.patch(paths[0], json={"name": "Daily"}, headers=BOSS).json()["model"] == "house:large"
        model.requests.clear()
        for path in paths:
            http.post(f"{path}/run", headers=BOSS)
        until(lambda: len(model.requests) == 3)
        assert {(request.model, request.settings.seed) for request in model.requests} == {("house:large", 2)}
        models["ann"] = "house:new"
        assert http.patch(paths[0], json={"name": "Mine"}, headers=ANN).json()["model"] == "house:new"


def test_a_team_is_served_with_schedules():
    team = Team(members={"a": Member()}).as_agent(ScriptedModel([]), plugins=["sqlite"])
    with TestClient(WebApp(team, identify=lambda request: Caller())) as http:
        assert http.post("/api/schedules", json={"prompt": "Go.", "every": "1d"}).status_code == 201


async def test_settings_with_a_credential_are_not_stored():
    schedules = Schedules(Agent(name="desk", plugins=["sqlite"]), settings={"extra": {"api_key": "sk-1"}})
    with pytest.raises(ConfigError, match="credential"):
        await schedules.create("Go.", every="1d")
    assert await schedules.list() == []
