import json
from importlib.metadata import entry_points

import httpx
import pytest

from seamline import Agent, Call, ConfigError, Image, Reasoning, RunFailed, tool
from seamline.testing import ScriptedModel
from seamline_http import Http
from seamline_openai import OpenAI
from seamline_retry import Retry
from support.chat_server import DONE, ChatServer, call_delta, calls, delta, event, raw, says, stream
from support.loopback import Reply, json_reply

PNG = Image.from_bytes(b"\x89PNG\r\n\x1a\n")
pytestmark = pytest.mark.usefixtures("no_keys")


def echo(text: str = "nothing") -> str:
    """Say it back."""
    return text


def shout(text: str) -> str:
    """Say it loudly."""
    return text.upper()


def on(server, tools=(echo, shout), **options):
    return Agent(
        "openai:fake",
        tools=tools,
        plugins=[OpenAI(base_url=server.base_url), Retry(attempts=1, breaker_failures=0)],
        **options,
    )


def mocked(*chunks, seen=None, **options):
    """An agent with the default base URL, whose transport gives these chunks."""

    async def body():
        for chunk in chunks:
            yield chunk

    def respond(request):
        if seen is not None:
            seen.append(request)
        return httpx.Response(200, content=body())

    plugins = [Http(transport=httpx.MockTransport(respond)), OpenAI(api_key="sk-0123456789", api="chat")]
    return Agent("openai:fake", plugins=plugins, **options)


def results(body):
    return [message["content"] for message in body["messages"] if message["role"] == "tool"]


async def test_the_prefix_and_the_environment_are_enough_for_a_conversation(monkeypatch):
    assert entry_points(group="seamline.plugins")["openai"].load() is OpenAI
    with ChatServer(calls(("shout", {"text": "hi"})), says("It is ", "HI."), key="sk-0123456789") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
        monkeypatch.setenv("OPENAI_API_KEY", server.key)
        result = await Agent("openai:fake", instructions="Be brief.", tools=[shout]).run("Shout.")
        assert server.all_closed()
    first, second = server.bodies
    assert (result.output, results(second), server.connections) == ("It is HI.", ["HI"], 1)
    assert second["messages"][:2] == first["messages"]
    assert first["messages"][0] == {"role": "system", "content": "Be brief."}
    assert (result.usage.input_tokens, result.usage.output_tokens, result.usage.requests) == (20, 10, 2)


async def test_only_openai_itself_needs_a_key():
    seen = []
    with pytest.raises(ConfigError, match="OPENAI_API_KEY"):
        await Agent("openai:fake", plugins=[Http(transport=httpx.MockTransport(seen.append))]).run("Hi.")
    assert not seen
    with ChatServer(says("Hello.")) as server:
        await on(server).run("Hi.")
    assert "authorization" not in server.requests[0].headers


async def test_settings_take_the_form_that_the_server_accepts():
    seen, settings = [], {"max_tokens": 9, "temperature": 0.5, "reasoning": "low", "extra": {"user": "u"}}
    await mocked(*says("Hi.").chunks, seen=seen, settings=settings).run("Hi.")
    body = json.loads(seen[0].content)
    assert seen[0].url == "https://api.openai.com/v1/chat/completions"
    assert (body["max_completion_tokens"], body["reasoning_effort"], body["user"]) == (9, "low", "u")
    assert "temperature" not in body
    with ChatServer(says("Hi.")) as server:
        await on(server, settings={**settings, "tool_choice": "echo"}).run("Hi.")
    body = server.bodies[0]
    assert (body["max_tokens"], body["temperature"], body["tool_choice"]["function"]["name"]) == (9, 0.5, "echo")


async def test_models_are_listed():
    with ChatServer() as server:
        async with on(server) as agent:
            assert await (await agent.providers())["openai"].list_models() == ["fake"]


@pytest.mark.parametrize("second", ["shout", "echo"])
@pytest.mark.parametrize(
    "labels",
    [
        [{"id": "a"}, {}, {"id": "b"}, {}],
        [{"id": "a"}, {"id": "a"}, {"id": "b"}, {"id": "b"}],
        [{"id": "a", "index": 0}, {"index": 0}, {"id": "b", "index": 0}, {"index": 0}],
        [{"index": 0}, {"index": 0}, {"index": 1}, {"index": 1}],
        [{"id": "a", "index": 0}, {"id": "a", "index": 0}, {"id": "a", "index": 1}, {"id": "a", "index": 1}],
        [{"id": "a", "index": 0}, {"id": "b", "index": 0}, {"id": "c", "index": 1}, {"id": "d", "index": 1}],
        [{"index": 0}, {"index": 1}, {"index": 2}, {"index": 3}],
        [{}, {}, {}, {}],
    ],
)
async def test_two_calls_are_told_apart_however_they_are_labelled(labels, second):
    pieces = [("echo", '{"text":'), (None, '"a"}'), (second, '{"text":'), (None, '"b"}')]
    reply = stream(*(call_delta(*piece, **label) for piece, label in zip(pieces, labels, strict=True)))
    with ChatServer(reply, says("Done.")) as server:
        await on(server).run("Go.")
    assert results(server.bodies[1]) == ["a", "B" if second == "shout" else "b"]


@pytest.mark.parametrize(
    "pieces",
    [
        [("ec", ""), ("ho", '{"text":"a"}')],
        [("echo", '{"text":'), ("echo", '"a"}'), ("echo", "")],
        [("echo", '{"text":"a"}'), ("echo", '{"text":"a"}')],
        [("echo", "{}"), (None, '{"text":"a"}')],
        [("echo", {"text": "a"})],
    ],
)
async def test_a_call_that_is_sent_oddly_runs_once(pieces):
    with ChatServer(stream(*(call_delta(*piece, index=0, id="a") for piece in pieces)), says("Done.")) as server:
        await on(server).run("Go.")
    assert results(server.bodies[1]) == ["a"]


@pytest.mark.parametrize("arguments", [{"arguments": ""}, {"arguments": None}, {}])
async def test_a_call_without_arguments_runs_whatever_the_finish_reason(arguments):
    call = delta(tool_calls=[{"index": 0, "id": "a", "function": {"name": "echo", **arguments}}])
    with ChatServer(stream(event({"choices": []}), call, finish="stop"), says("Done.")) as server:
        result = await on(server).run("Go.")
    assert server.bodies[1]["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert (results(server.bodies[1]), result.usage.input_tokens) == (["nothing"], 20)


async def test_a_reply_is_the_same_wherever_its_bytes_are_cut():
    data = b"".join(says("<th", "ink>hmm</thi", "nk>Sé\u2028\u2029\u0085", " <think>", "\ud83d", "\ude00").chunks)
    for chunks in [[bytes([byte]) for byte in data], *([data[:at], data[at:]] for at in range(0, len(data), 37))]:
        events = [item async for item in mocked(*chunks).stream("Go.")]
        assert events[-1].result.output == "Sé\u2028\u2029\u0085 <think>😀"
        assert "".join(item.text for item in events if item.type == "text_delta") == events[-1].result.output
        reply = next(item.message for item in events if item.type == "reply")
        assert [part.text for part in reply.parts if isinstance(part, Reasoning)] == ["hmm"]


@pytest.mark.parametrize(
    ("sent", "returned"),
    [
        ({"reasoning": "hmm"}, {"reasoning": "hmm"}),
        ({"reasoning_content": "hmm"}, {"reasoning_content": "hmm"}),
        ({"content": "<think>hmm</think>\n"}, {"content": "<think>hmm</think>"}),
        (
            {"reasoning_details": [{"type": "t", "text": "h"}, {"type": "t", "text": "mm", "signature": "s"}]},
            {"reasoning_details": [{"type": "t", "text": "hmm", "signature": "s"}]},
        ),
    ],
)
async def test_reasoning_returns_only_to_its_model_in_the_field_it_came_in(sent, returned):
    call = call_delta("echo", "{}", index=0, extra_content={"signature": "x"})
    with ChatServer(stream(delta(**sent), call), says("Done."), says("Again.")) as server:
        agent = on(server)
        await agent.run("Go.", session_id="s")
        await agent.clone(model="openai:other").run("More.", session_id="s")
    own, foreign = server.bodies[1]["messages"][1], server.bodies[2]["messages"][1]
    assert own.items() >= returned.items()
    assert own["tool_calls"][0]["extra_content"] == {"signature": "x"}
    assert "hmm" not in str(foreign) and "signature" not in str(foreign)


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (raw(delta(content="The total is"), end="cut"), "transport", "broke"),
        (raw(delta(content="The total is")), "transport", "before it was complete"),
        (raw(call_delta("echo", "{}", index=0)), "transport", "before it was complete"),
        (raw(DONE), "transport", "no content"),
        (raw(delta(content="A"), event({"error": {"message": "Overloaded"}}), DONE), "transport", "Overloaded"),
        (raw(delta(content="A"), b'error: {"code": 429}\n\n', DONE), "rate_limit", "429"),
        (says("A", finish="error"), "transport", "finish reason"),
        (raw(b"data: {oops\n\n"), "protocol", "{oops"),
        (raw(event({"choices": "x"})), "protocol", "choices"),
        (raw(delta(tool_calls=[3])), "protocol", "tool call"),
        (Reply([b"<html><title>Sign in</title>"]), "protocol", "Sign in"),
        (json_reply({"error": {"code": "context_length_exceeded"}}), "overflow", "Shorten"),
    ],
)
async def test_a_failed_reply_never_passes_for_a_finished_one(reply, kind, words):
    with ChatServer(reply) as server, pytest.raises(RunFailed) as caught:
        await on(server).run("Go.")
    assert caught.value.__cause__.kind == kind
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "reply",
    [
        raw(delta("stop", content="Hi.")),
        raw(delta("stop", content="Hi."), end="cut"),
        raw(delta(content="Hi."), DONE),
        stream(delta(content=[{"type": "text", "text": "Hi."}])),
        json_reply({"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]}),
    ],
)
async def test_a_whole_reply_is_accepted_in_a_bent_format(reply):
    with ChatServer(reply) as server:
        assert (await on(server).run("Go.")).output == "Hi."


async def test_a_call_cut_by_the_output_limit_does_not_run():
    ran = []

    def write(content: str) -> None:
        """Write."""
        ran.append(content)

    with ChatServer(stream(call_delta("write", '{"content":"ab', index=0), finish="length"), says("Oh.")) as server:
        await on(server, [write]).run("Go.")
    assert not ran
    assert "limit" in results(server.bodies[1])[0]


async def test_a_reused_call_id_is_asked_about_and_run_each_time():
    asked = []
    with ChatServer(calls(("echo", {"text": "a"})), calls(("echo", {"text": "b"})), says("Done.")) as server:
        agent = on(server, [tool(needs_approval=True)(echo)])
        await agent.run("Go.", approver=lambda question: asked.append(question.id) or True)
    assert (len(set(asked)), results(server.bodies[2])) == (2, ["a", "b"])


async def test_lone_surrogates_and_nul_spoil_nothing():
    odd, mended = "a\udc9f\x00b", "a\ufffd\x00b"
    with ChatServer(calls(("echo", {"text": odd}), ("no such\udc9f", {})), says(odd)) as server:
        result = await on(server, instructions=odd).run(odd)
    system, user, *_ = server.bodies[1]["messages"]
    assert {system["content"], user["content"], results(server.bodies[1])[0], result.output} == {mended}


async def test_images_in_results_follow_the_turns_last_result():
    def look() -> Image:
        """Take a picture."""
        return PNG

    with ChatServer(calls(("look", {}), ("echo", {})), says("Seen.")) as server:
        await on(server, [look, echo]).run(["What is this?", PNG])
    messages = server.bodies[1]["messages"]
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG.data}"}}
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "tool", "user"]
    assert messages[0]["content"][1] == messages[-1]["content"][1] == image


async def test_the_last_usage_counts_with_its_cache_and_reasoning():
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 800}}
    final = {**usage, "total_tokens": 1130}
    with ChatServer(stream(event({"choices": [], "usage": usage}), delta(content="Hi."), usage=final)) as server:
        used = (await on(server).run("Go.")).usage
    assert (used.input_tokens, used.cache_read_tokens) == (1000, 800)
    assert (used.output_tokens, used.reasoning_tokens) == (130, 30)


async def test_an_image_that_the_model_cannot_see_does_not_end_the_session():
    def look() -> Image:
        return PNG

    def reply(request):
        bodies.append(request.content.decode())
        return httpx.Response(200, json={"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]})

    bodies = []
    seeing = Agent(ScriptedModel([Call("look", {}), "seen"]), tools=[look])
    await seeing.run(["Look.", PNG], session_id="s")
    row = {"base_url": "http://127.0.0.1/v1", "images": False}
    plugins = [Http(transport=httpx.MockTransport(reply)), OpenAI(services={"blind": row})]
    assert (await seeing.clone(model="blind:m", plugins=plugins).run("Again.", session_id="s")).output == "ok"
    assert bodies[0].count("could not read it") == 2 and PNG.data not in bodies[0]
