"""A small provider on a vendor's own SDK passes the contract."""

import json
import re
from contextlib import contextmanager

import pytest

from seamline import (
    Agent,
    Call,
    Image,
    Message,
    ModelError,
    Plugin,
    Provider,
    Reasoning,
    Response,
    Text,
    Usage,
    hookimpl,
)
from seamline.testing.provider import ProviderContract, Rig
from support import chat_server as chat
from support import loopback
from support.chat_format import ChatFormat

pytestmark = [pytest.mark.slow, pytest.mark.anyio]
KINDS = {401: "authentication", 402: "quota", 429: "rate_limit"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Sdk(Plugin):
    base_url: str
    key: str

    @hookimpl
    async def lifespan(self, call_next):
        import openai

        http = openai.DefaultAsyncHttpx2Client(trust_env=False)
        async with openai.AsyncOpenAI(base_url=self.base_url, api_key=self.key, max_retries=0, http_client=http) as sdk:
            await call_next(sdk)

    @hookimpl
    def models(self, agent):
        return {"sdk": SdkProvider(lambda: agent.resource(self))}


class SdkProvider(Provider):
    def __init__(self, client):
        self.client = client

    async def complete(self, request, deltas):
        import httpx2
        import openai

        client = self.client()
        try:
            async with await client.chat.completions.create(**arguments(request)) as stream:
                if "html" in stream.response.headers["content-type"]:
                    raise ModelError("The server sent a web page.", "protocol")
                return await read(stream, deltas)
        except openai.APIStatusError as error:
            status, words = error.status_code, error.message.replace(client.api_key, "***")[:500]
            kind = KINDS.get(status, "transport" if status >= 500 else "rejected")
            if "maximum context length" in words:
                kind = "overflow"
            wait = float(error.response.headers.get("retry-after", 0))
            raise ModelError(words, kind, status=status, retry_after=wait) from None
        except (openai.APIError, httpx2.TransportError, json.JSONDecodeError) as error:
            raise ModelError(f"The reply broke off: {error}", "transport") from None


def function(name, **more):
    return {"type": "function", "function": {"name": name, **more}}


def arguments(request):
    messages = [{"role": "system", "content": request.instructions}] if request.instructions else []
    images = []
    for message, following in zip(request.messages, [*request.messages[1:], None], strict=True):
        messages.append(encoded(message, request.model))
        if message.result:
            images += [part for part in message.result.content if isinstance(part, Image)]
        if images and not (following and following.result):
            messages.append(encoded(Message.user(images), request.model))
            images = []
    body = {"model": request.model_name, "messages": messages, "stream": True}
    body["stream_options"] = {"include_usage": True}
    body |= request.settings.model_dump(include={"max_tokens"}, exclude_defaults=True)
    if request.tools:
        choice = request.settings.tool_choice
        body["tools"] = [function(t.name, description=t.description, parameters=t.schema) for t in request.tools]
        body["tool_choice"] = choice if choice in ("auto", "none", "required") else function(choice)
    if request.output_schema:
        schema = {"name": "output", "schema": request.output_schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return body


def encoded(message, model):
    fields = {"role": message.role, "content": message.text}
    urls = [f"data:{part.media_type};base64,{part.data}" for part in message.parts if isinstance(part, Image)]
    if urls:
        texts = [{"type": "text", "text": message.text}] if message.text else []
        fields["content"] = texts + [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    for part in message.parts:
        if isinstance(part, Reasoning) and message.model == model:
            fields["reasoning_content"] = part.text
    if message.result:
        fields["tool_call_id"] = message.result.call_id
        fields["content"] = message.text or "(empty)"
    if message.calls:
        fields["tool_calls"] = [
            {"id": c.id, **function(re.sub(r"\W", "_", c.name), arguments=json.dumps(c.arguments))}
            for c in message.calls
        ]
    return fields


async def read(stream, deltas):
    text, thought, calls, usage, finish = "", "", {}, Usage(), None
    async for chunk in stream:
        if chunk.usage:
            cached = chunk.usage.prompt_tokens_details.cached_tokens
            usage = Usage(chunk.usage.prompt_tokens, chunk.usage.completion_tokens, cache_read_tokens=cached)
        for choice in chunk.choices:
            delta, finish = choice.delta, choice.finish_reason or finish
            if getattr(delta, "reasoning_content", None):
                thought += delta.reasoning_content
                deltas.reasoning(delta.reasoning_content)
            if delta.content:
                text += delta.content
                deltas.text(delta.content)
            for piece in delta.tool_calls or ():
                calls.setdefault(piece.index, [piece.function.name, ""])[1] += piece.function.arguments or ""
    if finish is None:
        raise ModelError("The reply ended early.", "transport")
    parts = [part for part in (Reasoning(thought), Text(text)) if part.text]
    parts += [Call.parse(*call) for call in calls.values()]
    ending = {"length": "length", "content_filter": "refusal"}.get(finish, "stop")
    return Response(Message("assistant", tuple(parts)), usage, ending)


class TestSdkProvider(ChatFormat, ProviderContract):
    own_parser = False

    @contextmanager
    def serve(self, responses, key):
        stream = {"content-type": "text/event-stream"}
        replies = [loopback.Reply(raw.chunks, raw.status, stream | raw.headers, raw.end) for raw in responses]
        with chat.ChatServer(*replies, key=key) as server:
            yield Rig(Agent("sdk:fake", plugins=[Sdk(base_url=server.base_url, key=key)]), server.bodies)
