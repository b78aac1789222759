"""Our requests against the official SDK's types, and the fake server's streams against its client."""

import types
import typing
from collections.abc import Iterable, Sequence

import pytest
from typing_extensions import get_type_hints, is_typeddict

from seamline import Image, tool
from support.messages_kit import echo, on
from support.messages_server import MODELS, MessagesServer, redacted, says, thinking, tool_use

PNG = Image.from_bytes(b"\x89PNG\r\n\x1a\n")


def fits(value, hint):
    """Unlike pydantic, this looks inside an Iterable, and allows no key that a TypedDict does not declare."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if is_typeddict(hint):
        hints = get_type_hints(hint)
        marked = get_type_hints(hint, include_extras=True)
        required = {name for name, item in marked.items() if typing.get_origin(item) is typing.Required}
        return (
            isinstance(value, dict)
            and required <= value.keys() <= hints.keys()
            and all(fits(item, hints[name]) for name, item in value.items())
        )
    if origin in (list, Iterable, Sequence):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(fits(item, arguments[1]) for item in value.values())
    return origin is None and isinstance(hint, type) and isinstance(value, hint)


@tool(strict=True)
def photo(zoom: int) -> list[str | Image]:
    """Take a photo."""
    return ["A photo.", PNG]


def test_requests_fit_the_sdks_types():
    from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params

    with MessagesServer() as server:
        for model, (_, _, forcible) in MODELS.items():
            calls = tool_use("photo", {"zoom": 1}), tool_use("missing", {})
            server.replies += [says(thinking("Hm."), redacted(), "So.", *calls), says('{"value": 1}'), says("Hi.")]
            agent = on(server, model, tools=[photo, echo], instructions="Be brief.", options={"cache": "1h"})
            settings = {"reasoning": "high", "stop": ["X"]}
            agent.clone(settings=settings, output_type=int).run_sync(["Look.", PNG])
            agent.clone(settings={"reasoning": "none", "tool_choice": "echo" if forcible else "none"}).run_sync("Go.")
    assert len(server.bodies) == 3 * len(MODELS)
    for body in server.bodies:
        assert fits(body, Params), body
    del server.bodies[1]["messages"][1]["content"][0]["signature"]
    assert not fits(server.bodies[1], Params)
    assert not fits({**server.bodies[0], "seed": 1}, Params)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_sdk_reads_the_fake_servers_stream_as_we_do():
    import anthropic

    reply = says(thinking("H", "m."), "So.", tool_use("echo", {"text": "é"}))
    with MessagesServer(reply, reply, key="key") as server:
        ours = on(server, options={"api_key": "key"}, max_turns=1).run_sync("Go.").messages[1].parts
        version = {"anthropic-version": "2023-06-01"}
        with (
            anthropic.Anthropic(base_url=server.url, api_key="key", default_headers=version, max_retries=0) as client,
            client.messages.stream(model="m", max_tokens=9, messages=[{"role": "user", "content": "Go."}]) as stream,
        ):
            thought, said, call = stream.get_final_message().content
    assert (thought.thinking, thought.signature) == (ours[0].text, ours[0].opaque["signature"])
    assert (said.text, call.name, call.input) == (ours[1].text, ours[2].name, ours[2].arguments)
    assert server.requests[0].headers["authorization"] == server.requests[1].headers["authorization"]
