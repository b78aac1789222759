"""Requests that are fitted to a model, by its rules or by its server's refusals. The transport is a mock."""

import pytest

from seamline import Message, Request, RunFailed, Settings, tool
from seamline.events import Notice
from seamline_routing import Routing
from support import chat_server as chat
from support import responses_server as responses
from support.loopback import json_reply
from support.openai_wire import Wire

GATEWAY = "https://gateway.example/v1"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def keys(no_keys, monkeypatch):
    for prefix in ("OPENAI", "DEEPSEEK", "GEMINI", "ZAI", "MISTRAL", "MOONSHOT", "OPENROUTER"):
        monkeypatch.setenv(f"{prefix}_API_KEY", "key")


def echo(text: str = "nothing") -> str:
    """Say it back."""
    return text


def refusal(message, param=None, status=400):
    return json_reply({"error": {"message": message, "param": param}}, status)


async def notices(agent, **options):
    stream = agent.stream("Go.", **options)
    said = [event.data["text"] async for event in stream if isinstance(event, Notice)]
    assert (await stream.wait()).status == "completed"
    return said


UNVERIFIED = refusal("Your organization must be verified to generate reasoning summaries.", "reasoning.summary")


async def test_a_refusal_is_remembered_for_its_key_and_model_and_told_once():
    wire = Wire(UNVERIFIED, api_key=lambda run: f"key-of-{run.tenant}")
    agent = wire.agent("openai:gpt-6-luna")
    told = [await notices(agent, tenant=tenant) for tenant in "aab"]
    await agent.run("Go.", tenant="a", model="openai:gpt-6-sol")
    assert ["reasoning" in body for body in wire.bodies] == [True, False, False, True, True]
    assert [len(each) for each in told] == [1, 0, 0]


async def test_a_change_that_did_not_help_is_forgotten():
    wire = Wire(UNVERIFIED, UNVERIFIED)
    agent = wire.agent("openai:gpt-6-luna")
    with pytest.raises(RunFailed, match="Verify the organization"):
        await agent.run("Go.")
    await agent.run("Go.")
    assert ["reasoning" in body for body in wire.bodies] == [True, False, True]


@pytest.mark.parametrize(
    ("settings", "said", "expected"),
    [
        ({"seed": 1}, 'Unknown name "seed": Cannot find field.', {"seed": None}),
        ({"temperature": 0.2}, "'temperature' does not support 0.2 with this model.", {"temperature": None}),
        ({"temperature": 0.2}, "invalid temperature: only 1 is allowed for this model", {"temperature": None}),
        ({"reasoning": "low"}, "Unrecognized request argument supplied: reasoning_effort", {"reasoning_effort": None}),
        ({"reasoning": "none"}, "Reasoning is mandatory for this endpoint.", {"reasoning_effort": "minimal"}),
        (
            {"reasoning": "max"},
            "'reasoning_effort' does not support 'max'. Supported values are: 'low' and 'high'.",
            {"reasoning_effort": "high"},
        ),
        (
            {"max_tokens": 9000},
            "max_tokens is too large: 9000. This model supports at most 4096.",
            {"max_tokens": 4096},
        ),
        ({}, "stream_options: Extra inputs are not permitted", {"stream_options": None}),
        ({}, "Your organization must be verified to stream this model.", {"stream": False, "stream_options": None}),
    ],
)
async def test_a_refused_field_is_changed_with_one_notice(settings, said, expected):
    wire = Wire(refusal(said), base_url=GATEWAY)
    agent = wire.agent("openai:new", settings=settings)
    assert [len(await notices(agent)) for _ in range(2)] == [1, 0]
    assert [{name: body.get(name) for name in expected} for body in wire.bodies[1:]] == [expected] * 2


def test_the_output_limit_and_the_instructions_take_the_form_that_the_server_asks_for():
    said = "Unsupported parameter: 'max_tokens'.", "Unsupported value: 'messages[0].role' does not support 'system'."
    body = Wire(*map(refusal, said), base_url=GATEWAY).send(
        "openai:new", instructions="Hi.", settings={"max_tokens": 9}
    )
    assert (body["max_completion_tokens"], body["messages"][0]) == (9, {"role": "user", "content": "Hi."})


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"temperature": -1}, "Invalid 'temperature': decimal below minimum value."),
        ({"extra": {"top_k": 1}}, "Unknown parameter: 'top_k'."),
        ({"tool_choice": "echo", "reasoning": "high"}, "Thinking mode does not support this tool_choice"),
    ],
)
def test_what_the_user_must_mend_is_not_dropped(settings, said):
    wire = Wire(refusal(said), base_url=GATEWAY)
    with pytest.raises(RunFailed, match=said[:20]):
        wire.send("openai:new", tools=[echo], settings=settings)
    assert len(wire.requests) == 1


@pytest.mark.parametrize(
    ("model", "effort", "expected", "told"),
    [
        ("zai:glm-5.3", "none", {"thinking": {"type": "enabled"}, "reasoning_effort": "low", "tool_stream": True}, 1),
        ("zai:glm-5.2", "low", {"reasoning_effort": "low"}, 0),
        ("zai:glm-4.5", "low", {"thinking": {"type": "enabled"}, "reasoning_effort": None, "tool_stream": None}, 1),
        ("gemini:gemini-3.1-pro", "none", {"reasoning_effort": "low"}, 1),
        ("deepseek:deepseek-v4-pro", "low", {"thinking": {"type": "enabled"}, "reasoning_effort": "low"}, 0),
        ("mistral:mistral-small-latest", "low", {"reasoning_effort": "high"}, 1),
        ("moonshot:kimi-k3", "xhigh", {"reasoning_effort": "max"}, 1),
        ("moonshot:kimi-k2.6", "none", {"thinking": {"type": "disabled"}}, 0),
        ("openai:gpt-6-luna", "max", {"reasoning": {"effort": "max", "summary": "auto"}}, 0),
        ("openai:gpt-4.1", "high", {"reasoning": None}, 1),
    ],
)
async def test_an_effort_becomes_the_nearest_that_the_model_takes(model, effort, expected, told):
    wire = Wire()
    assert len(await notices(wire.agent(model, settings={"reasoning": effort}))) == told
    assert {name: wire.bodies[0].get(name) for name in expected} == expected


async def test_settings_that_responses_lacks_are_announced():
    said = await notices(Wire().agent("openai:gpt-4.1", settings={"seed": 1, "stop": ["x"]}))
    assert said == [f"openai:gpt-4.1 does not take {name}, so it is left out." for name in ("seed", "stop")]


async def test_a_models_rules_follow_it_through_a_gateway():
    said = "Function tools with reasoning_effort are not supported in /v1/chat/completions. Use /v1/responses."
    wire = Wire(refusal(said), base_url=GATEWAY)
    agent = wire.agent("openai:gpt-6-luna", tools=[echo], settings={"temperature": 0.5, "max_tokens": 99})
    await agent.run("Go.")
    assert [request.url.path for request in wire.requests] == ["/v1/chat/completions", "/v1/responses"]
    assert (wire.bodies[0]["max_completion_tokens"], "temperature" in wire.bodies[0]) == (99, False)
    info = await (await agent.providers())["openai"].info("openai/gpt-5.4-mini")
    assert (info.context_window, info.max_input_tokens) == (400_000, 272_000)


def test_a_known_service_in_the_base_url_has_its_own_ways():
    body = Wire(base_url="https://api.mistral.ai/v1").send("openai:m", settings={"seed": 1})
    assert body["random_seed"] == 1


async def test_a_window_that_no_row_has_comes_from_the_price_list():
    providers = await Wire().agent("openai:m").providers()
    assert (await providers["moonshot"].info("moonshot-v1-32k")).context_window == 32_768


def test_a_schema_is_fitted_and_one_that_is_still_refused_goes_as_text():
    def move(to: tuple[int, int]) -> None:
        """Move."""

    wire = Wire(refusal("Invalid schema for function 'echo': not today.", "tools[1].parameters"))
    moving, echoing = wire.send("openai:gpt-4.1", tools=[move, echo])["tools"]
    assert moving["parameters"]["properties"]["to"]["items"] == {"type": "integer"}
    assert (echoing["parameters"]["properties"], '"text"' in echoing["description"]) == ({}, True)


def test_a_call_that_does_not_match_its_schema_is_no_fault_of_the_schema():
    failed = {"code": "tool_use_failed", "message": "Tool 'echo' did not match schema: 'invalid_name' not allowed"}
    with pytest.raises(RunFailed, match="malformed tool call"):
        Wire(json_reply({"error": failed}, 400)).send("vllm:m", tools=[echo])


def test_a_refused_output_schema_is_left_to_the_instructions():
    wire = Wire(refusal("Invalid schema for response_format 'output'."))
    assert wire.agent("openai:gpt-4.1", output_type=int).run_sync("Go.").output == 7
    assert ["text" in body for body in wire.bodies] == [True, False]


async def test_reasoning_that_the_server_no_longer_takes_is_left_out_from_then_on():
    thinking = [responses.stream(responses.reasoning("Hm."), responses.message(text)) for text in "AB"]
    wire = Wire(thinking[0], refusal("The encrypted content could not be verified."), thinking[1])
    agent = wire.agent("openai:gpt-6-luna")
    for _ in range(3):
        await agent.run("Go.", session_id="s")
    assert [[item["type"] for item in body["input"] if "type" in item] for body in wire.bodies[1:]] == [
        ["reasoning", "message"],
        ["message"],
        ["message", "reasoning", "message"],
    ]


def calling(call_id, **fields):
    return chat.stream(chat.delta(**fields), chat.call_delta("echo", "{}", index=0, id=call_id), finish="tool_calls")


def ids_in(body):
    calls = [call["id"] for message in body["messages"] for call in message.get("tool_calls", ())]
    assert calls == [message["tool_call_id"] for message in body["messages"] if message["role"] == "tool"]
    return calls


def test_a_servers_id_goes_back_only_to_its_model_and_only_once():
    signed = calling(
        "tool_0_echo", reasoning_details=[{"type": "reasoning.encrypted", "id": "tool_0_echo", "data": "x"}]
    )
    wire = Wire(signed, signed)
    agent = wire.agent("openrouter:google/gemini-3-pro", tools=[echo])
    agent.run_sync("Go.", session_id="s")
    agent.run_sync("Go.", session_id="s", model="vllm:m")
    agent.run_sync("Go.", session_id="s", model="moonshot:kimi-k3")
    own, other, kimi = wire.bodies[-3:]
    details = [message["reasoning_details"][0]["id"] for message in own["messages"] if "reasoning_details" in message]
    assert details == ids_in(own) == ["tool_0_echo", ids_in(other)[1]]
    assert [len(call_id) for call_id in ids_in(other)] == [9, 9]
    assert ids_in(kimi) == ["functions.echo:0", "functions.echo:1"]


@pytest.mark.parametrize(
    "ending",
    [
        {"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"},
        {"finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"},
        {"finish_reason": "OTHER"},
        {"finish_reason": "tool_calls"},
    ],
)
def test_an_odd_ending_with_no_answer_is_worth_another_attempt(ending):
    with pytest.raises(RunFailed) as caught:
        Wire(chat.raw(chat.event({"choices": [ending]}), chat.DONE)).send("gemini:m")
    assert caught.value.__cause__.retryable


@pytest.mark.parametrize("reason", ["RECITATION", "content_filter: PROHIBITED_CONTENT"])
def test_a_filtered_reply_is_a_refusal(reason):
    result = Wire(chat.stream(finish=reason)).agent("gemini:m").run_sync("Go.")
    assert result.stop_kind == "refusal" and reason.lower() in result.stop_reason


def test_a_model_that_cannot_be_forced_while_it_reasons_still_plans():
    wire = Wire(chat.calls(("write_plan", {"steps": ["Answer."]})))
    agent = wire.agent("vllm:m").with_plugins(Routing(planner="deepseek:deepseek-v4-pro"))
    assert agent.run_sync("Go.").status == "completed"
    assert (wire.bodies[0]["thinking"], wire.bodies[0]["tool_choice"]["function"]) == (
        {"type": "disabled"},
        {"name": "write_plan"},
    )
    agent.run_sync("Go.", settings={"reasoning": "high"})
    assert (wire.bodies[2]["reasoning_effort"], "tool_choice" in wire.bodies[2]) == ("high", False)


def test_each_session_has_a_cache_key_that_does_not_name_it():
    wire = Wire()
    agent = wire.agent("openai:gpt-6-luna")
    for session in ("ann", "ann", "bob"):
        agent.run_sync("Go.", session_id=session)
    first, second, third = (body["prompt_cache_key"] for body in wire.bodies)
    assert first == second != third and "ann" not in first
    assert "prompt_cache_key" not in wire.send("vllm:m")


async def test_tokens_are_counted_where_the_service_can():
    wire = Wire(json_reply({"input_tokens": 42}), refusal("No such route.", status=404))
    request = Request("openai:gpt-6-luna", "Be brief.", [Message.user("Go.")], [tool(echo).spec], Settings())
    async with wire.agent("openai:m") as agent:
        providers = await agent.providers()
        counts = [await providers[prefix].count_tokens(request) for prefix in ("openai", "openai", "vllm")]
    assert counts == [42, None, None]
    assert wire.requests[0].url.path == "/v1/responses/input_tokens"
    assert wire.bodies[0].keys() == {"model", "input", "tools", "reasoning"}
