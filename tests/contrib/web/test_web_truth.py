"""What the routes tell, and what they must not: exact ids, whole costs, no denied text, and cancels that are logged."""

import json

import pytest

from seamline import Agent, Ask, Deny, Plugin, Usage, hookimpl, tool
from seamline.entries import RunEnded
from seamline.testing import ScriptedModel, call, say
from seamline_subagents import Subagents
from support.web import events

CARD = "4111-1111"


@tool(needs_approval=True)
def refund() -> str:
    """Refund."""
    return "refunded"


class Guard(Plugin):
    ask: bool = False

    def _judge(self, text):
        if CARD in text:
            return Ask("a card number") if self.ask else Deny("a card number")
        return None

    @hookimpl
    def input_guardrail(self, message):
        return self._judge(message.text)

    @hookimpl
    def output_guardrail(self, text):
        return self._judge(text)


def test_no_route_takes_the_start_of_an_id(serve):
    http = serve(Agent(ScriptedModel([call("refund")]), tools=[refund])).http
    session = "0123456789abcdef"
    paused = http.post("/api/chat", json={"message": "Go.", "run_id": "ticket-123", "session_id": session}).json()
    question = paused["questions"][0]["id"]
    run, short = "/api/runs/ticket-12", f"/api/sessions/{session[:-1]}"
    answers = [
        *(http.get(path) for path in (run, f"{run}/events", f"{run}/timeline", f"/api/runs?session_id={session[:-1]}")),
        *(http.post(f"{run}/{verb}") for verb in ("approve", "deny", "resume", "cancel")),
        http.post(f"{run}/steer", json={"message": "x"}),
        http.post("/api/runs/ticket-123/approve", json={"question_id": question[:-1]}),
        *(http.get(short + rest) for rest in ("", "/messages", "/export")),
        http.post(f"{short}/fork"),
        http.patch(short, json={"title": "x"}),
        http.delete(short),
    ]
    assert {answer.status_code for answer in answers} == {404}
    assert http.get("/api/runs/ticket-123").json() == paused


def test_a_cost_that_is_partly_unknown_is_not_given(serve):
    child = Agent(ScriptedModel(["Unpriced."]))
    priced = Usage(10, 5, cost_usd=0.75)
    script = [say("One.", usage=priced), [say("Asking.", usage=priced), call("child", task="Go.")]]
    script.append(say("Two.", usage=priced))
    http = serve(Agent(ScriptedModel(script), plugins=[Subagents(agents={"child": child})])).http
    http.post("/api/chat", json={"message": "Go.", "session_id": "s"})
    assert http.get("/api/sessions/s").json()["usage"]["cost_usd"] == 0.75
    stream = http.post("/api/chat/stream", json={"message": "Go.", "session_id": "s"})
    detail = http.get("/api/sessions/s")
    assert (detail.json()["usage"]["cost_usd"], detail.json()["run"]["usage"]["cost_usd"]) == (None, None)
    assert detail.json()["usage"]["requests"] == 4
    assert "priced_part" not in detail.text + stream.text


def everything(http, run_id, last_event_id):
    run = f"/api/runs/{run_id}"
    paths = [run, f"{run}/timeline", f"{run}/events", "/api/runs", "/api/sessions", f"/api/search?q={CARD[:4]}"]
    paths += [f"/api/sessions/s{rest}" for rest in ("", "/messages", "/export", "/export?format=json")]
    answers = [http.get(path) for path in paths] + [http.get(f"{run}/events", headers={"Last-Event-ID": last_event_id})]
    assert {answer.status_code for answer in answers} == {200}
    return "".join(answer.text for answer in answers)


@pytest.mark.parametrize("about", ["input", "reply"])
@pytest.mark.parametrize("ending", ["guardrail", "deny", "deny elsewhere", "cancel", "new message"])
def test_denied_text_is_in_no_route(serve, about, ending):
    model = ScriptedModel(lambda request: f"It is {CARD}." if request.messages[-1].text == "Tell me." else "Fine.")
    agent = Agent(model, plugins=["sqlite", Guard(ask=ending != "guardrail")])
    http = serve(agent).http
    message = f"Mine is {CARD}." if about == "input" else "Tell me."
    seen = list(events(http.post("/api/chat/stream", json={"message": message, "run_id": "r", "session_id": "s"})))
    if ending == "guardrail":
        assert CARD not in json.dumps(seen)
    else:
        for shown in (seen[-1]["result"], list(events(http.get("/api/runs/r/events")))[-1]["result"]):
            (question,) = shown["questions"]
            assert question["about"] == about and CARD in question["detail"]
    if ending == "deny elsewhere":
        agent.resume_sync("r", {question["id"]: False})
    elif ending == "new message":
        http.post("/api/chat", json={"message": "Never mind.", "session_id": "s", "on_paused": "deny"})
    elif ending != "guardrail":
        assert http.post(f"/api/runs/r/{ending}").status_code == 200
    assert CARD not in everything(http, "r", seen[0]["id"])


def test_a_cancel_reaches_the_agents_hooks(serve):
    ends = []

    class Log(Plugin):
        @hookimpl
        def on_commit(self, entries):
            ends.extend(entry.status for entry in entries if isinstance(entry, RunEnded))

    other = Agent(ScriptedModel([]), name="other", plugins=["sqlite"])
    http = serve([other, Agent(ScriptedModel([call("refund")]), tools=[refund], plugins=["sqlite", Log()])]).http
    http.post("/api/chat?agent=agent", json={"message": "Go.", "run_id": "r"})
    assert http.post("/api/runs/r/cancel").json()["status"] == "cancelled"
    assert ends == ["paused", "cancelled"]


def test_a_long_session_does_not_crowd_an_old_one_out_of_a_search(serve):
    http = serve(Agent(ScriptedModel(lambda request: "A pear."))).http
    for session in ("old", "new", "new", "new"):
        http.post("/api/chat", json={"message": "Fruit?", "session_id": session})
    assert [hit["session_id"] for hit in http.get("/api/search?q=pear&limit=3").json()["hits"]] == ["new", "new", "old"]


def test_a_fork_names_the_effects_that_it_leaves_behind(serve):
    http = serve(Agent(ScriptedModel([call("refund"), "Done."]), tools=[refund])).http
    http.post("/api/chat", json={"message": "Go.", "run_id": "r", "session_id": "s"})
    http.post("/api/runs/r/approve")
    (effect,) = http.post("/api/sessions/s/fork", json={"keep": 0}).json()["left_behind"]
    assert "refund" in effect
