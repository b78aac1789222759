"""The tools, context and state that an AG-UI client declares are used if the agent allows it, and else reported."""

import json
from contextlib import contextmanager

import pytest
from fastapi.testclient import TestClient

from seamline import Agent, Deny, tool
from seamline.testing import ScriptedModel, call
from seamline_subagents import Subagents
from seamline_web import AgUi, Caller, WebApp
from support.kit import plugin, texts

SCHEMA = {"type": "object", "properties": {"colour": {"type": "string", "pattern": "^#"}}, "required": ["colour"]}
PAINT = {"name": "paint", "description": "Paint.", "parameters": SCHEMA}
WIPE = {"name": "wipe", "description": "Wipe."}
PAGE = [{"description": "The page", "value": "Checkout"}]


@contextmanager
def chatting(model, *plugins, **arguments):
    agent = Agent(model, plugins=plugins, **arguments)
    with TestClient(WebApp(agent, identify=lambda request: Caller(), schedules=False)) as http:

        def send(text=None, *, messages=(), thread="t", **declared):
            send.count += 1
            said = [{"id": str(send.count), "role": "user", "content": text}] if text else []
            body = {"threadId": thread, "runId": "r", "messages": [*messages, *said], **declared}
            response = http.post("/api/ag-ui", json=body)
            send.text = response.text
            send.events = [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")]
            send.ignored = next((each["value"] for each in send.events if each.get("name") == "seamline.ignored"), [])
            return send.events[-1].get("outcome") if send.events else None

        send.count, send.http = 0, http
        yield send


def result_of(outcome):
    return [{"id": "r", "role": "tool", "toolCallId": outcome["pendingToolCallIds"][0], "content": "painted"}]


def test_without_the_plugin_nothing_reaches_the_model_and_both_sides_are_told(caplog):
    model = ScriptedModel(["Hello."])
    with chatting(model, name="closed") as send:
        send("Hi.", tools=[PAINT], context=PAGE, state={"cart": 1})
    assert send.ignored == ["tools.paint", "context", "state"]
    assert (model.requests[0].tools, texts(model.requests[0])) == ((), ["Hi."])
    assert "[plugins.ag_ui]" in caplog.text


def test_a_declared_tool_passes_the_gates_and_any_route_can_resume_its_run():
    model = ScriptedModel([call("paint"), call("paint", colour="red"), "Done.", "Hello."])
    with chatting(model, AgUi(allow=["pa*"]), "permissions") as send:
        (interrupt,) = send("Paint.", tools=[PAINT, WIPE])["interrupts"]
        assert (interrupt["reason"], send.ignored) == ("tool_call", ["tools.wipe"])
        assert [(each.name, each.schema) for each in model.requests[0].tools] == [("paint", SCHEMA)]
        assert "Invalid arguments" in texts(model.requests[1])[-1]
        run_id = send.events[0]["metadata"]["run_id"]
        approved = send.http.post(f"/api/runs/{run_id}/approve")
        assert approved.json()["questions"][0]["kind"] == "result"
        send(messages=result_of(send()), tools=[WIPE])
        assert (send.events[-1]["result"], texts(model.requests[-1])[-1]) == ("Done.", "painted")
        send.http.post("/api/chat", json={"message": "Hi.", "session_id": "t"})
        assert model.requests[-1].tools == ()


def test_a_client_cannot_replace_one_of_the_agents_tools():
    model = ScriptedModel([call("paint", colour="red"), "Done."])
    with chatting(model, AgUi(), "todo", tools=[tool(lambda colour: "by the server", name="paint")]) as send:
        send("Paint.", tools=[PAINT])
        assert (texts(model.requests[-1])[-1], send.ignored) == ("by the server", ["tools.paint"])
        send("Plan.", tools=[WIPE | {"name": "todo_write"}])
        assert "both provide the tool 'todo_write'" in send.text


def test_the_context_is_told_when_it_changes_and_is_no_part_of_the_chat():
    model = ScriptedModel([call("paint", colour="red"), "Done.", "One.", "Two.", "Other."])
    with chatting(model, AgUi()) as send:
        outcome = send("Paint.", tools=[PAINT], context=PAGE, state={"colour": "blue"})
        send(messages=result_of(outcome), tools=[PAINT], context=PAGE, state={"colour": "red"})
        assert send.ignored == []
        send("Same.", context=PAGE, state={"colour": "red"})
        send("None.")
        told = [json.loads(text.partition("\n")[2]) for text in texts(model.requests[-1]) if "app reports" in text]
        assert told == [{"context": PAGE, "state": {"colour": colour}} for colour in ("blue", "red")] + [{}]
        send()
        assert "MESSAGES_SNAPSHOT" in send.text and "Checkout" not in send.text
        send("Hi.", thread="other")
        assert texts(model.requests[-1]) == ["Hi."]


def test_the_context_passes_the_input_guardrails():
    guard = plugin(input_guardrail=lambda message: Deny("no") if "Checkout" in message.text else None)
    model = ScriptedModel(["Hello."])
    with chatting(model, AgUi(), guard) as send:
        send("Hi.", context=PAGE)
        assert texts(model.requests[0]) == ["Hi."]
        assert "Checkout" not in send.http.get("/api/sessions/t/messages").text
        assert "seamline.refused" in send.text


@pytest.mark.parametrize("plugins", [["ag_ui"], []])
def test_a_holder_takes_them_if_it_has_the_plugin(plugins):
    model = ScriptedModel(["Billing.", "Again."])
    handoffs = Subagents(handoffs={"billing": Agent(model, plugins=plugins)})
    with chatting(ScriptedModel([call("transfer_to_billing")]), AgUi(), handoffs) as send:
        send("Hi.")
        send("More.", tools=[PAINT], context=PAGE)
    assert send.ignored == ([] if plugins else ["tools.paint", "context"])
    assert ("paint" in [each.name for each in model.requests[-1].tools]) == bool(plugins)
    assert ("Checkout" in texts(model.requests[-1])[-1]) == bool(plugins)


@pytest.mark.parametrize(
    ("declared", "problem"),
    [
        ({"tools": [WIPE | {"name": "no name"}]}, "needs a name"),
        ({"tools": [WIPE | {"parameters": "text"}]}, "JSON Schema object"),
        ({"tools": [WIPE | {"parameters": {"properties": 5}}]}, "JSON Schema object"),
        ({"tools": [WIPE | {"name": f"t{number}"} for number in range(129)]}, "the limit is 128"),
        ({"state": "x" * 200_001}, "200,000 characters"),
    ],
)
def test_a_bad_declaration_is_refused_and_the_chat_goes_on(declared, problem):
    with chatting(ScriptedModel(["Hello."]), AgUi()) as send:
        send("Hi.", **declared)
        assert problem in send.text
        send("Hi.")
        assert send.events[-1]["result"] == "Hello."
