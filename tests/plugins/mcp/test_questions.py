import json

import anyio
import pytest

from seamline import gather
from seamline.testing import call
from support.kit import approve, results
from support.mcp_kit import Fake, agent_with, outcomes

eras = pytest.mark.parametrize("modern", [False, True], ids=["2025-11-25", "2026-07-28"])


@pytest.fixture
def anyio_backend():
    return "asyncio"


def form(required=(), **fields):
    schema = {"type": "object", "properties": fields, "required": list(required)}
    return {"mode": "form", "message": "Tell me.", "requestedSchema": schema}


def answering(result, value):
    return {result.questions[0].id: value}


@eras
async def test_an_approver_answers_and_their_time_is_not_the_servers(tmp_path, modern):
    async def slow(question):
        assert question.reason == "MCP server 's' asks: Who?"
        await anyio.sleep(1.6)
        return "Ada"

    fake = Fake(tmp_path, tools=["ask"], modern=modern)
    (result,) = await outcomes(call("s__ask"), approver=slow, s=fake.options(timeout=1.5))
    assert json.loads(result.text)["content"] == {"name": "Ada"}


async def test_a_modern_call_goes_on_from_its_question_after_a_pause(tmp_path):
    fake = Fake(tmp_path, tools=["ask"], modern=True)
    agent, _ = agent_with([call("s__ask"), "Done."], s=fake.options())
    paused = await agent.run("Go.")
    assert (await agent.resume(paused.run_id)).questions == paused.questions
    (result,) = results(await agent.resume(paused.run_id, answers=answering(paused, "Ada")))
    assert json.loads(result.text) == {"action": "accept", "content": {"name": "Ada"}, "state": "halfway"}
    assert [params.get("requestState") for params in fake.got("tools/call")] == [None, "halfway"]


@pytest.mark.parametrize("agreed", [True, False])
async def test_an_older_call_is_sent_again_after_a_pause_only_with_consent(tmp_path, agreed):
    fake = Fake(tmp_path, tools=["ask"])
    agent, _ = agent_with([call("s__ask"), "Done."], s=fake.options())
    paused = await agent.run("Go.")
    assert (await agent.resume(paused.run_id)).questions == paused.questions
    again = await agent.resume(paused.run_id, answers=answering(paused, "Ada"))
    assert "may happen twice" in again.questions[0].reason
    assert len(fake.got("tools/call")) == len(fake.got("notifications/cancelled")) == 1
    (result,) = results(await agent.resume(paused.run_id, answers=answering(again, agreed)))
    assert ("Ada" if agreed else "Sending it again was refused") in result.text
    assert len(fake.got("tools/call")) == 1 + agreed


@pytest.mark.parametrize(("answer", "told", "sent"), [("Ada", "Ada", 2), (False, "not sent again", 1)])
async def test_an_older_idempotent_call_needs_only_the_answer(tmp_path, answer, told, sent):
    fake = Fake(tmp_path, tools=[{"name": "ask", "annotations": {"idempotentHint": True}}])
    agent, _ = agent_with([call("s__ask"), "Done."], s=fake.options(trusted=True))
    paused = await agent.run("Go.")
    assert told in results(await agent.resume(paused.run_id, answers=answering(paused, answer)))[0].text
    assert len(fake.got("tools/call")) == sent


SIZE = form(["size"], size={"type": "integer", "maximum": 9}, gift={"type": "boolean", "default": False})
VISIT = {"mode": "url", "message": "Pay.", "url": "https://example.com/pay", "elicitationId": "1"}


@pytest.mark.parametrize(
    ("question", "answers", "action", "content"),
    [
        (SIZE, ["3"], "accept", {"size": 3, "gift": False}),
        (SIZE, ["large", "12", '{"size": 2, "gift": true}'], "accept", {"size": 2, "gift": True}),
        (SIZE, ["", '{"size": 2, "colour": "red"}', "NaN"], "cancel", None),
        (SIZE, [False], "decline", None),
        (form(ok={"type": "boolean"}), ["No"], "accept", {"ok": False}),
        (form(zip={"type": "string"}), ["12345"], "accept", {"zip": "12345"}),
        (form(), [True], "accept", {}),
        (VISIT, [True], "accept", None),
        (VISIT, [False], "decline", None),
    ],
)
async def test_answers_are_read_by_the_form(tmp_path, question, answers, action, content):
    fake, left = Fake(tmp_path, tools=["ask"], question=question), list(answers)
    (result,) = await outcomes(call("s__ask"), approver=lambda question: left.pop(0), s=fake.options())
    sent = json.loads(result.text)
    assert (sent["action"], sent.get("content"), left) == (action, content, [])


async def test_a_call_that_is_refused_until_a_page_is_visited_waits_for_that(tmp_path):
    agent, _ = agent_with([call("s__visit"), "Done."], s=Fake(tmp_path, tools=["visit"]).options())
    async with agent:
        paused = await agent.run("Go.")
        assert "https://example.com/link" in paused.questions[0].detail
        assert not results(await agent.resume(paused.run_id, answers=approve(paused)))[0].is_error


async def test_a_server_that_never_stops_asking_is_given_up_on(tmp_path):
    fake = Fake(tmp_path, tools=["ask"], modern=True, insatiable=True)
    (result,) = await outcomes(call("s__ask"), approver=lambda question: "Ada", s=fake.options())
    assert "keeps asking" in result.text


async def test_a_question_is_never_put_to_another_run(tmp_path):
    def script(request):
        return "Done." if results(request) else call(f"s__{request.messages[0].text}")

    async def second():
        while not fake.got("tools/call"):
            await anyio.sleep(0.01)
        return await agent.run("ask", approver=asked.append)

    fake, asked = Fake(tmp_path, tools=["ask", "hang"]), []
    agent, _ = agent_with(script, s=fake.options(timeout=2))
    async with agent:
        _, result = await gather([lambda: agent.run("hang", approver=asked.append), second])
    assert "several runs" in results(result)[0].text and not asked


async def test_parallel_calls_of_one_run_each_get_their_question(tmp_path):
    fake = Fake(tmp_path, tools=["ask"])
    both = await outcomes([call("s__ask"), call("s__ask")], approver=lambda question: "Ada", s=fake.options())
    assert [json.loads(result.text)["content"] for result in both] == [{"name": "Ada"}] * 2


async def test_a_pause_cancels_the_call_that_asked_and_not_its_neighbour(tmp_path):
    fake = Fake(tmp_path, tools=["slow", "ask"])
    agent, _ = agent_with([[call("s__slow"), call("s__ask")], "Done."], s=fake.options())
    paused = await agent.run("Go.")
    again = await agent.resume(paused.run_id, answers=answering(paused, "Ada"))
    assert "'s__ask'" in again.questions[0].reason
    slow, asked = results(await agent.resume(paused.run_id, answers=approve(again)))
    assert slow.text == "at last" and "Ada" in asked.text
    assert sorted(params["name"] for params in fake.got("tools/call")) == ["ask", "ask", "slow"]


async def test_parallel_calls_that_pause_each_need_consent_to_be_sent_again(tmp_path):
    fake = Fake(tmp_path, tools=["ask"])
    agent, _ = agent_with([[call("s__ask"), call("s__ask")], "Done."], s=fake.options())
    paused = await agent.run("Go.")
    again = await agent.resume(paused.run_id, answers={question.id: "Ada" for question in paused.questions})
    assert [question.kind for question in again.questions] == ["approval"] * 2 and len(fake.got("tools/call")) == 2
    assert all("Ada" in r.text for r in results(await agent.resume(paused.run_id, answers=approve(again))))
