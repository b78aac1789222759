"""Each user's own schedules and notes, in the routes and the panel."""

from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from seamline import Agent
from seamline.testing import ScriptedModel
from seamline_schedules import Scheduler, Schedules
from seamline_web import Caller, WebApp
from support.web import until

ANN, BOB, BOSS = ({"user": name} for name in ("ann", "bob", "boss"))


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
    ann, bob = (SimpleNamespace(agent=agent, tenant="", owner=name, user=name, staff=False) for name in ("ann", "bob"))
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
