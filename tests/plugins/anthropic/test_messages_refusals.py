"""What the server refuses or cuts short, and the options that belong to one run."""

import pytest

from seamline import Message, Request, Settings
from seamline.events import ArgumentsDelta
from seamline_retry import Retry
from support.loopback import json_reply
from support.messages_kit import failure, notices, on
from support.messages_server import MessagesServer, error, says, tool_use


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(
    ("model", "settings", "said", "before", "after"),
    [
        (
            "claude-opus-9",
            {"reasoning": "xhigh"},
            "This model does not support effort level 'xhigh'. Supported levels: high, low, medium.",
            "'xhigh'",
            "'effort': 'high'",
        ),
        ("claude-opus-9", {}, "tools.0.custom.eager_input_streaming: Extra inputs are not permitted", "eager", ""),
        ("claude-opus-9", {}, "max_tokens: 32000 > 16000, which is the maximum allowed", "32000", "16000"),
        ("local", {"temperature": 0.5}, "`temperature` is deprecated for this model.", "temperature", ""),
        ("local", {"reasoning": "low"}, '"thinking.type.enabled" is not supported', "budget_tokens", "adaptive"),
        ("local", {"reasoning": "none"}, '"thinking.type.disabled" is not supported', "disabled", ""),
        ("local", {}, "cache_control: Extra inputs are not permitted", "cache_control", ""),
    ],
)
async def test_a_refused_field_is_changed_and_remembered(model, settings, said, before, after):
    with MessagesServer(error(400, "invalid_request_error", said), says("One."), says("Two.")) as server:
        agent = on(server, model, settings=settings)
        async with agent:
            first, second = await notices(agent), await notices(agent)
    assert [before in str(body) for body in server.bodies] == [True, False, False]
    assert after in str(server.bodies[2])
    assert len(first) == (0 if before in ("eager", "32000", "budget_tokens") else 1)  # these change no setting
    assert second == []


async def test_a_setting_that_is_changed_is_told_once():
    with MessagesServer(says("One."), says("Two.")) as server:
        async with on(server, "claude-opus-5-6", settings={"reasoning": "none", "seed": 1}) as agent:
            (effort, seed), again = await notices(agent), await notices(agent)
    assert ("so it gets 'low'" in effort, "seed" in seed, again) == (True, True, [])


async def test_a_refusal_has_its_cause():
    details = {"type": "refusal", "category": "cyber", "explanation": "It asks for malware."}
    with MessagesServer(says(stop="refusal", stop_details=details)) as server:
        result = await on(server).run("Go.")
    assert result.stop_kind == "refusal"
    assert "It asks for malware" in result.stop_reason


async def test_an_unknown_ending_with_nothing_is_tried_again():
    with MessagesServer(says(stop="sulking"), says("Words.", stop="sulking")) as server:
        agent = on(server, plugins=[Retry(attempts=1)])
        refused = (await failure(agent)).exception
        assert (refused.retryable, "sulking" in str(refused)) == (True, True)
        assert (await agent.run("Go.")).output == "Words."


async def test_arguments_are_asked_for_and_streamed_as_they_are_written():
    with MessagesServer(says(tool_use("echo", {"text": "a"}), tool_use("shout", {"text": "b"})), says("Hi.")) as server:
        events = [event async for event in on(server).stream("Go.")]
    heard = {}
    for event in events:
        if isinstance(event, ArgumentsDelta):
            heard[event.call_id, event.name] = heard.get((event.call_id, event.name), "") + event.text
    calls = events[-1].result.messages[1].calls
    assert heard == {(calls[0].id, "echo"): '{"text": "a"}', (calls[1].id, "shout"): '{"text": "b"}'}
    assert [tool["eager_input_streaming"] for tool in server.bodies[0]["tools"]] == [True, True]


async def test_each_tenant_has_its_own_key_and_workspace(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_WORKSPACE_ID", "ours")
    with MessagesServer(*[says("Hi.")] * 4) as server:
        options = {"api_key": lambda run: f"key-{run.tenant}"}
        await on(server, options=options).run("Go.", tenant="a")
        agent = on(server, options={**options, "workspace_id": lambda run: f"space-{run.tenant}"})
        await agent.run("Go.", tenant="a")
        await agent.run("Go.", tenant="b")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.base_url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
        await on(server).run("Go.")
    assert [(r.headers["authorization"][7:], r.headers.get("anthropic-workspace-id")) for r in server.requests] == [
        ("key-a", None),
        ("key-a", "space-a"),
        ("key-b", "space-b"),
        ("key", "ours"),
    ]


async def test_tokens_are_counted_where_the_server_can():
    with MessagesServer(json_reply({"input_tokens": 42}), error(404, "not_found_error", "No.")) as server:
        async with on(server) as agent:
            provider = (await agent.providers())["anthropic"]
            settings = Settings(hosted_tools=["web_search"], max_tokens=5)
            request = Request(agent.model, "Be brief.", [Message.user("Go.")], (), settings)
            assert [await provider.count_tokens(request), await provider.count_tokens(request)] == [42, None]
    assert server.bodies[0]["system"][0]["text"] == "Be brief."
