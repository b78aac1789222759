"""The seam `transform_http_request`, with each provider."""

import json
import re
from pathlib import Path

import anyio
import pytest

from seamline import Agent, Plugin, Run, RunFailed, hookimpl
from seamline_anthropic import Anthropic
from seamline_ollama import Ollama
from seamline_openai import OpenAI
from support.loopback import Reply, Server, json_reply

pytestmark = pytest.mark.anyio
PROVIDERS = {"openai": OpenAI, "anthropic": Anthropic, "ollama": Ollama}
ANSWER = b'data: {"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'


def readme_plugin():
    readme = (Path(__file__).parents[3] / "plugins/http/README.md").read_text()
    names = {}
    exec(next(block for block in re.findall(r"```python\n(.*?)```", readme, re.S) if "Gateway" in block), names)
    return names["Gateway"]()


class Changing(Plugin):
    require = ("http",)
    change: object

    @hookimpl
    async def transform_http_request(self, run, request):
        await anyio.sleep(0.001)  # so that concurrent runs take turns
        return self.change(run, request)


@pytest.fixture
def server():
    with Server(*[Reply([ANSWER])] * 20) as server:
        yield server


def agent_for(server, *plugins, **options):
    return Agent("openai:m", plugins=[OpenAI(base_url=server.url, api="chat", api_key="shared"), *plugins], **options)


@pytest.mark.parametrize("prefix", PROVIDERS)
async def test_headers_and_fields_are_sent_and_not_stored_though_the_server_quotes_them(prefix):
    def quote_back(request):
        if request.path == "/api/show":
            return json_reply({})
        return json_reply({"error": {"message": f"No: {request.headers['x-pass']} {request.json['badge']}"}}, 400)

    def change(run, request):
        return request.with_json(request.json() | {"badge": "badge-of-ann"}).with_headers({"X-Pass": "pass-of-ann"})

    with Server(quote_back, quote_back) as server:
        agent = Agent(f"{prefix}:m", plugins=[PROVIDERS[prefix](base_url=server.url), Changing(change=change)])
        async with agent:
            with pytest.raises(RunFailed, match="No: ") as failed:
                await agent.run("Go.")
            entries = await (await agent.journal()).read("", failed.value.result.session_id)
    sent = server.requests[-1]
    assert (sent.headers["x-pass"], sent.json["badge"], sent.json["model"]) == ("pass-of-ann", "badge-of-ann", "m")
    assert "of-ann" not in repr(list(entries))


async def test_concurrent_runs_each_send_their_own(server):
    def change(run, request):
        assert "shared" not in str(vars(request))
        return request.with_headers({"Authorization": f"Bearer {run.tenant}"}) if run.tenant != "plain" else None

    async with agent_for(server, Changing(change=change)) as agent, anyio.create_task_group() as tasks:
        for tenant in ("a", "b", "plain", "c"):
            tasks.start_soon(lambda tenant=tenant: agent.run(tenant, tenant=tenant))
    keys = {sent.json["messages"][-1]["content"]: sent.headers["authorization"] for sent in server.requests}
    assert keys == {"a": "Bearer a", "b": "Bearer b", "c": "Bearer c", "plain": "Bearer shared"}


async def test_the_readmes_plugin_reaches_side_calls_and_children_but_no_other_agent(server):
    async def work(run: Run):
        await run.call_model("side", "side")
        own = await run.spawn("own", agent_for(server), "own")
        await own.wait()
        await (await run.spawn("borrowing", Agent(), "borrowing")).wait()
        await agent_for(server).run("unrelated")

    result = await agent_for(server, readme_plugin()).act(work, tenant="acme")
    side, own, borrowing, unrelated = server.requests
    assert side.headers["x-session-id"] == borrowing.headers["x-session-id"] == result.session_id
    assert own.headers["x-session-id"] != result.session_id
    assert [sent.json.get("user") for sent in server.requests] == ["acme", "acme", "acme", None]
    assert "x-session-id" not in unrelated.headers


async def test_a_hook_can_log_the_exact_body(server):
    seen = []
    await agent_for(server, Changing(change=lambda run, request: seen.append(request))).run("Go.")
    assert [(each.url, each.body) for each in seen] == [(server.url + sent.path, sent.body) for sent in server.requests]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda run, request: request.with_headers({"X-Note": "two\r\nlines"}), "printable ASCII"),
        (lambda run, request: request.with_headers({"X-Turn": 1}), "printable ASCII"),
        (lambda run, request: request.with_headers({"Content-Length": "1"}), "Leave it out"),
        (lambda run, request: json.loads(request.body), "with_json"),
    ],
)
async def test_a_mistake_sends_nothing(server, change, words):
    with pytest.raises(RunFailed, match=words):
        await agent_for(server, Changing(change=change)).run("Go.")
    assert not server.requests
