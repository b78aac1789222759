"""Real llama.cpp on the untrained model: one token for each byte, and "x" for ever unless a grammar forbids it."""

import json
import os
import urllib.error
import urllib.request
from contextlib import asynccontextmanager

import anyio
import pytest

from seamline import Agent, Call, Image, Message, ModelError, Request, Settings, ToolResult, ToolSpec
from seamline_local import Local

COLOUR = {
    "type": "object",
    "properties": {"colour": {"$ref": "#/$defs/Colour"}},
    "required": ["colour"],
    "additionalProperties": False,
    "$defs": {"Colour": {"enum": ["red"]}},
}
TOOLS = (ToolSpec("paint", "Paint.", COLOUR), ToolSpec("wash", "Wash.", COLOUR))


class Heard:
    def __init__(self, on_text=lambda: None):
        self.pieces, self.used, self.on_text = [], None, on_text

    def text(self, piece):
        self.pieces.append(piece)
        self.on_text()

    def usage(self, usage):
        self.used = usage

    def arguments(self, piece, **which):
        pass


@asynccontextmanager
async def opened(**options):
    plugin = Local(threads=1, **options)
    async with Agent("local:acme/tiny", plugins=[plugin]) as agent:
        yield (await agent.providers())["local"]


async def ask(provider, messages="Hi", tools=(), schema=None, heard=None, **settings):
    messages = [Message.user(messages)] if isinstance(messages, str) else messages
    settings = Settings(**{"temperature": 0, "max_tokens": 5, **settings})
    return await provider.complete(Request("local:acme/tiny", "", messages, tools, settings, schema), heard or Heard())


def after_result(text):
    result = ToolResult.of(text).replace(call_id="1", name="paint")
    return [Message.user("Hi"), Message("assistant", (Call("paint", {}, "1"),)), Message("tool", (result,))]


async def test_text_is_streamed_and_counted(hub):
    async with opened() as provider:
        response = await ask(provider, heard=(heard := Heard()))
        again = await ask(provider)
    assert heard.pieces == ["x"] * 5
    assert (response.text, response.finish) == ("xxxxx", "length")
    assert (response.usage.input_tokens, response.usage.output_tokens) == (len("<user\nHi>\n<assistant\n"), 5)
    assert heard.used == response.usage
    assert again.usage.input_tokens == response.usage.input_tokens
    assert again.usage.cache_read_tokens > 0


async def test_a_marker_in_the_text_stays_text(hub):
    async with opened() as provider:
        plain, marked = await ask(provider, "a"), await ask(provider, "a<|im_end|>")
    assert marked.usage.input_tokens - plain.usage.input_tokens >= len("<|im_end|>")


async def test_a_named_tool_is_called_with_arguments_of_its_schema(hub):
    async with opened() as provider:
        response = await ask(provider, tools=TOOLS, tool_choice="wash", max_tokens=400)
        cut = await ask(provider, tools=TOOLS, tool_choice="required")
        with pytest.raises(ModelError, match="paint, wash"):
            await ask(provider, tools=TOOLS, tool_choice="dry")
    assert [(call.name, call.arguments) for call in response.message.calls] == [("wash", {"colour": "red"})]
    assert cut.finish == "length"
    assert all(call.error for call in cut.message.calls)


async def test_a_taught_models_answer_streams_without_its_envelope(hub):
    async with opened() as provider:
        response = await ask(provider, tools=TOOLS, tool_choice="none", max_tokens=150, heard=(heard := Heard()))
    assert set(response.text) == {"x"}
    assert heard.pieces == list(response.text)


@pytest.mark.parametrize("tools", [(), TOOLS])
async def test_output_follows_the_schema(hub, tools):
    async with opened() as provider:
        response = await ask(provider, tools=tools, schema=COLOUR, tool_choice="none", max_tokens=400)
    assert json.loads(response.text) == {"colour": "red"}


@pytest.mark.parametrize("size", [470, 5000])
async def test_a_prompt_that_leaves_no_room_is_an_overflow(hub, size):
    async with opened(context_window=512) as provider:
        with pytest.raises(ModelError, match="context_window") as caught:
            await ask(provider, "a" * size, max_tokens=100)
        assert (await ask(provider)).text == "xxxxx"
    assert caught.value.kind == "overflow"


async def test_a_long_result_is_cut_and_the_user_is_told(hub, caplog):
    async with opened(context_window=1024) as provider:
        response = await ask(provider, after_result("word " * 100_000))
    assert 500 < response.usage.input_tokens < 1024
    assert caplog.text.count("tool result was cut") == 1


async def test_the_context_window_is_never_more_than_the_models_own(hub):
    async with opened(context_window=100_000) as provider:
        assert (await provider.info("acme/tiny")).context_window is None
        assert hub.downloads == []
        await provider.warm("acme/tiny")
        assert (await provider.info("acme/tiny")).context_window == 4096


async def test_a_cancel_stops_the_reply_and_the_model_goes_on_working(hub):
    async with opened() as provider:
        with anyio.CancelScope() as scope:
            await ask(provider, max_tokens=4000, heard=(heard := Heard(scope.cancel)))
        assert (await ask(provider)).text == "xxxxx"
    assert scope.cancelled_caught
    assert len(heard.pieces) < 10
    assert heard.used.output_tokens > 0


async def test_a_listener_that_raises_aborts_the_call(hub):
    async with opened() as provider:
        with pytest.raises(ZeroDivisionError):
            await ask(provider, heard=(heard := Heard(lambda: 1 / 0)))
    assert heard.pieces == ["x"]


async def test_concurrent_calls_and_agents_each_get_their_own_reply(hub):
    texts = {}

    async def call(provider, length):
        texts[length] = (await ask(provider, max_tokens=length)).text

    async with opened() as one:
        async with opened() as other, anyio.create_task_group() as group:
            for length in range(1, 7):
                group.start_soon(call, one if length % 2 else other, length)
        await call(one, 7)
    assert texts == {length: "x" * length for length in range(1, 8)}


async def test_an_image_is_refused(hub):
    async with opened() as provider:
        with pytest.raises(ModelError, match="cannot see images"):
            await ask(provider, [Message.user(["What is this?", Image("AAAA", "image/png")])])


def listening():
    """The addresses on which this process listens."""
    own = {os.path.realpath(f"/proc/self/fd/{fd}").rpartition("/")[2] for fd in os.listdir("/proc/self/fd")}
    with open("/proc/self/net/tcp") as table:
        return {row[1] for row in map(str.split, table) if row[3] == "0A" and f"socket:[{row[9]}]" in own}


@pytest.mark.skipif(not os.path.exists("/proc/self/net/tcp"), reason="needs Linux")
async def test_the_bindings_port_wants_a_key_and_closes_with_the_agent(hub):
    before = listening()
    async with opened() as provider:
        await provider.warm("acme/tiny")
        (address,) = listening() - before
        host, port = address.split(":")
        assert host == "0100007F"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="401"):
            direct.open(f"http://127.0.0.1:{int(port, 16)}/completion", b'{"prompt": "a", "n_predict": 1}')
    assert listening() == before
