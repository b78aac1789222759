import base64

import pytest

from seamline import ConfigError
from seamline_anthropic import read_messages
from support.messages_kit import blocks, on
from support.messages_server import MessagesServer, says

PNG = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()}


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


def call(call_id, text="a"):
    return {"type": "tool_use", "id": call_id, "name": "echo", "input": {"text": text}}


def result(call_id, content="a", **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


HELLO = {"role": "user", "content": "Hello."}


def test_a_stored_conversation_starts_a_session():
    from anthropic.types import TextBlock

    note = {"type": "document", "title": "n.txt", "source": {"type": "text", "media_type": "text/plain", "data": "é"}}
    page = {"title": "Tides", "url": "https://tides.example/", "encrypted_content": "sealed"}
    rows = [
        user({"type": "text", "text": "Look.", "cache_control": {"type": "ephemeral"}}, note),
        assistant({"type": "thinking", "thinking": "Hm.", "signature": "old"}, call("f.echo:0")),
        assistant(call("f.echo:1", "b")),
        user(result("f.echo:1", [{"type": "image", "source": PNG}]), result("f.echo:0", is_error=True)),
        assistant(call("f.echo:0", "c")),
        user(result("f.echo:0", "c"), {"type": "text", "text": "And search."}),
        assistant(
            {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}},
            {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [page]},
            TextBlock(type="text", text="Six."),
        ),
    ]
    history = read_messages(rows)
    assert [message.role[0] for message in history] == list("uattatua")
    with MessagesServer(says("Yes.")) as server:
        assert on(server).run_sync("Sure?", history=history).output == "Yes."
    [body] = server.bodies
    assert [block["input"]["text"] for block in blocks(body, "tool_use")] == ["a", "b", "c"]
    results = [(block["content"][0]["type"], "is_error" in block) for block in blocks(body, "tool_result")]
    assert results == [("text", True), ("image", False), ("text", False)]
    assert blocks(body, "document")[0]["source"]["data"] == "é"
    assert ("tides.example" in str(body), "sealed" in str(body), "Hm." in str(body)) == (True, False, False)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ({"messages": []}, "a list of messages"),
        ([HELLO, "Hi."], "messages[1]: an object"),
        ([{"role": "system", "content": "Be brief."}], "messages[0]: its role is 'system'"),
        ([{"role": "user"}], "messages[0].content: a list"),
        ([user()], "messages[0]: it is empty"),
        ([user({"type": "text"})], "messages[0].content[0]: 'text' must be text"),
        ([user(call("a"))], "messages[0].content[0]: a prompt"),
        ([user({"type": "image", "source": {"type": "url", "url": "https://a.example/"}})], "nothing is fetched"),
        ([user({"type": "image", "source": {**PNG, "data": "%"}})], "messages[0].content[0]: its data is damaged"),
        ([HELLO, assistant(call("a"))], "messages[1].content[0]: the call 'a' has no result"),
        ([HELLO, assistant(call("a")), HELLO, user(result("a"))], "messages[1].content[0]: the call 'a'"),
        ([HELLO, assistant(call("a"), call("a"))], "messages[1].content[1]: its id"),
        ([HELLO, assistant({**call("a"), "input": [1]})], "messages[1].content[0]: its input"),
        ([HELLO, assistant(call("a")), user(result("a"), result("a"))], "messages[2].content[1]: no call awaits"),
    ],
)
def test_a_broken_history_is_refused_with_the_place(rows, words):
    with pytest.raises(ConfigError) as caught:
        read_messages(rows)
    assert words in str(caught.value)
