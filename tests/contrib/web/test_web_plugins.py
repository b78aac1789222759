"""What plugins add to the API."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from fastapi import APIRouter
from fastapi.testclient import TestClient

import seamline_web
from seamline import Agent, Ask, ConfigError, Plugin, hookimpl
from seamline.cli import AgentOptions
from seamline.testing import ScriptedModel, call
from seamline_subagents import Subagents
from seamline_web import Caller, WebApp
from support.kit import plugin
from support.strangers import Jottings, Kit, MyMemory, MyTodo
from support.web import TOKEN, client, hosted, until

pytestmark = pytest.mark.slow


class Models(Plugin):
    @hookimpl
    def models(self):
        return {name: ScriptedModel(lambda request, name=name: name) for name in ("small", "large")}


def by_tenant(request):
    tenant = request.headers.get("authorization", "").removeprefix("Bearer ")
    return Caller(tenant, staff=True) if tenant else None


def begin(http, session_id=None):
    return "/api/visits/" + http.post("/api/visits", json={"session_id": session_id}).json()["visit_id"]


def command(http, visit, line):
    return http.post(f"{visit}/commands", json={"line": line})


def test_the_server_imports_none_of_the_plugins_that_it_shows():
    source = "".join(path.read_text() for path in Path(seamline_web.__file__).parent.rglob("*.py"))
    assert set(re.findall(r"\bseamline_(\w+)", source)) == {"web", "frontend", "sessions"}


def test_each_agent_has_its_own_plugins_routes_behind_the_check_of_the_caller(serve):
    model = ScriptedModel([call("todo_write", todos=[{"content": "Pack", "status": "completed"}]), "Done."])
    ours = Agent(model, name="ours", plugins=["sqlite", MyTodo(), MyMemory()])
    theirs = Agent(ScriptedModel([]), name="theirs", plugins=[Jottings(kept={"a": ["tea"]})])
    server = serve([ours, theirs], identify=by_tenant)
    with client(server.url, "a") as a, client(server.url, "b") as b:
        assert server.http.get("/api/memory?agent=theirs").status_code == 401
        assert [each.get("/api/memory?agent=theirs").json() for each in (a, b)] == [["tea"], []]
        note = a.post("/api/memory", json={"text": "Likes tea."}).json()
        assert a.get("/api/memory").json() == {"notes": [note]}
        assert "no note 'x'" in a.delete("/api/memory/x").json()["error"]
        assert "Likes tea." in a.get(f"{begin(a)}/panels/memory").text
        a.post("/api/memory", json={"text": "Born in May.", "pinned": False})
        (archive,) = a.get(f"{begin(a)}/panels/archive").json()["content"]
        assert [row["text"] for row in archive["rows"]] == ["Born in May."]
        a.post("/api/chat", json={"message": "Plan.", "session_id": "s"})
        assert a.get("/api/sessions/s").json()["todo"] == [{"content": "Pack", "status": "completed"}]


def test_a_route_that_is_taken_is_refused_at_the_start():
    class Greedy(Plugin):
        @hookimpl(optional=True)
        def web_routes(self):
            router = APIRouter()
            router.get("/runs/{other}")(lambda other: other)
            return router

    with pytest.raises(ConfigError, match=r"Both the server and '\w+' have the route GET /api/runs/ID"):
        WebApp(Agent(ScriptedModel([]), plugins=[Greedy()]), token=TOKEN)


@pytest.mark.parametrize(
    ("caller", "allowed", "status", "answer"),
    [({"staff": True}, [], 204, "small"), ({}, ["small:x"], 204, "small"), ({}, [], 403, "large")],
)
def test_a_caller_with_a_model_may_choose_the_agents_own_like_any_other(caller, allowed, status, answer):
    agent = Agent("small:x", plugins=[Models()])
    app = WebApp(agent, identify=lambda request: Caller(model="large:x", **caller), allowed_models=allowed)
    with TestClient(app) as http:
        visit = begin(http, "s")

        def choose(model):
            chosen = http.post(f"{visit}/model", json={"model": model})
            output = http.post("/api/chat", json={"message": "Hi.", "session_id": "s"}).json()["output"]
            assert http.get(visit).json()["model"] == f"{output}:x"
            return chosen.status_code, output

        assert choose("small:x") == (status, answer)
        assert choose("large:x") == (204, "large")


def test_a_chosen_model_outlasts_the_server_while_it_is_allowed():
    @contextmanager
    def started(*allowed):
        agent = Agent("small:x", plugins=[Models(), "sqlite", plugin(input_guardrail=hold)])
        with TestClient(WebApp(agent, identify=lambda request: Caller(), allowed_models=allowed)) as http:
            yield http

    def hold(message):
        return Ask("Sure?") if message.text == "Wait." else None

    def say(session, text="Hi."):
        return http.post("/api/chat", json={"message": text, "session_id": session}).json()

    with started("large:x") as http:
        say("old")
        for session in ("old", "new"):
            http.post(f"{begin(http, session)}/model", json={"model": "large:x"})
        paused = say("new", "Wait.")
    with started("large:x") as http:
        assert http.get(begin(http, "old")).json()["model"] == "large:x"
        assert http.post(f"/api/runs/{paused['run_id']}/approve").json()["output"] == "large"
        assert [say(session)["output"] for session in ("old", "new", "other")] == ["large", "large", "small"]
    with started() as http:
        assert say("old")["output"] == "small"


def test_a_command_reconfigures_one_session_of_one_tenant(serve):
    server = serve(Agent("small:x", plugins=[Models(), Kit()]), identify=by_tenant)
    with client(server.url, "a") as a, client(server.url, "b") as b:
        visit = begin(a, "s")
        assert command(b, visit, "/use large:x").status_code == 404
        assert command(a, visit, "/use nothing:x").status_code == 400
        assert "only its model" in command(a, visit, "/mood glad").json()["error"]
        assert command(a, visit, "/use large:x").status_code == 200
        asked = [(a, "s"), (a, "other"), (b, "s")]
        outputs = [
            http.post("/api/chat", json={"message": "?", "session_id": id}).json()["output"] for http, id in asked
        ]
        assert outputs == ["large", "small", "small"]
        assert a.get(begin(a, "s")).json()["model"] == "large:x"


def test_a_command_sets_options_of_an_agent_from_a_file(tmp_path):
    file = tmp_path / "agent.toml"
    file.write_text(f'model = "small:x"\n[plugins."support.strangers:Kit"]\n[plugins."{__name__}:Models"]\n')
    flags = AgentOptions(str(file), None, None, None, [], [], None, False, False)
    app = WebApp(flags.agent(), token=TOKEN)
    app._flags["agent"] = flags  # as `kernel serve` does
    with hosted(app, TOKEN) as server:
        http = server.http
        http.post("/api/chat", json={"message": "?", "session_id": "s"})
        visit = begin(http, "s")
        assert command(http, visit, "/mood glad").json() == {"content": []}
        assert [http.get(each).json()["status"][0]["text"][:4] for each in (visit, begin(http))] == ["glad", "calm"]
        http.post("/api/chat", json={"message": "?", "session_id": "s"})
        assert http.get("/api/sessions/s").json()["messages"] == 4


def test_a_commands_run_is_cancelled_if_the_user_leaves_its_question(serve):
    http = serve(Agent(ScriptedModel(["Hello."]), plugins=[Kit()])).http
    visit = begin(http, "s")
    with ThreadPoolExecutor() as threads:
        paying = threads.submit(command, http, visit, "/pay Ann")
        until(lambda: "question" in [news["type"] for news in http.get(f"{visit}/news").json()["news"]])
        assert "during a run" in command(http, visit, "/use scripted:x").json()["error"]
        http.delete(visit)
        assert "got no answer" in paying.result().json()["error"]
    session = http.get("/api/sessions/s").json()
    assert (session["act"], session["status"]) == ("Pay", "cancelled")
    assert http.post("/api/chat", json={"message": "Hi.", "session_id": "s"}).json()["output"] == "Hello."


def test_after_a_handoff_a_sessions_fields_are_the_holders(serve):
    def planner(item, *replies, **options):
        model = ScriptedModel([call("todo_write", todos=[item]), *replies])
        return Agent(model, plugins=["todo", Subagents(**options)])

    refunds = planner("Refund", "Refunded.", call("transfer_back"))
    billing = planner(
        "Bill", "Billed.", call("transfer_to_refunds"), call("transfer_back"), handoffs={"refunds": refunds}
    )
    desk = planner("Greet", "Hello.", call("transfer_to_billing"), "Bye.", handoffs={"billing": billing})
    http = serve(desk).http
    for item in ("Greet", "Bill", "Refund", "Greet"):
        http.post("/api/chat", json={"message": "Go on.", "session_id": "s"})
        assert http.get("/api/sessions/s").json()["todo"] == [{"content": item, "status": "pending"}]


def test_a_holder_hides_neither_the_jobs_nor_the_fields_that_it_lacks(serve):
    def reply(request):
        script = [
            call("todo_write", todos=["Greet"]),
            call("job_start", agent="clerk", task="File it."),
            call("job_wait"),
        ]
        done = sum(message.role == "assistant" for message in request.messages)
        return script[done] if done < len(script) else call("transfer_to_billing")

    clerks = {"clerk": Agent(ScriptedModel(["Filed."]))}
    billing = Agent(ScriptedModel(["Billed."]), plugins=[Subagents(agents=clerks)])
    others = Subagents(agents=clerks, background=True, handoffs={"billing": billing})
    http = serve(Agent(ScriptedModel(reply), plugins=["todo", others])).http
    assert http.post("/api/chat", json={"message": "Go.", "session_id": "s"}).json()["output"] == "Billed."
    session = http.get("/api/sessions/s").json()
    assert (session["todo"][0]["content"], session["jobs"][0]["task"]) == ("Greet", "File it.")
