"""Users, staff, and whom a run acts for."""

import base64
from contextlib import ExitStack

import anyio
import pytest
from fastapi.testclient import TestClient
from pydantic import BaseModel

from seamline import Agent, Ask, Citation, ConfigError, File, HostedUse, Plugin, Run, Text, hookimpl, tool
from seamline.testing import ScriptedModel, call
from seamline_web import Caller, WebApp
from support.web import events, until

ANN, BOB, BOSS = ({"user": name} for name in ("ann", "bob", "boss"))


def identify(request):
    name = request.headers["user"]
    return Caller("acme", name, deps=f"account of {name}", staff=name == "boss")


def account(tenant, user):
    return f"account of {user}"


@pytest.fixture
def app():
    with ExitStack() as stack:
        yield lambda agent, **options: stack.enter_context(
            TestClient(WebApp(agent, **{"identify": identify, "drain_seconds": 0, **options}))
        )


def shop(paid, first=None, **options):
    @tool(needs_approval=True)
    def refund(run: Run, cents: int) -> str:
        """Refund."""
        paid.append((run.user, run.deps, cents))
        return "refunded"

    @tool(external=True)
    def locate() -> dict[str, float]:
        """Locate."""

    @tool
    async def size(run: Run) -> str:
        """Ask."""
        return (await run.ask("size", "Which size?", choices=["S", "L"])).value

    def reply(request):
        last = request.messages[-1]
        return f"Done: {last.text}" if last.result else first or call("refund", cents=100)

    return Agent(ScriptedModel(reply), tools=[refund, locate, size], **options)


def ask(http, who=ANN, **body):
    body = {"message": "secret", "session_id": "s", "run_id": "r", **body}
    return http.post("/api/chat", json=body, headers=who)


def test_a_user_finds_nothing_of_another_on_any_route(app):
    http = app(shop([], plugins=["sqlite"]))
    assert ask(http).json()["status"] == "paused"
    visit = http.post("/api/visits", json={"session_id": "s"}, headers=ANN).json()["visit_id"]
    ids = {"run_id": "r", "session_id": "s", "visit_id": visit, "panel_name": "p", "question_id": "q", "user": "ann"}
    bodies = {"answer": {"text": "x"}, "steer": {"message": "x"}, "result": {"result": 1}, "patch": {"title": "x"}}
    ids["turn"] = "1"
    bodies |= {"messages": {"message": "x", "id": "m" * 16}, "model": {"model": "x"}}
    for path, operations in http.get("/openapi.json").json()["paths"].items():
        for method in operations:
            body = bodies.get(method) or bodies.get(path.rpartition("/")[2])
            if "{" in path and "schedule" not in path:
                response = http.request(method, path.format(**ids), json=body, headers=BOB, params={"run_id": "r"})
                assert response.status_code in (204, 403, 404), (method, path)
            elif method == "get":
                assert "secret" not in http.get(path, params={"q": "secret"}, headers=BOB).text, path
    for taken in ({"run_id": None}, {"session_id": None}, {"run_id": None, "on_paused": "deny"}):
        assert ask(http, BOB, **taken).status_code == 404
    assert http.post("/api/visits", json={"session_id": "s"}, headers=BOB).status_code == 404
    assert http.get("/api/describe", headers=BOB).status_code == 403
    for who in (ANN, BOSS):
        assert [row["user"] for row in http.get("/api/sessions", headers=who).json()["sessions"]] == ["ann"]
        assert len(http.get("/api/runs/r", headers=who).json()["questions"]) == 1


def test_a_full_inbox_has_the_oldest_and_says_that_there_are_more(app, monkeypatch):
    monkeypatch.setattr("seamline_web._routes.overview.MAX_WAITING", 2)
    http = app(shop([]))
    for id in "abc":
        assert not http.get("/api/inbox", headers=BOSS).json().get("more")
        ask(http, session_id=id, run_id=id)
    inbox = http.get("/api/inbox", headers=BOSS).json()
    assert [run["run_id"] for run in inbox["runs"]] == ["a", "b"]
    assert inbox["more"]


def test_a_visit_ends_once_its_session_id_is_anothers(app):
    http = app(shop([]))
    visit = http.post("/api/visits", json={"session_id": "s"}, headers=BOB).json()["visit_id"]
    ask(http)
    assert http.get(f"/api/visits/{visit}", headers=BOB).json()["code"] == "no_visit"


def test_what_has_no_user_is_for_staff_and_the_token(app):
    agent = Agent(ScriptedModel(lambda request: "Hello."), plugins=["sqlite"])
    agent.run_sync("Old.", session_id="old", tenant="acme")
    http = app(agent)
    assert [http.get("/api/sessions/old", headers=who).status_code for who in (ANN, BOSS)] == [404, 200]
    agent.clone().run_sync("Mine.", session_id="ann's", user="ann")
    http, token = app(agent.clone(), identify=None, token="t", hosts=["testserver"]), {"authorization": "Bearer t"}
    ask(http, token)
    assert [row["user"] for row in http.get("/api/sessions", headers=token).json()["sessions"]] == ["", "ann"]


def test_a_refund_that_staff_approve_or_ask_for_pays_the_owner(app):
    paid = []
    http = app(shop(paid), deps_for=account)
    ask(http)
    assert http.post("/api/runs/r/approve", json={"arguments": {"cents": 50}}, headers=BOSS).json()["output"]
    assert "by boss" in http.get("/api/runs/r/timeline", headers=ANN).text
    ask(http, BOSS, run_id="again")
    http.post("/api/runs/again/approve", headers=BOSS)
    assert paid == [("ann", "account of ann", 50), ("ann", "account of ann", 100)]


@pytest.mark.parametrize("deps_for", [None, lambda tenant, user: {}[user]], ids=["none", "failing"])
def test_without_the_owners_deps_the_answer_is_stored_and_the_run_waits(app, deps_for):
    paid = []
    http = app(shop(paid), deps_for=deps_for)
    ask(http)
    stored = http.post("/api/runs/r/approve", headers=BOSS)
    assert (stored.status_code, stored.json()["status"], stored.json()["questions"], paid) == (202, "paused", [], [])
    assert http.post("/api/runs/r/resume", headers=BOSS).status_code == 409
    assert http.post("/api/runs/r/resume", headers=ANN).json()["status"] == "completed"
    assert paid == [("ann", "account of ann", 100)]
    assert ask(http, BOSS, run_id="again").status_code == 400


def test_a_restarted_server_resumes_a_run_for_its_owner():
    seen = []

    @tool(replay="idempotent")
    async def work(run: Run) -> str:
        """Work."""
        seen.append((run.user, run.deps))
        if len(seen) == 1:
            await anyio.sleep_forever()
        return "done"

    def server():
        model = ScriptedModel(lambda request: "Done." if request.messages[-1].result else call("work"))
        agent = Agent(model, tools=[work], plugins=["sqlite"], shutdown_grace=0)
        return TestClient(WebApp(agent, identify=identify, deps_for=account, drain_seconds=0))

    with server() as http:
        ask(http, wait=False)
        until(lambda: seen)
    with server() as http:
        until(lambda: http.get("/api/runs/r", headers=ANN).json()["status"] == "completed")
    assert seen == [("ann", "account of ann")] * 2


class Lenient(Plugin):
    @hookimpl(optional=True)
    def chat_commands(self):
        async def relax(chat, text):
            await chat.act(lambda run: run.session_state.update(mode="bypass"), plugin=self)

        async def option(chat, text):
            await chat.reconfigure(options={"permissions.mode": "bypass"})

        async def model(chat, text):
            await chat.reconfigure(model="scripted:other")

        return {"relax": relax, "option": option, "other": model}


def test_a_user_cannot_get_round_staffs_approval(app):
    paid = []
    http = app(shop(paid, plugins=[Lenient()]), deps_for=account, approvers="staff")
    visit = http.post("/api/visits", json={"session_id": "s"}, headers=ANN).json()["visit_id"]
    for line in ("/relax", "/option", "/other"):
        assert http.post(f"/api/visits/{visit}/commands", json={"line": line}, headers=ANN).status_code == 403
    ask(http)
    for route, body, status in [
        ("approve", {}, 403),
        ("approve", {"always": True}, 403),
        ("approve", {"arguments": {"cents": 1}}, 403),
        ("resume", {"allow_changed": True}, 403),
        ("answer", {"text": "yes"}, 400),
        ("result", {"result": True}, 400),
        ("resume", {}, 200),
    ]:
        assert http.post(f"/api/runs/r/{route}", json=body, headers=ANN).status_code == status, (route, body)
    assert http.post("/api/runs/r/deny", headers=ANN).json()["status"] == "completed"
    assert paid == []


def test_a_user_still_gives_input_and_external_results(app):
    http = app(shop([], call("size")), approvers="staff")
    ask(http)
    assert http.post("/api/runs/r/answer", json={"text": "L"}, headers=ANN).json()["output"] == "Done: L"
    http = app(shop([], call("locate")), approvers="staff")
    assert ask(http).json()["questions"][0]["kind"] == "result"
    assert http.post("/api/runs/r/approve", headers=BOSS).status_code == 400
    assert http.post("/api/runs/r/result", json={"result": {"x": "far"}}, headers=ANN).json()["status"] == "paused"
    assert "1.5" in http.post("/api/runs/r/result", json={"result": {"x": 1.5}}, headers=ANN).json()["output"]


def test_a_reply_that_waits_for_staff_is_not_shown_to_the_user(app):
    class Review(Plugin):
        @hookimpl
        def output_guardrail(self):
            return Ask("Staff read each reply.")

    http = app(Agent(ScriptedModel(lambda request: "Unreviewed."), plugins=[Review()]), approvers="staff")
    streamed = http.post("/api/chat/stream", json={"message": "Hi."}, headers=ANN)
    assert list(events(streamed))[-1]["result"]["status"] == "paused"
    seen = [streamed, ask(http)]
    for path in ("runs/r", "runs/r/events", "runs/r/timeline", "sessions/s", "sessions/s/export", "users/ann/export"):
        seen.append(http.get(f"/api/{path}", headers=ANN))
    assert [response.url.path for response in seen if "Unreviewed" in response.text] == []
    assert "Unreviewed" in http.get("/api/runs/r", headers=BOSS).text


def test_a_request_chooses_only_what_the_app_allows(app):
    model = ScriptedModel(lambda request: f"{request.model} {request.settings.reasoning} {request.settings.seed}")

    class Models(Plugin):
        @hookimpl
        def models(self):
            return {"m": model}

    http = app(
        Agent("m:small", plugins=[Models()]),
        identify=lambda request: Caller(model="m:plan", settings={"seed": 7}),
        allowed_models=["m:large"],
        allowed_settings={"reasoning": ["low"]},
    )
    assert ask(http).json()["output"].endswith("plan None 7")
    assert ask(http, run_id="2", model="m:large", settings={"reasoning": "low"}).json()["output"].endswith("ge low 7")
    for body in ({"model": "m:huge"}, {"settings": {"reasoning": "max"}}, {"settings": {"extra": {"n": 9}}}):
        assert ask(http, run_id="3", **body).status_code == 403


def test_wrong_options_are_refused():
    agent = Agent(ScriptedModel([]))
    for options in ({"approvers": "boss"}, {"allowed_models": "m"}, {"allowed_settings": {"resoning": ["low"]}}):
        with pytest.raises(ConfigError):
            WebApp(agent, token="t", **options)
    for fields in ({"user": None}, {"user": ""}, {"staff": "false"}):
        with pytest.raises(ConfigError):
            Caller(**fields)


def test_files_citations_and_hosted_uses_are_in_the_messages(app):
    cited = Text("Yes.", citations=(Citation("https://example.com/", "Terms", "It is covered."),))
    model = ScriptedModel([[HostedUse("web_search", "terms", "1 page", opaque="private"), cited]])
    http = app(Agent(model))
    file = {"data": base64.b64encode(b"%PDF-1.7").decode(), "media_type": "application/pdf", "name": "claim.pdf"}
    assert "files.0 is not base64" in ask(http, files=[file | {"data": "https://example.com/a.pdf"}]).json()["error"]
    ask(http, files=[file])
    assert model.requests[0].messages[0].parts[1] == File(**file)
    asked, replied = http.get("/api/sessions/s/messages", headers=ANN).json()["messages"]
    assert asked["parts"][1] == {"type": "file", **file}
    assert replied["parts"][0] == {"type": "hosted_use", "tool": "web_search", "input": "terms", "output": "1 page"}
    assert replied["parts"][1]["citations"][0]["quote"] == "It is covered."


def test_arguments_and_partial_output_are_streamed(app):
    class Ticket(BaseModel):
        title: str

    def streamed(agent, type):
        response = app(agent).post("/api/chat/stream", json={"message": "Hi."}, headers=ANN)
        return [event for event in events(response) if event["type"] == type]

    def look(place: str) -> str:
        """Look."""

    pieces = streamed(
        Agent(ScriptedModel([call("look", place="a b"), "."], stream_arguments=True), tools=[look]), "arguments"
    )
    assert "".join(piece["text"] for piece in pieces) == '{"place": "a b"}'
    assert {piece["name"] for piece in pieces} == {"look"}
    typed = Agent(ScriptedModel(['{"title": "a b c"}']), output_type=Ticket)
    assert streamed(typed, "partial_output")[-1]["value"] == {"title": "a b c"}


def test_staff_erase_a_user_who_may_export_themselves(app):
    http = app(Agent(ScriptedModel(lambda request: "Hello."), plugins=["sqlite"]))
    ask(http)
    ask(http, BOB, session_id="bob's", run_id="2", message="other")
    exported = http.get("/api/users/ann/export", headers=ANN).text
    assert "secret" in exported and "other" not in exported
    assert http.delete("/api/users/ann", headers=ANN).status_code == 403
    assert http.delete("/api/users/ann?dry_run=true", headers=BOSS).json()["sessions"] == ["s"]
    assert http.get("/api/runs/r/events", headers=ANN).status_code == 200
    assert http.delete("/api/users/ann", headers=BOSS).json() == {"sessions": ["s"]}
    assert http.get("/api/runs/r/events", headers=BOSS).status_code == 404
    assert [row["user"] for row in http.get("/api/sessions", headers=BOSS).json()["sessions"]] == ["bob"]


def test_a_commands_run_has_its_callers_model(app):
    async def model_of(run):
        return run.agent.model

    class Asking(Plugin):
        @hookimpl
        def models(self):
            return {"m": ScriptedModel([])}

        @hookimpl(optional=True)
        def chat_commands(self):
            return {"which": lambda chat, text: chat.act(model_of)}

    http = app(Agent("m:small", plugins=[Asking()]), identify=lambda request: Caller(model="m:plan"))
    visit = http.post("/api/visits").json()["visit_id"]
    assert "m:plan" in http.post(f"/api/visits/{visit}/commands", json={"line": "/which"}).text
