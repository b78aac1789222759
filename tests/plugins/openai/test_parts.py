"""Files, citations, hosted tools and stored conversations. The transport is a mock."""

import base64

import pytest
from openai.types.chat import ChatCompletionMessage

from seamline import Agent, Citation, ConfigError, File, HostedUse, Image, RunFailed
from seamline.events import ArgumentsDelta
from seamline_openai import OpenAI, read_messages
from seamline_retry import Retry
from support import chat_server as chat
from support import responses_server as responses
from support.loopback import json_reply
from support.openai_wire import Wire

SOURCE = {"type": "url_citation", "url": "https://tides.example", "title": "Tides"}
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def keys(no_keys, monkeypatch):
    for prefix in ("OPENAI", "OPENROUTER", "GROQ"):
        monkeypatch.setenv(f"{prefix}_API_KEY", "key")


def hosted(kind, item_id, **fields):
    item = {"type": kind, "id": item_id}
    return item, "", (), {**item, "status": "completed", **fields}


SEARCH = hosted("web_search_call", "ws_1", action={"type": "search", "query": "tides", "sources": [SOURCE]})
OPENING = hosted("web_search_call", "ws_2", action={"type": "open_page", "url": SOURCE["url"]})
CODE = hosted("code_interpreter_call", "ci_1", code="6 * 7", container_id="c", outputs=[{"type": "logs", "logs": "42"}])


def test_hosted_uses_are_kept_counted_and_returned_intact():
    answer = responses.message("At noon.")
    answer[3]["content"][0]["annotations"] = [SOURCE, SOURCE, {"type": "file_citation", "filename": "a.pdf"}]
    wire = Wire(responses.stream(responses.reasoning("Hm."), SEARCH, OPENING, CODE, answer))
    agent = wire.agent("openai:gpt-6-luna", settings={"hosted_tools": ["web_search", "code_execution"]})
    result = agent.run_sync("When?", session_id="s")
    agent.run_sync("Sure?", session_id="s")
    agent.run_sync("Really?", session_id="s", model="openai:gpt-4.1")
    reply = result.messages[-1]
    assert [(part.tool, part.input, part.output) for part in reply.parts if isinstance(part, HostedUse)] == [
        ("web_search", "tides", SOURCE["url"]),
        ("web_search", SOURCE["url"], ""),
        ("code_execution", "6 * 7", "42"),
    ]
    assert reply.citations == (Citation(SOURCE["url"], "Tides"), Citation("", "a.pdf"))
    assert (result.usage.web_searches, result.usage.code_executions) == (1, 1)
    first, own, other = wire.bodies
    assert [tool["type"] for tool in first["tools"]] == ["web_search", "code_interpreter"]
    assert own["input"][2:5] == [SEARCH[3], OPENING[3], CODE[3]]
    assert "ws_1" not in str(other) and "Result: 42" in str(other)


def test_a_search_goes_back_with_those_sources_that_a_request_may_hold():
    action = {"type": "search", "sources": [{"type": "api", "name": "weather"}, {"type": "url", "url": SOURCE["url"]}]}
    searched = responses.stream(responses.hosted("web_search_call", action=action), responses.message("Rain."))
    with responses.ResponsesServer(searched, responses.stream(responses.message("Yes."))) as server:
        provider = OpenAI(base_url=server.base_url, api="responses")
        agent = Agent("openai:gpt-6-luna", plugins=[provider], settings={"hosted_tools": ["web_search"]})
        agent.run_sync("Weather?", session_id="s")
        agent.run_sync("Sure?", session_id="s")
    assert server.bodies[1]["input"][1]["action"]["sources"] == action["sources"][1:]


def refusing(status, words):
    return json_reply({"error": {"type": "invalid_request_error", "message": words}}, status)


@pytest.mark.parametrize(
    "refusal",
    [
        refusing(400, "Container is expired."),
        refusing(400, "Expected container_id: cntr_1"),
        refusing(404, "Item with id 'ci_1' not found. Items are not persisted when `store` is set to false."),
        refusing(400, "Words that nobody has seen yet."),
        responses.raw(
            responses.event("error", error={"type": "invalid_request_error", "message": "Container is expired."})
        ),
    ],
)
def test_code_that_the_service_no_longer_takes_back_goes_as_text_from_then_on(refusal):
    wire = Wire(responses.stream(responses.reasoning("Hm."), CODE, responses.message("42.")), refusal)
    agent = Agent(
        "openai:gpt-6-luna", plugins=[*wire.plugins, Retry(delay=0)], settings={"hosted_tools": ["code_execution"]}
    )
    for prompt in ("Multiply.", "Sure?", "Really?"):
        assert agent.run_sync(prompt, session_id="s").status == "completed"
    assert ["ci_1" in str(body) for body in wire.bodies] == [False, True, False, False]
    assert "Result: 42" in str(wire.bodies[-1])


def test_openrouter_searches_and_cites():
    note = {"type": "url_citation", "url_citation": {**SOURCE, "content": "High at noon"}}
    usage = {**chat.USAGE, "server_tool_use_details": {"web_search_requests": 2}}
    wire = Wire(chat.stream(chat.delta(annotations=[note]), chat.delta(content="Noon."), usage=usage))
    result = wire.agent("openrouter:m", settings={"hosted_tools": ["web_search"]}).run_sync("When?")
    assert wire.bodies[0]["tools"] == [{"type": "openrouter:web_search"}]
    assert result.messages[-1].citations == (Citation(SOURCE["url"], "Tides", "High at noon"),)
    assert result.usage.web_searches == 2


def test_sources_beside_the_choices_keep_their_order_and_gain_titles():
    sources = chat.event({"citations": ["https://a.example", SOURCE["url"]], "search_results": [SOURCE]})
    result = Wire(chat.stream(sources, chat.delta(content="Noon [2]."), sources)).agent("vllm:m").run_sync("When?")
    assert result.messages[-1].citations == (Citation("https://a.example"), Citation(SOURCE["url"], "Tides"))


@pytest.mark.parametrize("model", ["groq:m", "openrouter:m", "lmstudio:m"])
def test_a_hosted_tool_that_a_service_lacks_is_refused(model):
    wire = Wire(services={"lmstudio": {"api": "responses"}})
    with pytest.raises(RunFailed, match="cannot use the hosted tool code_execution"):
        wire.send(model, settings={"hosted_tools": ["code_execution"]})
    assert not wire.requests


def test_audio_goes_to_a_model_that_hears():
    sound = File.from_bytes(b"ID3\x00\xff", "audio/mpeg", "call.mp3")
    [part] = Wire().send("openai:gpt-audio", [sound])["messages"][0]["content"]
    assert part == {"type": "input_audio", "input_audio": {"data": sound.data, "format": "mp3"}}
    assert sound.data not in str(Wire().send("openai:gpt-6-luna", [sound]))


@pytest.mark.parametrize(
    "pieces", [[("ec", None), ("ho", '{"a"'), (None, ": 1}")], [("echo", "{}"), (None, '{"a": 1}')]]
)
async def test_arguments_are_streamed_only_once_the_name_is_whole_and_without_a_placeholder(pieces):
    wire = Wire(chat.stream(*(chat.call_delta(name, text, index=0) for name, text in pieces)))
    heard = [event async for event in wire.agent("vllm:m").stream("Go.") if isinstance(event, ArgumentsDelta)]
    assert ({event.name for event in heard}, "".join(event.text for event in heard)) == ({"echo"}, '{"a": 1}')


def calls(*ids):
    listed = [{"id": each, "type": "function", "function": {"name": "look", "arguments": '{"at": 1}'}} for each in ids]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def answer(call_id, content="Seen."):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


USER = {"role": "user", "content": "Hi."}


def test_a_chat_history_starts_a_session():
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
    remote = {"type": "image_url", "image_url": {"url": "https://shop.example/a.png"}}
    rows = [
        {"role": "system", "content": "Old rules."},
        {"role": "user", "content": [{"type": "text", "text": "Look."}, picture, remote]},
        *(calls("call_0", "call_1"), answer("call_1", "Second."), answer("call_0", "First.")),
        *(calls("call_0"), answer("call_0", [{"type": "order", "total": 7}])),
        ChatCompletionMessage(role="assistant", content="Done."),
        {"role": "developer", "content": "The order has shipped."},
    ]
    history = read_messages(rows)
    assert isinstance(history[0].parts[1], Image) and "not available" in history[0].text
    wire = Wire()
    wire.agent("vllm:m").run_sync("More.", history=history)
    chat.check_request(wire.bodies[0])
    said = [message["content"] for message in wire.bodies[0]["messages"][1:] if message["content"]]
    assert said[:2] + said[3:] == ["First.", "Second.", "Done.", "The order has shipped.", "More."]
    assert "total" in said[2]


def test_items_of_responses_make_one_reply():
    pdf = {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERg=="}
    call = responses.call("look", "{}")[3]
    rows = [{"role": "user", "content": [pdf]}, responses.reasoning("Hm.")[3], SEARCH[3], responses.message("So.")[3]]
    asked, reply, result = read_messages(
        [*rows, call, {"type": "function_call_output", "call_id": "call_0", "output": "7"}]
    )
    assert asked.parts == (File.from_bytes(b"%PDF", "application/pdf", "a.pdf"),)
    assert ([part.type for part in reply.parts], result.text) == (["hosted_use", "text", "call"], "7")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([USER, calls("a"), USER], "message 1 has the call 'a'"),
        ([USER, calls("a", "b"), answer("a")], "message 1 has the call 'b'"),
        ([USER, answer("a")], "message 1 is a result for 'a'"),
        ([USER, calls("a"), answer("a"), answer("a")], "message 3 is a result"),
        ([USER, {"role": "bot", "content": "Hi."}], "message 1 has the role 'bot'"),
        ([USER, {"role": "assistant", "tool_calls": [7]}], "message 1 has a call without"),
        ([{"role": "user"}], "message 0 has no content"),
        ([{"role": "user", "content": 7}], "message 0 has content"),
        ([{"role": "user", "content": [{"type": "video"}]}], "message 0 has a part of the type 'video'"),
        (
            [{"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,!"}]}],
            "attachment",
        ),
        ([{"type": ["item"]}], "message 0 has the type"),
        (["Hi."], "message 0 is a str"),
        ('[{"role": "user"}]', "Parse the JSON first"),
    ],
)
def test_a_broken_history_is_refused_with_the_place(rows, words):
    with pytest.raises(ConfigError, match=words):
        read_messages(rows)


def test_an_image_for_which_openrouter_finds_no_endpoint_is_set_aside():
    wire = Wire(json_reply({"data": []}), refusing(404, "No endpoints found that support image input"))
    body = wire.send("openrouter:m", ["Look.", Image.from_bytes(b"\x89PNG\r\n\x1a\n")])
    assert "set aside" in body["messages"][0]["content"]


def test_a_hosted_tool_that_needs_more_reasoning_gets_it():
    wire = Wire(refusing(400, "The following tools cannot be used with reasoning.effort 'minimal': web_search."))
    body = wire.send("openai:gpt-5-mini", settings={"hosted_tools": ["web_search"], "reasoning": "minimal"})
    assert body["reasoning"]["effort"] == "low"


def test_an_output_limit_that_fills_the_window_is_lowered_and_is_no_overflow():
    wire = Wire(refusing(400, "'max_tokens' is too large: 30000. This model's maximum context length is 8192 tokens."))
    assert wire.send("vllm:m", settings={"max_tokens": 30_000})["max_tokens"] == 4096
