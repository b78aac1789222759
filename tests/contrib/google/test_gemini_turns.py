"""What goes to Gemini and what comes back. The fake refuses foreign signatures, and calls that lack one."""

import json
import random
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from seamline import Agent, Citation, File, HostedUse, Message, Request, Settings, tool
from seamline.events import ArgumentsDelta
from seamline_anthropic import Anthropic
from seamline_google import Google
from seamline_retry import Retry
from support import messages_server
from support.documents import pdf
from support.gemini_server import MODELS, GeminiServer, call, error, event, parts, raw, says, signed, thought
from support.kit import plugin
from support.loopback import json_reply
from support.messages_kit import echo, failure, notices

GROUNDING = {
    "webSearchQueries": ["", "tides", "moon"],
    "groundingChunks": [{"web": {"uri": f"https://{name}.example/", "title": name}} for name in ("unused", "tides")],
    "groundingSupports": [{"segment": {"text": "At six"}, "groundingChunkIndices": [1, 7]}],
}


def on(server, model="google:gemini-3.8-flash", *, tools=(echo,), plugins=(), options=None, **more):
    google = Google(base_url=server.base_url, api_key="key", **(options or {}))
    return Agent(model, tools=tools, plugins=[*plugins, google], **more)


async def test_signatures_and_ids_go_back_where_they_came_after_a_restart():
    first, second = call("echo", {"text": "a"}, id="x1"), {"functionCall": {"name": "echo", "args": {}, "id": "x2"}}
    closing = signed({"text": ""})
    with GeminiServer(says(thought("Hm."), first, second), says("Do", "ne.", closing), says("Yes.")) as server:
        for prompt in ("Go.", "Sure?"):
            await on(server, plugins=["sqlite"]).run(prompt, session_id="s")
    contents = server.bodies[2]["contents"]
    assert contents[1]["parts"] == [thought("Hm."), first, second]
    assert contents[2]["parts"][0] == {"functionResponse": {"name": "echo", "id": "x1", "response": {"output": "a"}}}
    assert contents[3]["parts"] == [{**closing, "text": "Done."}]


async def test_a_session_moves_between_claude_and_gemini():
    searched = [
        messages_server.thinking("Theirs."),
        messages_server.hosted_use("web_search", {"query": "tides"}),
        messages_server.hosted_result("web_search", [{"title": "Tides", "url": "https://tides.example/"}]),
        messages_server.tool_use("echo", {}),
    ]
    ran = signed({"executableCode": {"code": "print(4)"}}), {"codeExecutionResult": {"output": "4"}}
    claudes = [messages_server.says(*searched), messages_server.says("One."), messages_server.says("Three.")]
    with (
        messages_server.MessagesServer(*claudes) as other,
        GeminiServer(says(thought("Ours."), *ran, call("echo", {})), says("Two.")) as server,
    ):
        hosted = {"hosted_tools": ["web_search", "code_execution"]}
        here = on(server, plugins=[Anthropic(base_url=other.base_url)], settings=hosted)
        there = here.clone(model="anthropic:claude-opus-5")
        outputs = [(await agent.run("Go.", session_id="s")).output for agent in (there, here, there)]
    assert outputs == ["One.", "Two.", "Three."]
    assert ("tides.example" in str(server.bodies), "Theirs" in str(server.bodies)) == (True, False)
    assert ("print(4)" in str(other.bodies), "Ours" in str(other.bodies)) == (True, False)


async def test_a_signature_that_the_server_no_longer_takes_is_left_out():
    with GeminiServer(says(call("echo", {})), error(400, "Corrupted thought signature."), says("Done.")) as server:
        assert len(await notices(on(server))) == 1
    assert "signed" not in str(server.bodies[2])


async def test_after_a_refusal_only_the_older_replies_lose_their_signatures():
    first, second = call("echo", {}, id="x1"), call("echo", {}, id="x2")
    with GeminiServer(says(first), error(400, "Corrupted thought signature."), says(second), says("Done.")) as server:
        await on(server).run("Go.")
    assert [
        part == sent for part, sent in zip((first, second), parts(server.bodies[3], "functionCall"), strict=True)
    ] == [False, True]


async def test_an_output_limit_above_the_models_is_lowered():
    words = "it has a maxOutputTokens value of 99999 but the supported range is from 1 (inclusive) to 8193 (exclusive)"
    with GeminiServer(says("Hi."), error(400, words), says("Hi.")) as server:
        for model in ("gemini-3.8-flash", "gemini-2.0-flash"):
            assert len(await notices(on(server, f"vertex:{model}", settings={"max_tokens": 99_999}))) == 1
    assert [body["generationConfig"]["maxOutputTokens"] for body in server.bodies] == [65_536, 99_999, 8192]


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-flash", 1), ("gemini-3.8-flash", 2)])
async def test_grounding_becomes_a_use_and_citations_and_is_counted_as_it_is_billed(model, searches):
    with GeminiServer(says("At ", "six.", groundingMetadata=GROUNDING), says("Yes.")) as server:
        agent = on(server, f"vertex:{model}", tools=(), settings={"hosted_tools": ["web_search"]})
        result = await agent.run("When?", session_id="s")
        await agent.run("Sure?", session_id="s")
    use = result.messages[1].parts[0]
    assert (use.tool, use.input, result.usage.web_searches) == ("web_search", "tides\nmoon", searches)
    assert result.messages[1].citations == (Citation("https://tides.example/", "tides"),)
    assert server.bodies[1]["tools"] == [{"googleSearch": {}}]
    assert server.bodies[1]["contents"][1]["parts"] == [{"text": "At six."}]


async def test_hosted_parts_go_back_intact_while_their_tools_are_offered():
    hosted = [
        signed({"toolCall": {"toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": ["tides"]}, "id": "s"}}),
        signed({"toolResponse": {"toolType": "GOOGLE_SEARCH_WEB", "response": {"html": "<p>"}, "id": "s"}}),
        signed({"executableCode": {"language": "PYTHON", "code": "print(4)", "id": "c"}}),
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "4\n", "id": "c"}},
    ]
    with GeminiServer(says(*hosted, "Four."), says("Yes."), says("Yes.")) as server:
        agent = on(server, settings={"hosted_tools": ["web_search", "code_execution"]})
        result = await agent.run("Go.", session_id="s")
        await agent.run("Sure?", session_id="s")
        await agent.clone(settings={}).run("Sure?", session_id="s")
    uses = [(part.tool, part.input, part.output) for part in result.messages[1].parts if isinstance(part, HostedUse)]
    assert uses == [("web_search", "tides", ""), ("code_execution", "print(4)", "4\n")]
    assert (result.usage.web_searches, result.usage.code_executions) == (1, 1)
    assert server.bodies[1]["contents"][1]["parts"] == [*hosted, {"text": "Four."}]
    assert [list(part) for part in server.bodies[2]["contents"][1]["parts"]] == [["text"]] * 3


@pytest.mark.parametrize(("model", "inside"), [("gemini-2.5-flash", 0), ("gemini-3.8-flash", 1)])
async def test_files_go_in_prompts_and_in_or_after_results(model, inside):
    claim, voice = pdf("The roof leaks."), File.from_bytes(b"RIFF", "audio/wav", "voice.wav")

    def evidence() -> list[File]:
        """Get the evidence."""
        return [claim, voice]

    with GeminiServer(says(call("evidence", {}), call("echo", {})), says("Seen.")) as server:
        await on(server, f"google:{model}", tools=[evidence, echo]).run(["Look.", claim])
    types = [part["inlineData"]["mimeType"] for part in parts(server.bodies[1], "inlineData")]
    assert types == ["application/pdf"] * (2 - inside) + ["audio/wav"]
    assert len(parts(server.bodies[1], "functionResponse")[0]["functionResponse"].get("parts", ())) == inside


@pytest.mark.parametrize("model", MODELS)
async def test_every_effort_is_one_that_the_model_takes(model):
    efforts = (None, "none", "minimal", "low", "medium", "high", "xhigh", "max")
    with GeminiServer(*[says("Hi.")] * len(efforts)) as server:
        async with on(server, f"google:{model}") as agent:
            told = [await notices(agent, settings={"reasoning": effort}) for effort in efforts]
    assert len(server.bodies) == len(efforts)
    assert len(told[1]) == (0 if model in ("gemini-2.0-flash", "gemini-2.5-flash") else 1)


@pytest.mark.parametrize(
    ("changes", "said", "before", "after"),
    [
        ({"settings": {"reasoning": "max"}}, "Thinking level XHIGH is not supported", "XHIGH", "'HIGH'"),
        ({}, "Thinking is not enabled for this model", "thinkingConfig", ""),
        ({"settings": {"seed": 7}}, "seed is not supported by this model", "seed", ""),
        ({"output_type": int}, "The schema has too many states for serving", "responseJsonSchema", ""),
        ({}, "tools[0].function_declarations[0].parameters: bad", "'type': 'string', 'description'", "Also:"),
    ],
)
async def test_a_refused_field_is_changed_and_remembered(changes, said, before, after):
    with GeminiServer(error(400, said), *[says('{"value": 1}')] * 2) as server:
        async with on(server, "google:gemini-9", **changes) as agent:
            await agent.run("Go.")
            await agent.run("Go.")
    assert [before in str(body) for body in server.bodies] == [True, False, False]
    assert after in str(server.bodies[2])


class Tree(BaseModel):
    kind: Literal["tree"]
    age: Annotated[int, Field(gt=0)]
    children: list["Tree"] = []


@tool(name="3d_plant", strict=True)
def plant(tree: Annotated[Tree, Field(description="What to plant.")], place: tuple[int, int]) -> str:
    """Plant."""
    return f"{tree.age} at {place}"


async def test_schemas_and_names_are_fitted():
    foreign = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "anyOf": [{"properties": {"a": {"$ref": "#/definitions/word"}}}, {"properties": {"b": {"type": "array"}}}],
        "required": ["c"],
        "definitions": {"word": {"type": "string", "pattern": r"\p{L}+", "format": "uri"}},
    }

    def transform_context(request):
        return request.replace(tools=[request.tools[0], request.tools[1].replace(schema=foreign)])

    arguments = {"tree": {"kind": "tree", "age": 3}, "place": [1, 2]}
    with GeminiServer(says(call("_3d_plant", arguments)), says('{"kind": "tree", "age": 1}')) as server:
        agent = on(server, tools=[plant, echo], plugins=[plugin(transform_context=transform_context)], output_type=Tree)
        result = await agent.run("Go.")
    assert (result.messages[2].text, result.output.age) == ("3 at (1, 2)", 1)
    assert server.bodies[0]["toolConfig"]["functionCallingConfig"] == {"mode": "VALIDATED"}
    assert all(rule in str(server.bodies[0]["tools"]) for rule in ("exclusiveMinimum", "p{L}"))


async def test_an_older_model_gets_no_output_schema_beside_tools():
    with GeminiServer(*[says('{"value": 1}')] * 2) as server:
        for tools in ([echo], []):
            await on(server, "google:gemini-2.5-pro", tools=tools, output_type=int).run("Go.")
    assert ["responseJsonSchema" in body["generationConfig"] for body in server.bodies] == [False, True]


def random_value(chance, depth):
    kind = chance.randrange(6 if depth < 3 else 4)
    if kind == 4:
        return [random_value(chance, depth + 1) for _ in range(chance.randint(1, 3))]
    if kind == 5:
        return {key: random_value(chance, depth + 1) for key in chance.sample(["a", "b c", "d.e", "é"], 2)}
    return [None, False, 0.5, 'say "é"\n'][kind]


def in_pieces(value, path):
    if isinstance(value, dict):
        steps = {f"['{key}']" if "." in key else f".{key}": item for key, item in value.items()}
        return [piece for step, item in steps.items() for piece in in_pieces(item, path + step)]
    if isinstance(value, list):
        return [piece for index, item in enumerate(value) for piece in in_pieces(item, f"{path}[{index}]")]
    if isinstance(value, str):
        return [{"jsonPath": path, "stringValue": piece} for piece in (value[:5], value[5:], "")]
    return [{"jsonPath": path, {None: "nullValue", False: "boolValue", 0.5: "numberValue"}[value]: value}]


async def test_arguments_that_come_by_path_are_built_and_streamed_as_json():
    chance = random.Random(1)
    values = [{"x": random_value(chance, 0), "y": random_value(chance, 0)} for _ in range(40)]
    stream = []
    for value in values:
        stream.append({"functionCall": {"name": "echo", "willContinue": True}})
        stream += [{"functionCall": {"partialArgs": [piece], "willContinue": True}} for piece in in_pieces(value, "$")]
        stream.append({"functionCall": {}})
    with GeminiServer(says(*stream), says("Done.")) as server:
        agent = on(server, "vertex:gemini-3.8-flash", options={"stream_arguments": True})
        events = [item async for item in agent.stream("Go.")]
    calls = events[-1].result.messages[1].calls
    heard = dict.fromkeys([made.id for made in calls], "")
    for delta in [item for item in events if isinstance(item, ArgumentsDelta)]:
        heard[delta.call_id] += delta.text
    assert [json.loads(json.dumps(made.arguments)) for made in calls] == values
    assert list(map(json.loads, heard.values())) == values
    assert server.bodies[0]["toolConfig"]["functionCallingConfig"] == {"streamFunctionCallArguments": True}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (says("It was the best of", finish="RECITATION"), "RECITATION"),
        (raw(event(promptFeedback={"blockReason": "OTHER"})), "the prompt was blocked"),
    ],
)
async def test_a_refusal_has_its_cause(reply, cause):
    with GeminiServer(reply) as server:
        result = await on(server).run("Go.")
    assert (result.stop_kind, cause in result.stop_reason) == ("refusal", True)


@pytest.mark.parametrize(
    ("reply", "kind", "wait"),
    [
        (says("I will call it.", finish="MALFORMED_FUNCTION_CALL"), "transport", None),
        (says(finish="A_NEW_REASON"), "transport", None),
        (error(429, "Quota exceeded", details=[{"retryDelay": "47s"}]), "rate_limit", 47),
    ],
)
async def test_what_may_pass_is_worth_another_attempt(reply, kind, wait):
    with GeminiServer(reply) as server:
        raised = (await failure(on(server, plugins=[Retry(attempts=1)]))).exception
    assert (raised.kind, raised.retryable, raised.retry_after) == (kind, True, wait)


async def test_extra_is_merged_at_each_level():
    extra = {"generationConfig": {"topK": 3, "thinkingConfig": {"includeThoughts": None}}, "safetySettings": []}
    with GeminiServer(says("Hi.")) as server:
        await on(server, settings={"reasoning": "low", "extra": extra}).run("Go.")
    assert server.bodies[0]["generationConfig"] == {"thinkingConfig": {"thinkingLevel": "LOW"}, "topK": 3}


@pytest.mark.parametrize("prefix", ["google", "vertex"])
async def test_tokens_are_counted(prefix):
    with GeminiServer(json_reply({"totalTokens": 42})) as server:
        async with on(server, f"{prefix}:gemini-3.8-flash") as agent:
            provider = (await agent.providers())[prefix]
            request = Request(agent.model, "Be brief.", [Message.user("Go.")], (), Settings())
            assert await provider.count_tokens(request) == 42
    assert server.bodies[0]["systemInstruction"] == {"parts": [{"text": "Be brief."}]}


async def test_limits_come_from_the_list_of_models():
    def row(name, method):
        limits = {"inputTokenLimit": 777, "outputTokenLimit": 55}
        return {"name": f"models/{name}", "supportedGenerationMethods": [method], **limits}

    pages = [
        {"models": [row("embedder", "embedContent")], "nextPageToken": "1"},
        {"models": [row("gemini-9", "generateContent")]},
    ]
    with GeminiServer(pages=pages) as server:
        async with on(server) as agent:
            provider = (await agent.providers())["google"]
            info = await provider.info("gemini-9")
            assert await provider.list_models() == ["gemini-9"]
    assert (info.context_window, info.max_output_tokens) == (777, 55)


async def test_a_generated_image_leaves_a_note():
    with GeminiServer(says("Here:", {"inlineData": {"mimeType": "image/png", "data": "AAAA"}})) as server:
        assert "not kept" in (await on(server).run("Draw.")).output


async def test_a_model_that_takes_no_system_message_reads_the_instructions_first():
    with GeminiServer(error(400, "Developer instruction is not enabled for this model"), says("Hi.")) as server:
        await on(server, "google:gemma-3-27b-it", tools=(), instructions="Be brief.").run("Go.")
    assert "systemInstruction" not in server.bodies[1]
    assert parts(server.bodies[1], "text") == [{"text": "Be brief."}, {"text": "Go."}]
