"""The provider contract in both formats. Every request is also checked against the official SDK's types."""

import json
from collections.abc import Iterable
from contextlib import contextmanager
from functools import cache
from types import UnionType
from typing import Any, Literal, Required, Union, get_args, get_origin

import pytest
from typing_extensions import get_type_hints, is_typeddict

from seamline import Agent, tool
from seamline.testing.provider import Reply, Sent
from seamline_openai import OpenAI
from seamline_retry import Retry
from support import chat_server as chat
from support import responses_server as responses
from support.chat_format import ChatFormat, read_content, read_message
from support.contract import LoopbackContract


@pytest.fixture
def anyio_backend():
    return "asyncio"


@cache
def fields_of(typed_dict):
    return get_type_hints(typed_dict, include_extras=True)


def fits(value, hint):
    """Whether JSON is of one of the SDK's types, with no key that the type lacks."""
    origin, arguments = get_origin(hint), get_args(hint)
    if is_typeddict(hint):
        fields = fields_of(hint)
        required = {name for name, field in fields.items() if get_origin(field) is Required}
        keys_fit = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return keys_fit and all(fits(item, fields[name]) for name, item in value.items())
    if origin in (Required, Union, UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if origin is dict:
        return isinstance(value, dict) and all(fits(item, arguments[1]) for item in value.values())
    if origin is not None:
        assert issubclass(origin, Iterable), hint
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    return hint is Any or isinstance(value, (int, float) if hint is float else hint)


def sdk_type(api):
    if api == "chat":
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

        return CompletionCreateParamsStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    return ResponseCreateParamsStreaming


def test_the_check_against_the_sdk_can_fail():
    good = {"model": "m", "stream": True, "input": [{"role": "user", "content": "Hi."}]}
    assert fits(good, sdk_type("responses"))
    for bad in ({"seed": 1}, {"input": [{"role": "tool", "content": ""}]}, {"tools": [{"type": "function"}]}):
        assert not fits(good | bad, sdk_type("responses"))


class Format(LoopbackContract):
    named_arguments = files = hosted_tools = True

    def encode_error(self, status, message):
        return json.dumps({"error": {"message": message, "type": "error", "code": None}}).encode()

    def agent(self, base_url, key, *plugins):
        return Agent(
            "openai:fake",
            plugins=[
                *plugins,
                OpenAI(
                    base_url=base_url,
                    api_key=key,
                    api=self.api,
                    services={"openai": {"file_types": ["application/pdf"]}},
                ),
                Retry(attempts=1, breaker_failures=0),
            ],
        )

    @contextmanager
    def serve(self, responses, key):
        with super().serve(responses, key) as rig:
            yield rig
        for body in rig.bodies:
            for message in body.get("messages", ()):
                message.pop("reasoning_content", None)  # which only compatible servers send, and get back
            assert fits(body, sdk_type(self.api)), body

    async def test_all_settings_and_strict_schemas_fit_the_sdk(self):
        def echo(text: str = "nothing") -> str:
            """Say it back."""
            return text

        settings = {"temperature": 0.5, "top_p": 1, "seed": 1, "stop": ["x"], "reasoning": "low", "tool_choice": "none"}
        options = {"tools": [tool(strict=True)(echo)], "settings": settings, "output_type": int}
        result, [sent] = await self._talk(Reply(['{"value": 7}']), **options)
        assert (result.output, sent.output_schema["additionalProperties"]) == (7, False)


class TestChat(ChatFormat, Format):
    api, server = "chat", chat.ChatServer


class TestResponses(Format):
    api, server = "responses", responses.ResponsesServer

    def encode(self, reply):
        items = [responses.reasoning(*reply.reasoning)] if reply.reasoning else []
        items += [responses.message(*reply.text)] if reply.text else []
        items += [responses.call(*call) for call in reply.calls]
        body = b"".join(responses.events(*items))
        if reply.fault:
            failed = {"status": "failed", "error": {"code": "server_error", "message": "Overloaded"}}
            return body + (responses.event("failed", response=failed) if reply.fault != "cut" else b"")
        used, reason = reply.usage, {"length": "max_output_tokens", "refusal": "content_filter"}.get(reply.finish)
        usage = {"input_tokens": used.input_tokens, "output_tokens": used.output_tokens}
        usage["input_tokens_details"] = {"cached_tokens": used.cache_read_tokens}
        return body + responses.ending(reason=reason, usage=usage)

    def decode(self, body):
        choice = body.get("tool_choice", "auto")
        sent = Sent(
            tools=[tool["name"] for tool in body.get("tools", ())],
            tool_choice=choice if isinstance(choice, str) else choice["name"],
            max_tokens=body.get("max_output_tokens"),
            output_schema=body.get("text", {}).get("format", {}).get("schema"),
        )
        for item in body["input"]:
            match item.get("type"):
                case "reasoning":
                    sent.reasoning += [part["text"] for part in item["summary"]]
                case "function_call":
                    sent.calls.append((item["name"], json.loads(item["arguments"])))
                case "function_call_output":
                    sent.results.append(read_content(sent, item["output"]))
                case _:
                    read_message(sent, item)
        return sent
