"""Starting, following and controlling runs over HTTP."""

import base64
import json
import socket
import threading
from urllib.parse import urlsplit

import anyio
import pytest

from seamline import Agent, Image, ModelError, Run, tool
from seamline.testing import ScriptedModel, call, say
from seamline_subagents import Handoff, Subagents
from support.web import events, served, until

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)


class Gate:
    """A tool that waits until the test opens it."""

    def __init__(self):
        self.reached, self.open = threading.Event(), threading.Event()

        async def wait() -> str:
            """Wait."""
            self.reached.set()
            while not self.open.is_set():
                await anyio.sleep(0.01)
            for _ in range(20):  # so that the run has read a letter that came just before
                await anyio.lowlevel.checkpoint()
            return "waited"

        self.tool = wait


def refunder(refunds, *script, **more):
    @tool(needs_approval=True)
    def refund(cents: int) -> str:
        """Refund."""
        refunds.append(cents)
        return "refunded"

    return Agent(ScriptedModel(script or [call("refund", cents=5), "Done."]), tools=[refund], **more)


def begin(http, **body):
    response = http.post("/api/chat", json={"message": "Go.", "wait": False, **body})
    assert response.status_code == 202, response.text
    return f"/api/runs/{response.json()['run_id']}"


def read(http, run, after=None):
    with http.stream("GET", f"{run}/events", headers={"Last-Event-ID": after} if after else {}) as response:
        return list(events(response))


def roles(seen):
    return [(e["message"]["index"], e["message"]["role"]) for e in seen if e["type"] == "message"]


def test_chat_keeps_a_session_takes_images_and_reports_a_failure_that_can_be_resumed(serve):
    model = ScriptedModel(["One.", "Two.", ModelError("No credit.", "quota"), "Three."])
    http = serve(Agent(model)).http
    first = http.post("/api/chat", json={"message": "Hi."}).json()
    assert first.keys() == {
        *("status", "stop_reason", "stop_kind", "stopped_by", "output"),
        *("run_id", "session_id", "error", "usage", "questions"),
    }
    assert (first["status"], first["output"], first["usage"]["input_tokens"]) == ("completed", "One.", 10)

    image = "data:image/png;base64," + base64.b64encode(PNG).decode()
    http.post("/api/chat", json={"message": "", "images": [image], "session_id": first["session_id"]})
    assert len(model.requests[1].messages) == 3
    assert model.requests[1].messages[-1].parts == (Image.from_bytes(PNG),)

    failed = http.post("/api/chat", json={"message": "Again."}).json()
    assert failed["status"] == "failed" and "No credit" in failed["error"]
    assert failed["session_id"] != first["session_id"]
    assert http.post(f"/api/runs/{failed['run_id']}/resume").json()["output"] == "Three."


def test_a_client_that_leaves_rejoins_after_any_event_without_loss(serve):
    gate, text = Gate(), "Two lines\n\ndata: that look like an event \u2028 é"
    script = [[say("Let me see.", reasoning="Hm."), call("wait")], text]
    http = serve(Agent(ScriptedModel(script), tools=[gate.tool])).http
    before = []
    with http.stream("POST", "/api/chat/stream", json={"message": "Go."}) as response:
        for event in events(response):
            before.append(event)
            if event["type"] == "tool_started":
                break
    gate.open.set()
    run = f"/api/runs/{before[0]['run_id']}"
    whole = before + read(http, run, before[-1]["id"])

    assert whole[-1]["result"]["output"] == text
    assert "".join(e["text"] for e in whole if e["type"] == "text") == "Let me see." + text
    assert roles(whole) == [(0, "user"), (1, "assistant"), (2, "tool"), (3, "assistant")]
    order = " ".join(e["type"] for e in whole if e["type"] in ("message", "reasoning", "text"))
    assert order.replace(" text", "").startswith("message reasoning message") and order.endswith("text message")
    for number, event in enumerate(whole, 1):
        assert read(http, run, event["id"]) == whole[number:]


def test_a_run_of_another_server_is_followed_and_steered_through_the_journal(serve):
    gate, model = Gate(), ScriptedModel([call("wait"), "Done.", "Noted."])
    agents = [Agent(model, tools=[gate.tool], plugins=["sqlite"]) for _ in range(2)]
    here, there = (serve(agent).http for agent in agents)
    run = begin(there)
    assert gate.reached.wait(60)
    with here.stream("GET", f"{run}/events", headers={"Last-Event-ID": "from-before-a-restart.7"}) as response:
        stream = events(response)
        seen = [next(stream) for _ in range(3)]
        assert here.post(f"{run}/steer", json={"message": "Also this."}).status_code == 202
        assert here.post(f"{run}/resume").json()["code"] == "busy"
        gate.open.set()
        seen += stream
    assert seen[0]["type"] == "reset"
    assert [index for index, _ in roles(seen)] == list(range(len(roles(seen))))
    assert (seen[-1]["result"]["status"], seen[-1]["interrupted"]) == ("completed", False)
    assert roles(read(here, run, seen[2]["id"])) == roles(seen)[2:]


def test_a_reader_that_reads_nothing_holds_up_nobody_and_loses_no_message(serve):
    gate = Gate()

    async def flood(run: Run) -> str:
        """Send more than sockets and the server hold."""
        for _ in range(120):
            run.emit("noise", "x" * 100_000)
            await anyio.lowlevel.checkpoint()
        return "flooded"

    server = serve(Agent(ScriptedModel([call("wait"), call("flood"), "Done."]), tools=[gate.tool, flood]))
    run = begin(server.http)
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=60) as slow:
        slow.sendall(f"GET {run}/events HTTP/1.0\r\nHost: localhost\r\n".encode())
        slow.sendall(f"Authorization: Bearer {server.token}\r\n\r\n".encode())
        got = slow.recv(100)
        gate.open.set()
        until(lambda: server.http.get(run).json()["status"] == "completed")
        late = read(server.http, run)
        got += b"".join(iter(lambda: slow.recv(1 << 20), b""))
    assert late[0]["type"] == "reset" and len(roles(late)) == 6
    seen = [json.loads(line[6:]) for line in got.splitlines() if line.startswith(b"data: ")]
    assert sum(e["type"] == "notice" for e in seen) < 120
    assert set(roles(seen)) == set(roles(late)) and seen[-1]["result"]["output"] == "Done."


def test_an_approval_runs_the_call_once_however_many_send_it(serve):
    http = serve(refunder(refunds := [], plugins=["sqlite"])).http
    paused = http.post("/api/chat", json={"message": "Go.", "session_id": "s"}).json()
    run, (question,) = f"/api/runs/{paused['run_id']}", paused["questions"]
    assert http.get("/api/sessions/s").json()["run"]["questions"] == [question]
    assert [r["run_id"] for r in http.get("/api/runs?status=paused").json()["runs"]] == [paused["run_id"]]
    refused = http.post("/api/chat", json={"message": "Hello?", "session_id": "s"})
    assert (refused.status_code, refused.json()["code"], refused.json()["run_id"]) == (409, "paused", paused["run_id"])
    assert http.post(f"{run}/answer", json={"text": "no"}).status_code == 400
    assert http.post(f"{run}/approve", json={"question_id": "other"}).status_code == 404
    assert refunds == []

    answers = []
    rivals = [threading.Thread(target=lambda: answers.append(http.post(f"{run}/approve").json())) for _ in range(5)]
    for step in ("start", "join"):
        for rival in rivals:
            getattr(rival, step)()
    assert [answer.get("output") for answer in answers] == ["Done."] * 5
    assert refunds == [5]
    late = http.post(f"{run}/deny")
    assert late.status_code == 409 and "already approved" in late.json()["error"]
    assert "approved" in [moment["kind"] for moment in http.get(f"{run}/timeline").json()["moments"]]


def test_a_denial_and_an_answer_reach_the_model(serve):
    script = [call("refund", cents=5), call("ask_human", question="How much?"), "Fine."]
    http = serve(refunder(refunds := [], *script, plugins=["sessions"])).http
    run = begin(http)
    assert read(http, run)[-1]["result"]["status"] == "paused"
    assert http.post(f"{run}/deny", json={"reason": "Too much."}).json()["questions"][0]["kind"] == "input"
    assert http.post(f"{run}/answer", json={"text": "Two cents.", "wait": False}).status_code == 202
    told = json.dumps(read(http, run))
    assert "Too much." in told and "Two cents." in told and "Fine." in told
    assert refunds == []


def test_a_run_goes_on_with_the_agent_that_began_it_and_a_changed_one_is_refused(serve):
    refunds, other = [], Agent(ScriptedModel([]), name="other", plugins=["sqlite"])
    old = serve([other, refunder(refunds, name="shop", plugins=["sqlite"])]).http
    run = f"/api/runs/{old.post('/api/chat?agent=shop', json={'message': 'Go.'}).json()['run_id']}"
    new = serve([other, refunder(refunds, "Done.", name="shop", plugins=["sqlite"], instructions="Be kind.")]).http
    assert new.post(f"{run}/approve").json()["code"] == "policy_changed"
    assert refunds == []
    assert new.post(f"{run}/approve", json={"allow_changed": True}).json()["output"] == "Done."
    assert refunds == [5]
    assert old.get(f"{run}/events").text.count('"status": "completed"') == 1


def test_a_busy_session_can_be_steered_and_joined_but_not_written_or_deleted(serve):
    gate, model = Gate(), ScriptedModel([call("wait"), "Done."])
    http = serve(Agent(model, tools=[gate.tool])).http
    run = begin(http, session_id="s", run_id="r")
    assert gate.reached.wait(60)
    for refused in (http.post("/api/chat", json={"message": "Go.", "session_id": "s"}), http.delete("/api/sessions/s")):
        assert (refused.status_code, refused.json()["code"]) == (409, "busy")
    assert begin(http, session_id="s", run_id="r") == run
    assert http.post("/api/chat", json={"message": "Other.", "run_id": "r"}).status_code == 409
    assert http.post(f"{run}/steer", json={"message": "In French."}).status_code == 202
    gate.open.set()
    assert http.post("/api/chat", json={"message": "Go.", "run_id": "r"}).json()["output"] == "Done."
    assert model.requests[-1].messages[-1].text == "In French."
    assert (3, "user") in roles(read(http, run))
    assert http.post(f"{run}/steer", json={"message": "Late."}).status_code == 409


@pytest.mark.parametrize("limit", ["max_runs", "max_streams"])
def test_past_a_limit_the_answer_is_429_until_a_cancel_makes_room(serve, limit):
    gate = Gate()
    http = serve(Agent(ScriptedModel([call("wait"), "Done."]), tools=[gate.tool]), **{limit: 1}).http
    run = begin(http)
    assert gate.reached.wait(60)
    with http.stream("GET", f"{run}/events") as response:
        refused = http.post("/api/chat/stream", json={"message": "Me too."})
        assert refused.status_code == 429 and limit in refused.json()["error"]
        assert http.post(f"{run}/cancel").json()["status"] == "cancelled"
        assert list(events(response))[-1]["result"]["status"] == "cancelled"
    assert "Done." in until(lambda: (r := http.post("/api/chat/stream", json={"message": "Me."})).is_success and r.text)


def test_the_text_of_a_handoff_is_in_the_foreground_once(serve):
    billing = Handoff(agent=Agent(ScriptedModel(["It is paid."]), name="billing"), description="Bills.")
    model = ScriptedModel(lambda request: call(request.tools[0].name))
    http = serve(Agent(model, plugins=[Subagents(handoffs={"billing": billing})])).http
    seen = read(http, begin(http))
    assert "".join(e["text"] for e in seen if e["type"] == "text" and e["foreground"]) == "It is paid."
    assert [e["message"] for e in seen if e["type"] == "message"][-1]["parts"] == [
        {"type": "text", "text": "It is paid."}
    ]


def test_a_holders_calls_are_messages_of_the_conversation(serve):
    billing = Agent(ScriptedModel(["Which?", call("pay"), "Paid."]), tools=[tool(lambda: "done", name="pay")])
    model = ScriptedModel([call("transfer_to_billing")])
    http = serve(Agent(model, name="desk", plugins=[Subagents(handoffs={"billing": billing})])).http
    seen = [event for _ in range(2) for event in read(http, begin(http, session_id="s"))]
    stored = http.get("/api/sessions/s/messages").json()["messages"]
    assert [event["message"] for event in seen if event["type"] == "message"] == stored
    assert [message["speaker"] for message in stored] == ["", "desk", "desk", "billing", "", *["billing"] * 3]
    assert http.get("/api/sessions/s").json()["messages"] == 8


def test_a_run_that_outlasts_the_drain_is_stopped_and_can_be_resumed(serve):
    gate = Gate()
    agent = Agent(ScriptedModel([call("wait"), "Done."]), tools=[gate.tool], plugins=["sqlite"], shutdown_grace=0)
    with served(agent) as first:
        run = begin(first.http)
        assert gate.reached.wait(60)
    http = serve(agent, max_resumes=0).http
    assert http.get(run).json()["status"] == "stopped"
    assert http.post(f"{run}/resume").json()["output"] == "Done."


def test_a_job_is_listed_and_cancelled_alone(serve):
    gate = Gate()
    worker = Agent(ScriptedModel([call("wait")]), tools=[gate.tool])
    model = ScriptedModel([call("job_start", agent="worker", task="Wait."), "Started.", "It was cancelled."])
    http = serve(Agent(model, plugins=[Subagents(agents={"worker": worker}, background=True)])).http
    run = begin(http, session_id="s")
    assert gate.reached.wait(60)
    (job,) = until(lambda: http.get("/api/sessions/s").json()["jobs"])
    assert (job["task"], job["status"]) == ("Wait.", "running")
    assert http.post(f"/api/runs/{job['run_id']}/cancel").status_code == 200
    assert read(http, run)[-1]["result"]["status"] == "completed"
    assert http.get("/api/sessions/s").json()["jobs"][0]["status"] == "cancelled"
