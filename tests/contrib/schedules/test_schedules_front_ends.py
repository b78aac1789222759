"""Each user's own schedules and notes, in the routes."""

import pytest
from fastapi.testclient import TestClient

from seamline import Agent
from seamline.testing import ScriptedModel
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
