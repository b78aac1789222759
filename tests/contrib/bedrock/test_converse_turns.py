"""What goes to Bedrock and what comes back. The fake refuses what may not share a message, and stale thinking."""

import base64

import pytest

from seamline import Agent, Citation, File, Image, Message, Request, Settings
from seamline.events import ArgumentsDelta
from seamline_bedrock import Bedrock
from seamline_retry import Retry
from support.converse_server import (
    CLAUDE,
    LLAMA,
    NOVA,
    USAGE,
    ConverseServer,
    blocks,
    content,
    ending,
    error,
    exception,
    raw,
    says,
    thinking,
    tool_use,
)
from support.documents import pdf
from support.kit import plugin
from support.loopback import json_reply
from support.messages_kit import echo, failure, notices

PNG = Image.from_bytes(b"\x89PNG\r\n\x1a\n")


def on(server, model=CLAUDE, *, tools=(echo,), plugins=(), options=None, **more):
    bedrock = Bedrock(base_url=server.base_url, api_key="key", **(options or {}))
    return Agent(f"bedrock:{model}", tools=tools, plugins=[*plugins, bedrock], **more)


def kinds(body, index):
    return [next(iter(block)) for block in body["messages"][index]["content"]]


async def test_signed_and_redacted_thinking_returns_after_a_restart_until_the_instructions_change():
    sealed = None, [{"reasoningContent": {"redactedContent": base64.b64encode(half).decode()}} for half in (b"a", b"b")]
    with ConverseServer(says(thinking("H", "m."), sealed, tool_use("echo", {})), *[says("Done.")] * 3) as server:
        for instructions in ("", "", "Be brief."):
            await on(server, plugins=["sqlite"], instructions=instructions).run("Go.", session_id="s")
    signed, redacted = blocks(server.bodies[2], "reasoningContent")
    assert (signed["reasoningText"]["text"], base64.b64decode(redacted["redactedContent"])) == ("Hm.", b"ab")
    assert blocks(server.bodies[3], "reasoningContent") == []


async def test_thinking_that_the_service_no_longer_takes_is_left_out():
    refusal = error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    with ConverseServer(says(thinking("Hm."), tool_use("echo", {})), refusal, says("Done.")) as server:
        assert len(await notices(on(server))) == 1
    assert kinds(server.bodies[2], 1) == ["toolUse"]


async def test_an_output_limit_above_the_models_is_lowered():
    refusal = error(400, "The maximum tokens you requested exceeds the model limit of 8192.")
    with ConverseServer(refusal, says("Hi.")) as server:
        assert len(await notices(on(server, LLAMA, settings={"max_tokens": 32_000}))) == 1
    assert server.bodies[1]["inferenceConfig"] == {"maxTokens": 8192}


@pytest.mark.parametrize("model", [CLAUDE, NOVA, LLAMA])
async def test_attachments_errors_and_a_prompt_after_results_fit_each_family(model):
    claim = pdf("The roof leaks.").replace(name="my  claim_1.pdf")

    def evidence() -> list[File | Image]:
        """Get the evidence."""
        return [claim, PNG]

    calls = says(tool_use("evidence", {}), tool_use("missing", {}))
    with ConverseServer(calls, says("Seen.")) as server:
        agent = on(server, model, tools=[evidence], max_turns=1)
        await agent.run(["Look.", claim], session_id="s")
        assert (await agent.run(["And this.", claim], session_id="s")).output == "Seen."
    sent = str(server.bodies[1])
    assert sent.count(PNG.data) == 1
    assert sent.count("The roof leaks." if model == LLAMA else claim.data) == 3


@pytest.mark.parametrize("changes", [{"tools": []}, {"settings": {"tool_choice": "none"}}])
async def test_a_request_without_tools_tells_earlier_calls_in_words(changes):
    with ConverseServer(says(tool_use("echo", {"text": "tide"})), says("Done."), says("Yes.")) as server:
        agent = on(server, NOVA)
        await agent.run("Go.", session_id="s")
        await agent.clone(**changes).run("Sure?", session_id="s")
    assert blocks(server.bodies[2], "text")[1:4] == ['[Called echo with {"text": "tide"}]', "[Result of echo:]", "tide"]


async def test_a_view_may_begin_with_a_reply_and_a_model_may_take_no_system_prompt():
    def transform_context(request):
        return request.replace(messages=[Message.user("Welcome.").replace(role="assistant"), *request.messages])

    with ConverseServer(error(400, "This model doesn't support system messages."), says("Hi.")) as server:
        await on(server, LLAMA, instructions="Be brief.", plugins=[plugin(transform_context=transform_context)]).run(
            "Go."
        )
    assert blocks(server.bodies[1], "text") == ["Be brief.", "(continued)", "Welcome.", "Go."]


async def test_a_citation_names_the_file():
    def cite(request):
        title = blocks(request.json, "document")[0]["name"]
        return says((None, [{"citation": {"title": title, "sourceContent": [{"text": "leaks"}]}}, {"text": "Yes."}]))

    with ConverseServer(cite) as server:
        result = await on(server).run(["Does it?", pdf("The roof leaks.").replace(name="réclamation.pdf")])
    assert result.messages[1].citations == (Citation("", "réclamation.pdf", "leaks"),)
    assert blocks(server.bodies[0], "document")[0]["citations"] == {"enabled": True}


async def test_novas_hosted_code_is_no_call_and_goes_back_intact():
    ran = tool_use("nova_code_interpreter", {"snippet": "2 + 2"}, type="server_tool_use")
    result = {"toolUseId": "tooluse_0", "type": "nova_code_interpreter_result", "status": "success"}
    output = [{"json": {"stdOut": "4"}}]
    with ConverseServer(says(ran, ({"toolResult": result}, [{"toolResult": output}]), "Four."), says("Yes.")) as server:
        agent = on(server, NOVA, settings={"hosted_tools": ["code_execution"]})
        first = await agent.run("Add.", session_id="s")
        await agent.run("Sure?", session_id="s")
        assert (await failure(agent.clone(model=f"bedrock:{CLAUDE}"))).exception.kind == "unsupported"
    use = first.messages[1].parts[0]
    assert (use.tool, use.input, first.usage.code_executions, first.output) == ("code_execution", "2 + 2", 1, "Four.")
    assert blocks(server.bodies[1], "toolResult") == [{**result, "content": output}]
    assert server.bodies[1]["toolConfig"]["tools"][-1] == {"systemTool": {"name": "nova_code_interpreter"}}


@pytest.mark.parametrize(("model", "cache", "points"), [(CLAUDE, "1h", 3), (NOVA, "1h", 3), (CLAUDE, "off", 0)])
async def test_the_cache_is_marked_and_counted(model, cache, points):
    usage = {**USAGE, "cacheWriteInputTokens": 100}
    with ConverseServer(says(tool_use("echo", {})), says("Done.", usage=usage)) as server:
        result = await on(server, model, instructions="Be brief.", options={"cache": cache}).run("Go.")
    assert str(server.bodies[1]).count("cachePoint") == points
    assert (result.usage.input_tokens, result.usage.cache_write_tokens) == (120, 100)
    assert result.usage.long_cache_write_tokens == (100 if (model, cache) == (CLAUDE, "1h") else 0)


@pytest.mark.parametrize(
    ("model", "effort", "fields", "told"),
    [
        (
            CLAUDE,
            "max",
            {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "max"}},
            0,
        ),
        (
            "anthropic.claude-haiku-4-5-20251001-v1:0",
            "low",
            {"thinking": {"type": "enabled", "budget_tokens": 2048}},
            0,
        ),
        (NOVA, "max", {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "high"}}, 1),
        ("openai.gpt-oss-120b-1:0", "none", {"reasoning_effort": "low"}, 1),
        ("amazon.nova-pro-v1:0", "high", None, 1),
    ],
)
async def test_an_effort_takes_the_form_that_the_model_knows(model, effort, fields, told):
    with ConverseServer(says("Hi.")) as server:
        assert len(await notices(on(server, model, tools=(), settings={"reasoning": effort}))) == told
    assert server.bodies[0].get("additionalModelRequestFields") == fields


@pytest.mark.parametrize(
    ("model", "changes", "said", "gone"),
    [
        (LLAMA, {"settings": {"stop": ["X"]}}, "This model doesn't support the stopSequences field.", "stopSequences"),
        (LLAMA, {"settings": {"reasoning": "low"}}, "This model doesn't support the effort field.", "effort"),
        (CLAUDE, {"output_type": int}, "output_config.format: Extra inputs are not permitted", "textFormat"),
        (CLAUDE, {}, "The model returned the following errors: invalid beta flag", "anthropic_beta"),
        (NOVA, {}, "This model doesn't support the cachePoint field.", "cachePoint"),
    ],
)
async def test_a_refused_field_is_left_out_and_remembered(model, changes, said, gone):
    with ConverseServer(error(400, said), *[says('{"value": 1}')] * 2) as server:
        async with on(server, model, **changes) as agent:
            await agent.run("Go.")
            await agent.run("Go.")
    assert [gone in str(body) for body in server.bodies] == [True, False, False]


async def test_arguments_are_streamed():
    with ConverseServer(says("So.", tool_use("echo", {}), tool_use("echo", {"text": "b"})), says("Hi.")) as server:
        events = [event async for event in on(server).stream("Go.")]
    second = events[-1].result.messages[1].calls[1].id
    pieces = [event.text for event in events if isinstance(event, ArgumentsDelta) and event.call_id == second]
    assert "".join(pieces) == '{"text": "b"}'


@pytest.mark.parametrize(
    ("reply", "kind", "retryable"),
    [
        (raw(content("So"), exception("throttlingException", "Too many tokens")), "rate_limit", True),
        (raw(exception("validationException", "Input is too long for requested model.")), "overflow", False),
        (says("I will call it.", stop="malformed_tool_use"), "transport", True),
        (says(stop="a_new_reason"), "transport", True),
        (raw(content("Pay 100.").replace(b"100", b"900"), ending()), "protocol", False),
    ],
)
async def test_a_failed_reply_is_a_typed_error(reply, kind, retryable):
    with ConverseServer(reply) as server:
        raised = (await failure(on(server, plugins=[Retry(attempts=1)]))).exception
    assert (raised.kind, raised.retryable) == (kind, retryable)


async def test_tokens_are_counted_by_the_model_behind_a_profile():
    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
    with ConverseServer(json_reply({"inputTokens": 42}), error(400, "It doesn't support counting tokens.")) as server:
        async with on(server, arn, options={"base_models": {arn: CLAUDE}}) as agent:
            provider = (await agent.providers())["bedrock"]
            request = Request(agent.model, "Be brief.", [Message.user("Go.")], (), Settings())
            assert [await provider.count_tokens(request), await provider.count_tokens(request)] == [42, None]
            assert "application/pdf" in (await provider.info(arn)).file_types
    assert server.requests[0].path == "/model/anthropic.claude-opus-5/count-tokens"


async def test_a_model_that_takes_no_tools_in_a_stream_replies_whole():
    def whole(*content):
        return json_reply({"output": {"message": {"content": content}}, "stopReason": "end_turn", "usage": USAGE})

    refusal = error(400, "This model doesn't support tool use in streaming mode.")
    thought = {"reasoningContent": {"reasoningText": {"text": "Hm."}}}
    use = {"toolUse": {"toolUseId": "t", "name": "echo", "input": {"text": "é"}}}
    with ConverseServer(refusal, whole(thought, use), whole({"text": "Done."})) as server:
        result = await on(server, LLAMA).run("Go.")
    assert [message.text for message in result.messages[2:]] == ["é", "Done."]
    assert (result.messages[1].parts[0].text, result.usage.output_tokens) == ("Hm.", 10)
    assert [request.path.rpartition("/")[2] for request in server.requests] == [
        "converse-stream",
        "converse",
        "converse",
    ]


@pytest.mark.parametrize(
    ("settings", "effort", "inference"),
    [({}, "high", None), ({"max_tokens": 99}, "medium", {"maxTokens": 99, "temperature": 0.5})],
)
async def test_novas_highest_effort_takes_no_other_setting(settings, effort, inference):
    with ConverseServer(says("Hi.")) as server:
        assert len(await notices(on(server, NOVA, settings={"reasoning": "high", "temperature": 0.5, **settings}))) == 1
    [body] = server.bodies
    assert body["additionalModelRequestFields"]["reasoningConfig"]["maxReasoningEffort"] == effort
    assert body.get("inferenceConfig") == inference


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (CLAUDE, "The model returned the following errors: tools.0.custom.input_schema: JSON schema is invalid."),
        (NOVA, "Malformed input request: #/toolConfig/tools/0/toolSpec/inputSchema/json: extraneous key [$defs]"),
    ],
)
async def test_a_refused_schema_goes_in_the_description(model, words):
    with ConverseServer(error(400, words), says("Hi.")) as server:
        assert len(await notices(on(server, model))) == 1
    declared = server.bodies[1]["toolConfig"]["tools"][0]["toolSpec"]
    assert (declared["inputSchema"]["json"]["properties"], '"text"' in declared["description"]) == ({}, True)
