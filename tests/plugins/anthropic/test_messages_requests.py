"""What goes to the server. The fake refuses misplaced, altered and stale thinking, so a passing run shows much."""

import base64
import datetime
import itertools
import struct
from dataclasses import replace
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field

from seamline import Image, Message, Reasoning, Text, tool
from seamline_anthropic import _encode, _profiles
from seamline_openai import OpenAI
from support import chat_server
from support.kit import plugin
from support.messages_kit import blocks, echo, failure, notices, on
from support.messages_server import MODELS, MessagesServer, redacted, says, thinking, tool_use, unmarked


@pytest.fixture
def anyio_backend():
    return "asyncio"


def web_search(query: str) -> str:
    """Search."""


def kinds(message):
    return [block["type"] for block in message["content"]]


async def test_signed_thinking_returns_whole_and_in_order_after_a_restart():
    turn = [thinking("One ", "é\0."), redacted(), "So.", thinking(), tool_use("echo", {})]
    with MessagesServer(says(*turn), says(thinking("Two."), "Done."), says("Again.")) as server:
        await on(server, plugins=["sqlite"]).run("Go.", session_id="s")
        await on(server, plugins=["sqlite"]).run("More.", session_id="s")
    assert kinds(server.bodies[2]["messages"][1]) == ["thinking", "redacted_thinking", "text", "thinking", "tool_use"]
    assert [block["thinking"] for block in blocks(server.bodies[2], "thinking")] == ["One é\0.", "", "Two."]


async def test_unsigned_and_dangling_thinking_is_kept_but_not_sent():
    replies = says(thinking("A", signed=False), "One.", thinking("B")), says(thinking("C")), says("Three.")
    with MessagesServer(*replies) as server:
        agent = on(server)
        for prompt in "12":  # a reply of reasoning alone is asked for again
            result = await agent.run(prompt, session_id="s")
    assert [part.text for m in result.messages for part in m.parts if isinstance(part, Reasoning)] == ["A", "B", "C"]
    assert [kinds(message) for message in server.bodies[2]["messages"]] == [["text"], ["text"], ["text", "text"]]


async def test_a_conversation_moves_between_providers_and_each_gets_only_its_own_reasoning():
    def foreign(thought, answer):
        return chat_server.stream(chat_server.delta(reasoning_content=thought), chat_server.delta(content=answer))

    calling = chat_server.calls(("echo", {"text": "x"}))
    replies = says(thinking("Signed."), tool_use("echo", {"text": "y"})), says("Two."), says("Four.")
    with (
        chat_server.ChatServer(calling, foreign("Theirs.", "One."), foreign("Later.", "Three.")) as other,
        MessagesServer(*replies) as server,
    ):
        here = on(server, plugins=[OpenAI(base_url=other.base_url)])
        there = here.clone(model="openai:fake")
        outputs = [(await agent.run("Go.", session_id="s")).output for agent in (there, here, there, here)]
    assert outputs == ["One.", "Two.", "Three.", "Four."]
    assert [block["thinking"] for block in blocks(server.bodies[2], "thinking")] == ["Signed."]
    assert [block["input"]["text"] for block in blocks(server.bodies[2], "tool_use")] == ["x", "y"]
    assert not any(word in str(server.bodies) for word in ("Theirs", "Later"))
    assert "Theirs." in str(other.bodies[2])
    assert "signed" not in str(other.bodies).lower()


async def test_thinking_does_not_go_to_another_server_under_the_same_name():
    with MessagesServer(says(thinking("Hm."), "One.")) as first, MessagesServer(says("Two.")) as second:
        for server in (first, second):
            await on(server, plugins=["sqlite"]).run("Go.", session_id="s")
    assert kinds(second.bodies[0]["messages"][1]) == ["text"]


def rewrite_the_opening(request):
    return request.replace(messages=[Message.user("Changed."), *request.messages[1:]])


@pytest.mark.parametrize("change", ["instructions", "tools", "output_type", "messages"])
async def test_only_thinking_from_after_a_changed_prefix_is_sent(change):
    replies = says(thinking("Old."), "One."), says(thinking("New."), tool_use("echo", {})), says('{"value": 2}')
    with MessagesServer(*replies) as server:
        agent = on(server)
        await agent.run("Go.", session_id="s")
        changes = {
            "instructions": {"instructions": "Be brief."},
            "tools": {"tools": [echo]},
            "output_type": {"output_type": int},
            "messages": {"plugins": [agent.plugins["anthropic"], plugin(transform_context=rewrite_the_opening)]},
        }
        await agent.clone(**changes[change]).run("More.", session_id="s")
    assert [block["thinking"] for block in blocks(server.bodies[2], "thinking")] == ["New."]


async def test_a_side_call_on_the_history_carries_no_thinking():
    async def turn_end(run):
        await run.call_model("title", [*run.messages, Message.user("A title?")], instructions="Name things.")

    with MessagesServer(says(thinking("Hm."), "One."), says("Title")) as server:
        await on(server, plugins=[plugin(turn_end=turn_end)]).run("Go.")
    assert kinds(server.bodies[1]["messages"][1]) == ["text"]


async def test_a_view_may_begin_with_a_reply():
    def transform_context(request):
        return request.replace(messages=[Message("assistant", (Text("Welcome."),)), *request.messages])

    with MessagesServer(says("Hi.")) as server:
        await on(server, plugins=[plugin(transform_context=transform_context)]).run("Go.")
    assert [block["text"] for block in blocks(server.bodies[0], "text")] == ["(continued)", "Welcome.", "Go."]


def marked(body):
    places = {"tools": body.get("tools", ()), "system": body.get("system", ())}
    places |= {index: message["content"] for index, message in enumerate(body["messages"])}
    return [
        (place, at - len(items))
        for place, items in places.items()
        for at, item in enumerate(items)
        if "cache_control" in item
    ]


async def test_the_cache_is_marked_after_the_instructions_and_where_this_request_and_the_last_ended():
    many = says(*[tool_use("echo", {})] * 30)
    with MessagesServer(many, many, says("Done.")) as server:
        await on(server, instructions="Be brief.").run("Go.")
    assert [marked(body) for body in server.bodies] == [
        [("system", -1), (0, -1)],
        [("system", -1), (0, -1), (2, -1)],
        [("system", -1), (2, -1), (4, -1)],
    ]
    assert unmarked(server.bodies[2]["messages"][:3]) == unmarked(server.bodies[1]["messages"])


async def test_the_cache_may_last_an_hour_or_be_off():
    with MessagesServer(says("Hi."), says("Hi.")) as server:
        for cache in ("1h", "off"):
            await on(server, options={"cache": cache}).run("Go.")
    assert server.bodies[0]["tools"][-1]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}
    assert marked(server.bodies[1]) == []


async def test_each_message_is_encoded_once(monkeypatch):
    dumped, dump = [], _encode.dump_json
    monkeypatch.setattr(_encode, "dump_json", lambda value: dumped.append(dump(value)) or dumped[-1])
    with MessagesServer(*(says(tool_use("echo", {"text": f"<{n}>"})) for n in range(10)), says("Done.")) as server:
        await on(server, instructions="Be brief.").run("Go.")
    assert [b"".join(dumped).count(words) for words in (b"Go.", b"Be brief.", b"Say it back.", b"<0>")] == [1, 1, 1, 2]


@pytest.mark.parametrize("model", [*MODELS, "MiniMax-M2.7", "local"])
async def test_no_mix_of_settings_makes_a_request_that_the_model_refuses(model):
    mixes = list(itertools.product((None, "none", "high"), ("auto", "echo"), (None, 1000, 2000, 120_000), (0.5, 1.5)))
    forcible = MODELS.get(model, [True])[-1]
    with MessagesServer(*[says("Hi.")] * len(mixes)) as server:
        async with on(server, model) as base:
            for reasoning, choice, limit, temperature in mixes:
                settings = {"reasoning": reasoning, "tool_choice": choice, "max_tokens": limit, "seed": 1}
                agent = base.clone(settings={**settings, "temperature": temperature, "top_p": 0.9, "stop": ["\n", "X"]})
                if forcible or choice == "auto":
                    await agent.run("Go.")
                else:
                    assert (await failure(agent)).exception.kind == "unsupported"
    assert len(server.requests) == len(server.bodies) == len(mixes) // (1 if forcible else 2)


ADAPTIVE = {"type": "adaptive", "display": "summarized"}


@pytest.mark.parametrize(
    ("model", "settings", "sent"),
    [
        ("claude-opus-5-6", {"temperature": 0}, {"thinking": ADAPTIVE}),
        ("claude-opus-5-6", {"reasoning": "none"}, {"thinking": ADAPTIVE, "output_config": {"effort": "low"}}),
        ("claude-opus-7", {"reasoning": "high"}, {"thinking": ADAPTIVE, "output_config": {"effort": "high"}}),
        ("claude-opus-5", {"reasoning": "minimal"}, {"thinking": ADAPTIVE, "output_config": {"effort": "low"}}),
        ("claude-opus-5", {"reasoning": "xhigh"}, {"thinking": ADAPTIVE, "output_config": {"effort": "xhigh"}}),
        ("claude-sonnet-4-6", {"reasoning": "xhigh"}, {"thinking": ADAPTIVE, "output_config": {"effort": "max"}}),
        ("claude-haiku-4-5", {"reasoning": "max"}, {"thinking": {"type": "enabled", "budget_tokens": 16_000}}),
        ("claude-sonnet-5-5", {"reasoning": "none"}, {"thinking": {"type": "between_tools"}}),
        ("claude-sonnet-4-6", {"temperature": 0, "stop": ["X"]}, {"temperature": 0, "stop_sequences": ["X"]}),
        ("claude-haiku-4-5-20251001", {"reasoning": "low"}, {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("local", {"temperature": 1.5, "top_p": 0.5}, {"temperature": 1.5, "top_p": 0.5}),
        (
            "claude-opus-5",
            {"reasoning": "low", "extra": {"thinking": None, "output_config": {"effort": "max"}}},
            {"output_config": {"effort": "max"}},
        ),
    ],
)
async def test_settings_take_the_form_that_the_model_knows(model, settings, sent):
    with MessagesServer(says("Hi.")) as server:
        await on(server, model, tools=(), settings=settings).run("Go.")
    assert {k: v for k, v in server.bodies[0].items() if k not in ("model", "stream", "max_tokens", "messages")} == sent


@pytest.mark.parametrize(
    ("model", "arguments", "words"),
    [
        ("claude-opus-5", {"settings": {"tool_choice": "ecoh"}}, "no such tool"),
        ("claude-opus-5", {"settings": {"extra": {"messages": []}}}, "cannot replace"),
        ("local", {"options": {"services": {"anthropic": {"tools": False}}}}, "cannot call tools"),
        ("claude-opus-5", {"tools": [web_search], "settings": {"hosted_tools": ["web_search"]}}, "both a hosted"),
    ],
)
async def test_a_known_impossibility_fails_before_the_request(model, arguments, words):
    with MessagesServer() as server:
        result = await failure(on(server, model, **arguments))
    assert (result.exception.kind, server.requests) == ("unsupported", [])
    assert words in result.error


JPEG = b"\xff\xd8\xff\xe0\x00\x04ab\xff\xc2\x00\x11\x08"


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Image.from_bytes(b"\x89PNG" + bytes(4_000_000)), "the limit is 5,242,880"),
        (lambda: Image.from_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 1280, 9000)), "9,000 pixels"),
        (lambda: Image.from_bytes(JPEG + struct.pack(">HH", 8001, 10)), "8,001 pixels"),
        (lambda: Image.from_bytes(b"GIF89a" + struct.pack("<HH", 8001, 10)), "8,001 pixels"),
        (lambda: Image(base64.b64encode(b"BM").decode(), "image/bmp"), "not PNG"),
    ],
)
async def test_an_unfit_image_is_explained_and_does_not_spoil_the_session(make, words):
    def photo() -> Image:
        """Take a photo."""
        return make()

    fitting = Image.from_bytes(JPEG + struct.pack(">HH", 8000, 8000))

    def respond(request):
        is_first_turn = "tools" in request.json and len(request.json["messages"]) == 1
        return says(tool_use("photo", {}) if is_first_turn else "OK")

    with MessagesServer(*[respond] * 5) as server:
        agent = on(server, tools=[photo])
        told = await notices(agent, ["Look.", make(), fitting])
    assert words in told[0]
    assert [block["source"]["data"] for block in blocks(server.bodies[-1], "image")] == [fitting.data]
    assert blocks(server.bodies[-1], "tool_result")[0]["content"][0]["type"] == "text"


async def test_a_request_that_is_too_large_loses_images_or_is_an_overflow(monkeypatch):
    claude = _profiles._claude
    monkeypatch.setattr(_profiles, "_claude", lambda *name: replace(claude(*name), max_request_bytes=5000))
    with MessagesServer(says("Seen.")) as server:
        assert (await failure(on(server), "x" * 5000)).exception.kind == "overflow"
        await on(server).run([Image.from_bytes(b"\x89PNG" + bytes([n]) * 1000) for n in range(4)])
    assert 0 < len(blocks(server.bodies[0], "image")) < 4


class Card(BaseModel):
    kind: Literal["card"]
    expires: datetime.date


class Cash(BaseModel):
    kind: Literal["cash"]


class Refund(BaseModel):
    title: Annotated[int, Field(ge=1, description="Cents.")]
    ways: Annotated[list[Annotated[Card | Cash, Field(discriminator="kind")]], Field(min_length=2)]
    note: str | None = None


class Tree(BaseModel):
    children: list["Tree"]


async def test_an_output_schema_is_cut_to_what_can_be_enforced_and_the_rest_is_still_checked():
    answer = '{"title": %d, "ways": [{"kind": "cash"}, {"kind": "cash"}]}'
    with MessagesServer(says(answer % 0), says(answer % 5)) as server:
        assert (await on(server, output_type=Refund).run("Go.")).output.title == 5
    fields = server.bodies[0]["output_config"]["format"]["schema"]["properties"]
    assert fields["title"] == {"type": "integer", "description": 'Cents. Also: {"minimum": 1}'}
    assert fields["ways"]["items"]["anyOf"][0]["properties"]["expires"] == {"type": "string", "format": "date"}


@pytest.mark.parametrize(
    ("model", "shape", "answer"),
    [
        ("claude-opus-5", Tree, '{"children": []}'),
        ("claude-opus-5", dict[str, int], '{"value": {"a": 1}}'),
        ("claude-opus-5", list[Any], '{"value": []}'),
        ("claude-opus-5", tuple[int, str], '{"value": [1, "a"]}'),
        ("claude-opus-5", {"type": "object", "properties": {f"p{n}": {"type": "string"} for n in range(25)}}, "{}"),
        ("local", int, '{"value": 1}'),
    ],
)
async def test_a_schema_that_cannot_be_enforced_travels_only_in_the_instructions(model, shape, answer):
    with MessagesServer(says(answer)) as server:
        assert (await on(server, model, output_type=shape).run("Go.")).status == "completed"
    assert "output_config" not in server.bodies[0]
    assert "schema" in server.bodies[0]["system"][0]["text"]


async def test_tools_are_strict_where_the_model_and_the_schema_allow():
    @tool(strict=True)
    def refund(order: Refund) -> None:
        """Refund."""

    @tool(strict=True)
    def plant(tree: Tree) -> None:
        """Plant."""

    with MessagesServer(*[says("Hi.")] * 3) as server:
        tools = [refund, plant, echo]
        await on(server, tools=tools).run("Go.")
        await on(server, "local", tools=tools).run("Go.")
        await on(server, "local", tools=tools, options={"services": {"anthropic": {"output_schema": True}}}).run("Go.")
    strict = [[item["name"] for item in body["tools"] if item.get("strict")] for body in server.bodies]
    assert strict == [["refund"], [], ["refund"]]


async def test_a_choice_at_the_top_of_a_tools_schema_moves_to_its_description():
    def transform_context(request):
        return request.replace(tools=[request.tools[0].replace(schema={"anyOf": [{"required": ["text"]}]})])

    with MessagesServer(says("Hi.")) as server:
        await on(server, plugins=[plugin(transform_context=transform_context)]).run("Go.")
    assert '"required": ["text"]' in server.bodies[0]["tools"][0]["input_schema"]["description"]


async def test_signed_thinking_goes_back_though_a_plugin_changed_the_reply():
    async def wrap_model_call(call_next):
        response = await call_next()
        parts = [Text("Softer.") if isinstance(part, Text) else part for part in response.message.parts]
        return response.replace(message=response.message.replace(parts=tuple(parts)))

    with MessagesServer(says(thinking("Signed."), "Blunt.", tool_use("echo", {"text": "y"})), says("Done.")) as server:
        result = await on(server, plugins=[plugin("Editor", wrap_model_call=wrap_model_call)]).run("Go.")
    assert result.messages[1].author == "Editor"
    assert kinds(server.bodies[1]["messages"][1]) == ["thinking", "text", "tool_use"]
