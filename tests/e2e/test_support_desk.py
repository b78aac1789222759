"""The support service of the examples, as its customers and staff use it."""

import importlib
import json
import random
import re
import sys
import time
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from seamline import home
from support.chat_server import ChatServer, calls, says
from support.commands import kernel
from support.mcp_kit import SCRIPT
from support.programs import free_port, serving

FOLDER = Path(__file__).parents[2] / "examples" / "support_desk"
API = "/agent/api"
REFUND = "Refund 20 dollars of order A1."


class Desk:
    """A fresh import of the service. Each `with` is one process's life."""

    def __init__(self):
        for name in ("service", "stand_ins"):
            sys.modules.pop(name, None)
        self.service = importlib.import_module("service")
        self.client = TestClient(self.service.app)

    def __enter__(self):
        self.client.__enter__()
        return self

    def __exit__(self, *failure):
        self.client.__exit__(*failure)

    def request(self, who, method, path, body=None, **query):
        url = path if path in ("/tickets", "/triage") else API + path
        return self.client.request(method, url, json=body, params=query, headers={"authorization": f"Bearer {who}"})

    def get(self, who, path, **query):
        return self.request(who, "GET", path, **query)

    def post(self, who, path, **body):
        return self.request(who, "POST", path, body)

    def say(self, who, message, **body):
        return self.post(who, "/chat", message=message, **body).json()

    @property
    def refunds(self):
        return list(self.service.PAYMENTS.refunds.values())


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delenv("DATABASE_URL", raising=False)
    yield
    for name in ("service", "stand_ins"):
        sys.modules.pop(name, None)


@pytest.fixture(scope="module")
def database():
    from support import postgres

    with postgres.server() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def store(request, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("DATABASE_URL", request.getfixturevalue("database").database())


def stored_bytes():
    return b"".join(path.read_bytes() for path in home().rglob("*") if path.is_file())


def test_staff_lower_a_refund_after_a_restart_and_it_pays_the_customer_once(store):
    with Desk() as desk:
        desk.say("acme-ann", REFUND, run_id="r")
        approving = [desk.post(who, "/runs/r/approve").status_code for who in ("acme-ann", "acme-bob", "globex-staff")]
        assert (approving, desk.refunds) == ([403, 404, 404], [])
    with Desk() as desk:
        assert [run["user"] for run in desk.get("acme-staff", "/runs", status="paused").json()["runs"]] == ["ann"]
        assert desk.post("acme-staff", "/runs/r/approve", arguments={"cents": -1}).json()["status"] == "paused"
        for _ in range(2):
            assert (
                "1500 cents" in desk.post("acme-staff", "/runs/r/approve", arguments={"cents": 1500}).json()["output"]
            )
        assert desk.refunds == [("acme/ann", "A1", 1500)]
        desk.say("acme-bob", REFUND, run_id="not his")
        assert "has no order" in desk.post("acme-staff", "/runs/not his/approve").json()["output"]


@pytest.mark.slow
def test_the_command_line_approves_a_whole_fan_out_and_the_service_pays_it():
    with Desk() as desk:
        assert len(desk.say("acme-ann", f"{REFUND} Refund 5 dollars of order A1.", run_id="r")["questions"]) == 2
        shown = kernel("approve", "r", "--all", "--tenant", "acme").stderr
        assert all(text in shown for text in ("cents = 2000", "cents = 500", "The answer is stored")), shown
        assert desk.refunds == []
        assert desk.post("acme-staff", "/runs/r/resume").json()["status"] == "completed"
        assert sorted(desk.refunds) == [("acme/ann", "A1", 500), ("acme/ann", "A1", 2000)]


@pytest.mark.slow
def test_each_shop_reaches_the_warehouse_with_its_own_token(monkeypatch, tmp_path):
    port = free_port()
    monkeypatch.setenv("WAREHOUSE_URL", f"http://127.0.0.1:{port}/private")
    monkeypatch.setenv("ACME_WAREHOUSE_TOKEN", "open-sesame")  # the only one that it accepts
    monkeypatch.setenv("GLOBEX_WAREHOUSE_TOKEN", "shut-sesame")
    command = [sys.executable, SCRIPT.with_name("mcp_web_server.py"), port]
    with serving(command, ready=f"http://127.0.0.1:{port}/seen", log=tmp_path / "server.log"), Desk() as desk:
        first, refused, second = (
            desk.say(who, "Stock of tea")["output"] for who in ("acme-ann", "globex-ann", "acme-bob")
        )
    assert first == second and "tea" in first and "There is no tool" in refused
    assert b"sesame" not in stored_bytes()


def test_a_webhook_or_a_browser_finishes_a_pickup():
    pickup = {"day": "Monday", "street": "High Street"}
    with Desk() as desk:
        desk.say("acme-ann", "Collect order A1.", run_id="r")
        (again,) = desk.post("acme-staff", "/runs/r/result", result={"day": "Monday"}).json()["questions"]
        assert "street" in again["reason"]
        assert "High Street" in desk.post("acme-staff", "/runs/r/result", result=pickup).json()["output"]

        messages = [{"id": "1", "role": "user", "content": "Collect order A1."}]
        streamed = desk.post("acme-ann", "/ag-ui", threadId="t", runId="1", messages=messages).text
        assert streamed.count("TOOL_CALL_ARGS") > 1
        (call_id,) = json.loads(streamed.split("data: ")[-1])["outcome"]["pendingToolCallIds"]
        messages.append({"id": "2", "role": "tool", "toolCallId": call_id, "content": json.dumps(pickup)})
        assert "High Street" in desk.post("acme-ann", "/ag-ui", threadId="t", runId="2", messages=messages).text


def test_a_ticket_moves_in_with_its_history_and_its_number():
    history = [{"role": "user", "content": "It came dented."}, {"role": "assistant", "content": "Sorry."}]
    ticket = {"number": "T-7", "user": "ann", "history": history, "message": REFUND}
    with Desk() as desk:
        assert desk.post("acme-ann", "/tickets", **ticket).status_code == 403
        stray = {"role": "tool", "tool_call_id": "x", "content": "?"}
        broken = desk.post("acme-staff", "/tickets", **ticket | {"history": [*history, stray]})
        assert broken.status_code == 400 and re.search(r"\d", broken.json()["detail"])
        moved = desk.post("acme-staff", "/tickets", **ticket).json()
        assert "It came dented." in desk.get("acme-ann", f"/sessions/{moved['session_id']}/messages").text
        assert "to acme/ann. Ticket: T-7." in desk.post("acme-staff", f"/runs/{moved['run_id']}/approve").text


def test_a_typed_answer_grows_in_a_route_of_its_own():
    with Desk() as desk:
        said = {"id": "1", "role": "user", "parts": [{"type": "text", "text": "It is broken!"}]}
        lines = desk.post("acme-ann", "/triage", id="c", messages=[said]).text.splitlines()
    values = [json.loads(line[6:])["data"] for line in lines if "data-output" in line]
    assert (values[0], values[-1]) == ({"summary": "It"}, {"summary": "It is broken!", "urgency": "high"})


def test_a_user_is_exported_and_erased_and_old_sessions_go(store, monkeypatch):
    with Desk() as desk:
        desk.say("acme-ann", "Remember I live in Tromsoe")
        desk.say("globex-ann", "Remember I live in Narvik")
        assert "Tromsoe" in desk.get("acme-ann", "/memory").text
        exported = desk.get("acme-staff", "/users/ann/export").text
        assert ("Tromsoe" in exported, "Narvik" in exported, b"Tromsoe" in stored_bytes()) == (True, False, True)
        assert desk.request("acme-staff", "DELETE", "/users/ann").status_code == 200
        assert b"tromsoe" not in stored_bytes().lower()
        assert "Tromsoe" not in desk.get("acme-staff", "/users/ann/export").text
    with Desk() as desk:
        assert len(desk.get("globex-ann", "/sessions").json()["sessions"]) == 1
    in_91_days = time.time() + 91 * 86_400
    monkeypatch.setattr(time, "time", lambda: in_91_days)
    with Desk() as desk:
        assert desk.get("globex-ann", "/sessions").json()["sessions"] == []


MARK = r"mark(?:acme|globex)(?:ann|bob)"


class Parrot(ChatServer):
    """A model that repeats every mark that it was sent, so that whatever reaches a prompt reaches a reply."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def respond(self, request):
        last, marks = request.json["messages"][-1], set(re.findall(MARK, request.body.decode()))
        self.seen.append((request.headers["authorization"], request.json["model"], marks))
        if last["role"] == "user":
            verb, _, rest = str(last["content"]).partition(" ")
            tools = {
                "remember": {"fact": rest, "scope": "user"},
                "recall": {"query": "parcel"},
                "refund": {"order": rest.split()[-1], "cents": 1},
            }
            if verb in tools:
                return calls((verb, tools[verb]))
        return says("Heard: ", *marks)


@pytest.fixture
def parrot(monkeypatch):
    with Parrot() as server:
        environment = {
            "OPENAI_BASE_URL": server.base_url,
            "ACME_OPENAI_KEY": "sk-acme",
            "GLOBEX_OPENAI_KEY": "sk-globex",
        }
        for name, value in (environment | {"SEAMLINE_MODEL": "openai:small", "ACME_MODEL": "openai:large"}).items():
            monkeypatch.setenv(name, value)
        yield server


def test_a_shop_that_has_spent_its_limit_does_not_stop_the_other(parrot):
    with Desk() as desk:
        desk.service.PLANS["globex"] = desk.service.Plan("openai:small", day_usd=0.000001)
        assert [desk.say(who, "Hello there.")["status"] for who in ("globex-ann", "acme-ann")] == [
            "stopped",
            "completed",
        ]


@pytest.mark.slow
def test_nothing_of_one_user_reaches_another(store, parrot):
    """Everybody uses the same few ids, and each writes their own mark."""
    chance = random.Random(19)
    orders = {"acme-ann": "A1", "acme-bob": "B2", "globex-ann": "G7"}
    marks = {who: "mark" + who.replace("-", "") for who in orders}
    heard = set()
    with Desk() as desk:
        for step in range(150):
            who = chance.choice([*orders, *orders, "acme-staff", "globex-staff"])
            session, run = f"s{chance.randrange(8)}", f"r{chance.randrange(max(0, step - 12), step + 1)}"
            text = f"{chance.choice(['say', 'remember', 'recall', 'refund'])} parcel {marks.get(who)} {orders.get(who)}"
            if who not in orders:
                text = "recall what this is about"
            said = {"id": f"m{step}", "role": "user", "content": text, "parts": [{"type": "text", "text": text}]}
            requests = [
                *[("POST", "/chat", {"message": text, "session_id": session, "run_id": f"r{step}"})] * 3,
                ("POST", "/chat/stream", {"message": text, "run_id": run}),
                ("POST", "/ag-ui", {"threadId": session, "runId": "x", "messages": [said]}),
                ("POST", "/ai-sdk", {"id": session, "messages": [said]}),
                ("POST", f"/runs/{run}/{chance.choice(['approve', 'deny', 'resume', 'cancel'])}", {}),
                ("POST", f"/runs/{run}/steer", {"message": text}),
                ("POST", f"/sessions/{session}/fork", {}),
                ("GET", f"/runs/{run}{chance.choice(['', '/events', '/timeline'])}", None),
                ("GET", f"/sessions/{session}{chance.choice(['', '/messages', '/export'])}", None),
                ("GET", f"/ai-sdk/{session}/{chance.choice(['stream', 'messages'])}", None),
                ("GET", chance.choice(["/sessions", "/runs", "/search", "/memory", "/users/ann/export"]), None),
                ("GET", chance.choice(["/sessions", "/runs", "/search", "/memory"]), None),
            ]
            responses = [desk.request(who, *chance.choice(requests), q="parcel")]
            for waiting in desk.get(who, "/runs", status="paused").json()["runs"]:
                responses.append(desk.post(who, f"/runs/{waiting['run_id']}/approve"))
            tenant = who.partition("-")[0]
            allowed = {marks[who]} if who in orders else {mark for mark in marks.values() if tenant in mark}
            for response in responses:
                found = set(re.findall(MARK, response.text))
                assert response.status_code < 500 and found <= allowed, (step, who, response.url, response.text)
                heard |= found
        assert heard == set(marks.values())
        assert {refund[:2] for refund in desk.refunds} == {(who.replace("-", "/"), orders[who]) for who in orders}
    for key, model, found in parrot.seen:
        assert len(found) <= 1
        assert (key, model) in [("Bearer sk-acme", "large"), ("Bearer sk-globex", "small")]
        assert all(mark.startswith("mark" + key.removeprefix("Bearer sk-")) for mark in found)
    assert not re.search(b"sk-acme|sk-globex", stored_bytes())


@pytest.mark.slow
def test_the_service_is_typed_and_a_misspelt_field_is_caught(tmp_path):
    from mypy import api

    (tmp_path / "stand_ins.py").write_text((FOLDER / "stand_ins.py").read_text())
    (tmp_path / "service.py").write_text((FOLDER / "service.py").read_text().replace("deps.account}", "deps.acount}"))
    report = api.run(["--strict", f"--cache-dir={FOLDER.parents[1] / '.mypy_cache'}", str(tmp_path)])[0]
    assert '"Customer" has no attribute "acount"' in report and "Found 1 error" in report, report
