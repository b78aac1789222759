"""Keys and headers as functions of the run."""

import json

import anyio
import httpx
import pytest

from seamline import Agent, ModelError, Run, RunFailed
from seamline_http import Http
from seamline_memory import Memory
from seamline_openai import OpenAI

ANSWER = b'data: {"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'


@pytest.fixture(autouse=True)
def operators_key(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "key-of-the-operator")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-of-the-operator")


class Wire:
    def __init__(self, refuse=False, **options):
        self.requests, self.refuse = [], refuse
        self.plugins = [Http(transport=httpx.MockTransport(self.respond)), OpenAI(api="chat", **options)]

    def respond(self, request):
        self.requests.append(request)
        if self.refuse:
            return httpx.Response(401, json={"error": {"message": f"No: {list(request.headers.values())}"}})
        if request.url.path.endswith("embeddings"):
            return httpx.Response(
                200, json={"data": [{"embedding": [1.0]} for _ in json.loads(request.content)["input"]]}
            )
        return httpx.Response(200, content=ANSWER)

    def agent(self, *more):
        return Agent("openai:m", plugins=[*self.plugins, *more])

    def sent(self, header="authorization"):
        return [request.headers.get(header) for request in self.requests]


def sync_key(run):
    return f"key-of-{run.tenant}"


async def async_key(run):
    await anyio.sleep(0.001)  # so that concurrent runs take turns
    return sync_key(run)


@pytest.mark.parametrize("key", [sync_key, async_key, lambda run: async_key(run)])
async def test_concurrent_runs_each_send_their_own_key(key):
    wire = Wire(api_key=key)
    async with wire.agent() as agent, anyio.create_task_group() as tasks:
        for tenant in "abcde":
            tasks.start_soon(lambda tenant=tenant: agent.run(tenant, tenant=tenant))
    prompts = [json.loads(request.content)["messages"][-1]["content"] for request in wire.requests]
    assert sorted(prompts) == list("abcde")
    assert wire.sent() == [f"Bearer key-of-{prompt}" for prompt in prompts]
    assert wire.sent("openai-organization") == [None] * 5


@pytest.mark.parametrize("headers", [{"X-Who": sync_key, "X-App": "shop"}, lambda run: {"X-Who": sync_key(run)}])
async def test_headers_may_be_functions(headers):
    wire = Wire(headers=headers)
    for tenant in "ab":
        await wire.agent().run("Go.", tenant=tenant)
    assert wire.sent("x-who") == ["key-of-a", "key-of-b"]


async def test_side_calls_children_and_embeddings_use_the_runs_key():
    wire = Wire(api_key=sync_key)

    async def work(run: Run):
        await run.call_model("side", "side")
        await (await run.spawn("own", wire.agent(), "own")).wait()
        await (await run.spawn("borrowing", Agent(), "borrowing")).wait()
        await wire.agent().run("unrelated", tenant="other")
        await (await run.agent.providers())["openai"].embed("e", ["text"])

    await wire.agent().act(work, tenant="acme")
    assert wire.sent() == [f"Bearer key-of-{tenant}" for tenant in ("acme", "acme", "acme", "other", "acme")]


async def test_memory_embeds_with_the_runs_key():
    wire = Wire(api_key=sync_key)

    async def work(run: Run):
        await run.call_tool("keep", "remember", {"text": "Likes tea."})
        await run.call_tool("find", "recall", {"query": "drinks"})

    await wire.agent(Memory(embedder="openai:e")).act(work, tenant="acme")
    assert set(wire.sent()) == {"Bearer key-of-acme"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"api_key": lambda run: {}[run.tenant]}, "raised KeyError"),
        ({"api_key": lambda run: None}, "gave nothing"),
        ({"api_key": lambda run: " "}, "gave nothing"),
        ({"api_key": lambda run: 7}, "printable ASCII"),
        ({"headers": lambda run: None}, "gave nothing"),
        ({"headers": lambda run: {"Authorization": None}}, "gave nothing for 'Authorization'"),
        ({"headers": lambda run: "text"}, "dict is needed"),
        ({"headers": {"X-Who": lambda run: "two\r\nlines"}}, "printable ASCII"),
    ],
)
async def test_a_function_that_fails_sends_nothing(options, words):
    wire = Wire(**options)
    with pytest.raises(RunFailed, match=words):
        await wire.agent().run("Go.", tenant="acme")
    assert not wire.requests


async def test_outside_a_run_there_is_no_key():
    wire = Wire(api_key=sync_key)
    async with wire.agent() as agent:
        await agent.run("Go.", tenant="acme")
        with pytest.raises(ModelError, match="needs a run"):
            await (await agent.providers())["openai"].embed("e", ["text"])
    assert len(wire.requests) == 1


async def test_nothing_that_a_function_gave_is_stored_though_the_server_quotes_it():
    wire = Wire(refuse=True, api_key=sync_key, headers=lambda run: {"X-Pass": f"pass-of-{run.tenant}"})
    async with wire.agent() as agent:
        with pytest.raises(RunFailed, match="No: ") as failed:
            await agent.run("Go.", tenant="acme")
        entries = await (await agent.journal()).read("acme", failed.value.result.session_id)
    assert "-of-acme" not in f"{failed.value} {list(entries)}"


def test_a_key_given_as_text_is_kept_as_a_secret():
    assert "hush" not in repr(OpenAI(api_key="hush", headers={"X-Pass": "hush"}))
