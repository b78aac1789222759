"""Which runs a starting server resumes unasked. Real kills are in test_web_command.py."""

import anyio
import pytest

from seamline import Agent, Plugin, events, tool
from seamline.journal import enqueue_run, inspect_run
from seamline.testing import ScriptedModel, call
from seamline_web import Caller
from support.web import served, until


async def hang() -> str:
    """Never finish."""
    await anyio.sleep_forever()


@tool(needs_approval=True)
def refund() -> str:
    """Refund."""
    return "refunded"


def shop(hanging=True, **options):
    """It calls the tools that the message names, one a turn. Without `hanging`, it is done at once."""

    def reply(request):
        names = request.messages[0].text.split()
        turn = sum(message.role == "assistant" for message in request.messages)
        return call(names[turn]) if hanging and turn < len(names) else "Done."

    return Agent(ScriptedModel(reply), tools=[hang, refund], plugins=["sqlite"], shutdown_grace=0, **options)


def identify(request):
    return Caller(request.headers.get("tenant", ""), deps=request.headers.get("deps"), staff=True)


def begin(http, run_id, message="hang", **headers):
    body = {"message": message, "run_id": run_id, "wait": False}
    assert http.post("/api/chat", json=body, headers=headers).status_code == 202


def status(http, run_id, **headers):
    return http.get(f"/api/runs/{run_id}", headers=headers).json()["status"]


async def stop_in_a_tool(stream, by_leaving):
    async with stream:
        async for event in stream:
            if isinstance(event, events.ToolStarted) and event.name == "hang":
                if by_leaving:
                    break
                stream.shut_down(0)


def test_a_server_resumes_only_what_its_own_shutdown_cut_short():
    with served(shop(), identify=identify) as first:
        http = first.http
        begin(http, "own")  # the oldest, so it is looked at last
        http.post("/api/chat", json={"message": "refund hang", "run_id": "approved here"})
        assert http.post("/api/runs/approved here/approve", json={"wait": False}).status_code == 202
        begin(http, "with deps", deps="a connection")
        http.post("/api/chat", json={"message": "refund", "run_id": "paused"})
        begin(http, "followed")
        begin(http, "cancelled")
        http.post("/api/runs/cancelled/cancel")
        for name in ("left elsewhere", "shut down elsewhere"):
            (question,) = http.post("/api/chat", json={"message": "refund hang", "run_id": name}).json()["questions"]
            anyio.run(stop_in_a_tool, shop().resume_stream(name, {question["id"]: True}), name == "left elsewhere")
        followed = http.get("/api/runs/followed").json()["session_id"]
    with served(shop(name="other")) as second:
        begin(second.http, "another agent's")
    anyio.run(stop_in_a_tool, shop().stream("hang", run_id="a program's"), False)
    shop(hanging=False).run_sync("Never mind.", session_id=followed)

    with served(shop(hanging=False), identify=identify) as third:
        http = third.http
        until(lambda: status(http, "own") == status(http, "approved here") == "completed")
        assert (status(http, "paused"), status(http, "cancelled")) == ("paused", "cancelled")
        others = ("with deps", "followed", "left elsewhere", "shut down elsewhere", "another agent's", "a program's")
        assert {name: status(http, name) for name in others} == dict.fromkeys(others, "stopped")
        assert http.post("/api/runs/with deps/resume", headers={"deps": "again"}).json()["output"] == "Done."


def test_every_tenants_runs_are_resumed_as_that_tenant_before_it_sends_a_request():
    with served(shop(), identify=identify) as first:
        begin(first.http, "run")
        for tenant in ("acme", "globex"):
            begin(first.http, "run", tenant=tenant)
    with served(shop(hanging=False)) as with_a_token:
        until(lambda: status(with_a_token.http, "run") == "completed")
    with served(shop(), identify=identify, max_resumes=0) as looking:
        assert status(looking.http, "run", tenant="acme") == "stopped"
    model = ScriptedModel(lambda request: "Done.")
    with served(shop().clone(model=model), identify=identify) as last:
        until(lambda: len(model.requests) == 2)
        until(lambda: all(status(last.http, "run", tenant=tenant) == "completed" for tenant in ("acme", "globex")))


def test_a_changed_agent_resumes_nothing_and_uses_up_no_try(caplog):
    with served(shop()) as first:
        begin(first.http, "run")
    with served(shop(hanging=False, instructions="Be kind."), max_resumes=1) as changed:
        until(lambda: "waits to be resumed" in caplog.text)
        assert status(changed.http, "run") == "stopped"
    with served(shop(hanging=False), max_resumes=1) as restored:
        until(lambda: status(restored.http, "run") == "completed")


@pytest.mark.parametrize("route", ["approve", "chat"])
def test_a_run_of_another_folder_does_not_go_on_in_this_one(serve, tmp_path, monkeypatch, route):
    for name in ("began", "here"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "began")
    shop().run_sync("refund", run_id="run")
    monkeypatch.chdir(tmp_path / "here")
    http = serve(shop()).http
    if route == "chat":
        refused = http.post("/api/chat", json={"message": "refund", "run_id": "run"})
    else:
        refused = http.post("/api/runs/run/approve")
    assert refused.status_code == 409 and str(tmp_path / "began") in refused.json()["error"]
    assert status(http, "run") == "paused"


def test_a_run_with_an_executor_is_handed_over_and_never_executed_here(serve):
    handed = []

    class Workers(Plugin):
        provides = ("workers",)

        async def go_on(self, journal, run_id, *, tenant, **options):
            handed.append(run_id)
            return await inspect_run(journal, run_id, tenant=tenant)

    model = ScriptedModel([])
    agent = Agent(model, plugins=["sqlite", Workers()])

    async def enqueue():
        async with agent:
            await enqueue_run(await agent.journal(), agent, "Go.", executor="workers", run_id="run")

    anyio.run(enqueue)
    http = serve(agent).http
    assert status(http, "run") == "running"
    assert http.post("/api/chat", json={"message": "Go.", "run_id": "run"}).status_code == 409
    assert http.post("/api/runs/run/resume").status_code == 200
    assert (handed, len(model.requests)) == (["run"], 0)
