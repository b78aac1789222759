"""What is particular to Ollama, beyond the contract of all providers."""

import json
from typing import Annotated, Literal

import httpx
import pytest
from pydantic import BaseModel, Field

import seamline_ollama._encode
from seamline import (
    Agent,
    ConfigError,
    Image,
    Message,
    ModelInfo,
    Reasoning,
    Request,
    RunFailed,
    Settings,
    Text,
    ToolSpec,
)
from seamline.events import Notice, TextDelta
from seamline_http import Http
from seamline_ollama import Ollama
from seamline_retry import Retry
from support.kit import drain, results
from support.loopback import Server
from support.ollama_server import ABLE, OllamaServer, calls, card, delta, done, error, line, raw, says

PNG = Image.from_bytes(b"\x89PNG\r\n\x1a\n")


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the contract runs on trio too


@pytest.fixture(autouse=True)
def no_ollama_settings(monkeypatch):
    for name in ("OLLAMA_HOST", "OLLAMA_API_KEY", "OLLAMA_CONTEXT_LENGTH"):
        monkeypatch.delenv(name, raising=False)


def echo(text: str = "nothing") -> str:
    """Say it back."""
    return text


def agent_for(server, options=None, **changes):
    return Agent(
        "ollama:fake",
        plugins=[Ollama(base_url=server.url, **(options or {})), Retry(attempts=1, breaker_failures=0)],
        **changes,
    )


async def failure(agent, prompt="Go."):
    with pytest.raises(RunFailed) as failed:
        await agent.run(prompt)
    return failed.value.result.exception


class Unheard:
    text = reasoning = arguments = usage = staticmethod(lambda _, **labels: None)


async def body_for(*messages, tools=(), **settings):
    with OllamaServer(says('{"name": "t", "arguments": {}}')) as server:
        async with agent_for(server) as agent:
            request = Request("ollama:fake", "", messages or [Message.user("Go.")], tools, Settings(**settings))
            await (await agent.providers())["ollama"].complete(request, Unheard())
    return server.bodies[0]


async def request_to(**options):
    """The first request, which goes to a mock and never to the network."""
    seen = []

    def respond(request):
        seen.append(request)
        return httpx.Response(500)

    await failure(
        Agent(
            "ollama:fake",
            plugins=[
                Http(transport=httpx.MockTransport(respond)),
                Ollama(**options),
                Retry(attempts=1, breaker_failures=0),
            ],
        )
    )
    return seen[0]


async def test_the_prefix_finds_the_plugin_and_the_environment_its_server(monkeypatch):
    with OllamaServer(says("Hello."), key="the-key") as server:
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{server.port}")
        monkeypatch.setenv("OLLAMA_API_KEY", "the-key")
        assert (await Agent("ollama:fake").run("Hi.")).output == "Hello."


@pytest.mark.parametrize(
    ("address", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":8000", "http://127.0.0.1:8000"),
        ("::1", "http://[::1]:11434"),
        ("[::]:8000", "http://[::1]:8000"),
        (' "box.test" ', "http://box.test:11434"),
        ("https://box.test/llm/", "https://box.test/llm"),
        ("http://box.test:11434/v1", "http://box.test:11434"),
        ("ollama.com", "https://ollama.com"),
    ],
)
async def test_an_address_may_be_written_as_for_ollama_itself(monkeypatch, address, url):
    monkeypatch.setenv("OLLAMA_HOST", address)
    assert (await request_to()).url == f"{url}/api/show"


async def test_the_key_in_the_environment_goes_only_to_its_own_service(monkeypatch):
    monkeypatch.setenv("OLLAMA_API_KEY", "the-key")
    assert (await request_to(base_url="https://ollama.com")).headers["authorization"] == "Bearer the-key"
    assert "authorization" not in (await request_to(base_url="https://ollama.com.box.test")).headers
    assert (await request_to(base_url="box.test", api_key=lambda: "fresh")).headers["authorization"] == "Bearer fresh"


async def test_bad_settings_are_named():
    with pytest.raises(ConfigError, match="keep_alive"):
        Ollama(keep_alive="a while")
    with pytest.raises(ConfigError, match="ollama:MODEL"):
        await Agent("ollama").run("Go.")
    with pytest.raises(ConfigError, match=r"ollama\.base_url"):
        await Agent("ollama:fake", plugins=[Ollama(base_url="ftp://box.test")]).run("Go.")


@pytest.mark.parametrize(
    ("shown", "option", "variable", "window"),
    [
        (card(), None, "", 32_768),
        (card(context=2048), None, "", 2048),
        (card(), None, "9000", 9000),
        (card(parameters='stop   "x"\nnum_ctx     65536'), None, "9000", 65_536),
        (card(parameters="num_ctx     65536"), 1000, "", 1000),
        (card(), 10**6, "", 131_072),
        (card(remote_host="https://box.test"), None, "9000", 131_072),
        ({}, None, "many", 32_768),
    ],
)
async def test_one_context_size_is_reported_loaded_and_used(monkeypatch, shown, option, variable, window):
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", variable)
    with OllamaServer(says("Hi."), models={"fake": shown}) as server:
        async with agent_for(server, {"context_window": option, "keep_alive": "30m"}) as agent:
            provider = (await agent.providers())["ollama"]
            assert (await provider.info("fake")).context_window == window
            await provider.warm("fake")
            await agent.run("Go.")
    assert [(body["options"], body["keep_alive"]) for body in server.bodies] == [({"num_ctx": window}, "30m")] * 2
    assert [request.path for request in server.requests] == ["/api/show", "/api/chat", "/api/chat"]


async def test_it_lists_models_and_says_what_each_can_do():
    with OllamaServer(models={"plain": card(), "able": ABLE, "old": {}}) as server:
        async with agent_for(server) as agent:
            provider = (await agent.providers())["ollama"]
            assert await provider.list_models() == ["able", "old", "plain"]
            infos = [await provider.info(name) for name in ("able", "plain", "old")]
            assert await provider.info("absent") == ModelInfo()
    assert [{info.tools, info.images, info.reasoning} for info in infos] == [{True}, {False}, {None}]


async def test_a_missing_model_says_how_to_get_it_and_works_once_it_is_there():
    with OllamaServer(says("Hi."), models={"another": ABLE}) as server:
        async with agent_for(server) as agent:
            assert "ollama pull" in str(await failure(agent))
            server.models["fake"] = ABLE
            assert (await agent.run("Go.")).output == "Hi."


async def test_a_server_that_is_down_is_a_transport_error():
    with Server() as server:
        agent = agent_for(server)
    problem = await failure(agent)
    assert (problem.kind, "ollama.base_url" in str(problem)) == ("transport", True)


async def test_a_text_model_goes_on_without_an_image_and_an_effort_and_says_so():
    with OllamaServer(says("Hi."), models={"fake": card()}) as server:
        stream = agent_for(server, settings={"reasoning": "max"}).stream(["Look.", PNG])
        notices = [event.name async for event in stream if isinstance(event, Notice)]
    assert sorted(notices) == ["adjusted", "attachment"]
    assert "think" not in server.bodies[0] and PNG.data not in str(server.bodies)


async def test_a_choice_of_objects_keeps_its_properties():
    choices = [{"type": "object", "properties": {name: {"type": "string"}}} for name in "ab"]
    body = await body_for(Message.user("Go."), tools=[ToolSpec("either", "", {"anyOf": choices})])
    assert list(body["tools"][0]["function"]["parameters"]["properties"]) == ["a", "b"]


async def test_what_a_model_cannot_do_fails_before_the_request():
    with OllamaServer(models={"fake": card()}) as server:
        agents = [agent_for(server, tools=[echo]), agent_for(server, settings={"hosted_tools": ["web_search"]})]
        problems = [await failure(agent) for agent in agents]
    assert ([problem.kind for problem in problems], server.bodies) == (["unsupported"] * 2, [])


@pytest.mark.parametrize(
    ("shown", "thinks"),
    [
        (card(), [None, None, None]),
        (card("thinking"), [None, False, True]),
        (card("thinking", architecture="gptoss"), [None, "low", "high"]),
    ],
)
async def test_reasoning_is_asked_for_as_the_model_accepts_it(shown, thinks):
    with OllamaServer(*[says("Hi.")] * 3, models={"fake": shown}) as server:
        for level in (None, "none", "high"):
            await agent_for(server, settings={"reasoning": level}).run("Go.")
    assert [body.get("think") for body in server.bodies] == thinks


async def test_extra_options_join_the_settings_and_keep_the_context_size():
    body = await body_for(max_tokens=9, temperature=0, stop=["x"], extra={"options": {"top_k": 3}, "keep_alive": 0})
    assert body["options"] == {"num_ctx": 32_768, "num_predict": 9, "temperature": 0, "stop": ["x"], "top_k": 3}
    assert body["keep_alive"] == 0


async def test_an_output_schema_never_stops_the_model_from_calling_tools():
    with OllamaServer(calls(("echo", {})), says('{"value": 7}')) as server:
        assert (await agent_for(server, tools=[echo]).run("Go.", output_type=int)).output == 7
    assert not any("format" in body for body in server.bodies)


class Node(BaseModel):
    kind: Literal["node"]
    children: list["Node"]


def plant(tree: Node, days: Annotated[int, Field(ge=1, description="Days ahead.")] = 3) -> str:
    """Plant a tree."""
    return "Planted."


async def test_a_tools_schema_survives_in_the_keywords_that_ollama_keeps():
    with OllamaServer(says("Hi.")) as server:
        await agent_for(server, tools=[plant]).run("Go.")
    tree, days = server.bodies[0]["tools"][0]["function"]["parameters"]["properties"].values()
    assert tree["properties"] == {
        "kind": {"type": "string", "enum": ["node"]},
        "children": {"type": "array", "items": {"type": "object", "description": "Another Node."}},
    }
    assert json.loads(days["description"].removeprefix("Days ahead. ")) == {"minimum": 1, "default": 3}


async def test_odd_and_explosive_schemas_make_a_small_valid_request():
    levels = {f"n{n}": {"properties": dict.fromkeys("abcd", {"$ref": f"#/$defs/n{n + 1}"})} for n in range(40)}  # noqa: RUF024
    odd = {"any": True, "old": {"required": True}, "far": {"$ref": "other.json"}, "wide": {"$ref": "#/$defs/n0"}}
    body = await body_for(tools=[ToolSpec("t", "", {"properties": odd, "$defs": levels})])
    assert list(body["tools"][0]["function"]["parameters"]["properties"]) == list(odd)
    assert len(json.dumps(body)) < 100_000


async def test_references_still_resolve_in_a_forced_call():
    schema = {"properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": {"type": "integer"}}}
    shape = (await body_for(tools=[ToolSpec("t", "", schema)], tool_choice="t"))["format"]
    assert shape["anyOf"][0]["properties"]["arguments"] == {"$ref": "#/$defs/tool0"}
    assert shape["$defs"]["tool0"]["properties"]["a"] == {"$ref": "#/$defs/tool0/$defs/A"}


async def test_a_forced_call_is_never_an_answer():
    with OllamaServer(says("I would rather not."), says('{"name": "echo", "argu', reason="length")) as server:
        agent = agent_for(server, tools=[echo], settings={"tool_choice": "required"})
        assert (await failure(agent)).kind == "unsupported"
        events = await drain(agent.stream("Go."))
    assert events[-1].result.status == "stopped"
    assert not any(isinstance(event, TextDelta) for event in events)


async def test_calls_run_however_they_are_labelled_and_whatever_form_their_arguments_take():
    functions = [{"arguments": {"text": "a"}, "index": 0}, {"arguments": '{"text": "b"}', "index": 0}]
    functions += [{"arguments": ""}, {"arguments": None}, {}, {"arguments": '{"text": "ab'}]
    made = delta(tool_calls=[{"function": {"name": "echo", **function}} for function in functions])
    with OllamaServer(raw(made, done()), says("Done.")) as server:
        found = results(await agent_for(server, tools=[echo]).run("Go."))
    assert [result.text for result in found[:5]] == ["a", "b", "nothing", "nothing", "nothing"]
    assert (found[5].is_error, len({result.call_id for result in found})) == (True, 6)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("\n<think>a < b</think>\n\nSeven", ["a < b", "Seven"]),
        ("Write <think>x</think>.", ["Write <think>x</think>."]),
        ("<thin", ["<thin"]),
    ],
)
async def test_only_a_leading_think_block_is_reasoning_wherever_it_is_cut(text, parts):
    cuts = [list(text), *([text[:at], text[at:]] for at in range(len(text)))]
    with OllamaServer(*(says(*pieces) for pieces in cuts), says("Yes.")) as server:
        async with agent_for(server) as agent:
            for _ in cuts:
                result = await agent.run("Go.")
                assert ([part.text for part in result.messages[1].parts], result.output) == (parts, parts[-1])
            await agent.run("Again.", session_id=result.session_id)
    assert server.bodies[-1]["messages"][1] == {"role": "assistant", "content": text.replace("\n", "")}


async def test_another_providers_reasoning_is_not_sent():
    foreign = Message("assistant", (Reasoning("Private.", {"signature": "abc"}), Text("Hi.")), "anthropic:claude")
    body = await body_for(Message.user("One."), foreign, Message.user("Two."))
    assert body["messages"][1] == {"role": "assistant", "content": "Hi."}


async def test_each_message_is_encoded_once(monkeypatch):
    encoded, encode = [], seamline_ollama._encode._message
    monkeypatch.setattr(seamline_ollama._encode, "_message", lambda *given: encoded.append(given) or encode(*given))
    with OllamaServer(*[calls(("echo", {}))] * 5, says("Done.")) as server:
        await agent_for(server, tools=[echo]).run("Go.")
    assert len(encoded) == len(server.bodies[-1]["messages"]) == 11


async def test_a_whole_reply_needs_no_final_line_ending():
    whole = line({"message": {"content": "Hi."}, "done": True, "done_reason": "stop"}).strip()
    with OllamaServer(raw(b"\xef\xbb\xbf\r\n", whole)) as server:
        assert (await agent_for(server).run("Go.")).output == "Hi."


@pytest.mark.parametrize(
    ("reply", "kind", "retryable", "words"),
    [
        (error("prompt too long; exceeded max context length by 9 tokens", 400), "overflow", False, "context_window"),
        (raw(line({"error": "the input length exceeds the context length"})), "overflow", False, "context_window"),
        (error("model requires more system memory (9 GiB) than is available", 500), "rejected", False, "9 GiB"),
        (error("library/fake:latest does not support tools", 400), "unsupported", False, "support tools"),
        (error("you've reached your weekly usage limit", 429), "quota", False, "weekly"),
        (error("server busy, please try again", 503), "transport", True, "busy"),
        (raw(delta("The total is"), done("", 0, 0)), "transport", True, "before it was complete"),
        (raw(done(made=28)), "protocol", True, "none of the model's 28 tokens"),
        (raw(line({"choices": []})), "protocol", False, "not part of an Ollama chat"),
        (raw(delta(7)), "protocol", False, "not text"),
        (raw(delta(tool_calls=["echo"])), "protocol", False, "no function"),
        (calls(*[("echo", {})] * 1001), "protocol", False, "1000 tool calls"),
    ],
)
async def test_failures_are_typed(reply, kind, retryable, words):
    with OllamaServer(reply) as server:
        problem = await failure(agent_for(server, tools=[echo]))
    assert (problem.kind, problem.retryable) == (kind, retryable)
    assert words in str(problem)


def writing_slowly(request):
    """Ollama sends nothing of a call until it is whole, except the logprobs that were asked for."""
    token = line({"message": {"role": "assistant", "content": ""}, "done": False, "logprobs": [{"token": "x"}]})
    return raw(
        delta("I shall echo."),
        *[0.05, token if request.json.get("logprobs") else b"\n"] * 14,
        *calls(("echo", {})).chunks,
    )


async def test_a_call_that_is_held_back_is_not_taken_for_silence():
    with OllamaServer(writing_slowly, says("Done.")) as server:
        plugins = [Ollama(base_url=server.url), Retry(attempts=1, silence_timeout=0.5)]
        assert (await Agent("ollama:fake", tools=[echo], plugins=plugins).run("Go.")).output == "Done."


async def test_logprobs_are_not_asked_of_a_fast_model_or_of_a_server_that_refuses_them():
    fast = raw(line({"message": {"content": "Hi."}, "done": True, "eval_count": 100, "eval_duration": 10**9}))
    refusal = error("logprobs is not supported with tools + stream", 400)
    with OllamaServer(fast, says("Slow."), refusal, says("Hi."), says("Hi.")) as server:
        async with Agent("ollama:fake", tools=[echo], plugins=[Ollama(base_url=server.url)]) as agent:
            for _ in range(4):
                await agent.run("Go.")
    assert ["logprobs" in body for body in server.bodies] == [True, False, True, False, False]
