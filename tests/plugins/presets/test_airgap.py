"""Every refusal comes before any request, and the only server here is the test's own."""

import anyio
import httpx
import pytest

from seamline import Agent, ConfigError, Run, tool
from seamline.testing import ScriptedModel, call
from seamline_http import Http
from seamline_local import Local
from seamline_mcp import Mcp
from seamline_openai import OpenAI
from seamline_presets.airgap import Airgap
from seamline_routing import Routing
from support.chat_server import ChatServer, says
from support.commands import kernel
from support.kit import results


@pytest.fixture
def offline():
    sent = []
    yield Http(transport=httpx.MockTransport(lambda request: sent.append(request) or httpx.Response(500)))
    assert sent == []


@pytest.mark.parametrize("model", ["openai:m", "anthropic:m", "ollama:big-cloud", "groq:m"])
def test_a_remote_model_is_refused(model, offline, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    with pytest.raises(ConfigError, match=f"air-gapped, but the model '{model}'"):
        Agent(model, plugins=["airgap", offline]).run_sync("go")


def test_a_model_that_must_be_downloaded_is_not_local(tmp_path):
    async def ask():
        return (await Agent("local", plugins=[Local(cache_dir=tmp_path)]).providers())["local"].is_local("")

    assert anyio.run(ask) is False


def test_a_remote_fallback_and_a_remote_mcp_server_are_refused(offline):
    with pytest.raises(ConfigError, match="the model 'openai:'"):
        Agent(ScriptedModel([]), plugins=["airgap", offline, Routing(fallbacks=["openai:m"])]).run_sync("go")
    with ChatServer() as server, pytest.raises(ConfigError, match="MCP server 'far'"):
        Agent(ScriptedModel([]), plugins=[Mcp(servers={"far": {"url": server.url}}), "airgap"]).run_sync("go")


def test_a_model_on_loopback_is_allowed():
    with ChatServer(says("Hello.")) as server:
        assert Agent("openai:m", plugins=["airgap", OpenAI(base_url=server.base_url)]).run_sync("go").output == "Hello."


@pytest.mark.parametrize(("effects", "why"), [(["network"], "uses the network"), (None, "declares no effects")])
def test_a_tool_that_may_use_the_network_is_refused_unless_allowed(effects, why):
    model = ScriptedModel([call("send"), "Done."])
    agent = Agent(model, tools=[tool(lambda: "sent", name="send", effects=effects)], plugins=["airgap"])
    with pytest.raises(ConfigError, match=why):
        agent.run_sync("go")
    assert model.requests == []
    assert results(agent.clone(plugins=[Airgap(allow_tools=["se*"])]).run_sync("go"))[0].text == "sent"


def test_children_and_nested_calls_are_held_to_it(offline, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")

    @tool(effects=[])
    async def delegate(run: Run):
        child = await run.spawn("job", Agent("openai:m", plugins=[offline]), "go")
        nested = await run.call_tool("send", tool(lambda: "sent", name="send", effects=["network"]), {})
        return [(await child.wait()).error, nested.text]

    result = Agent(ScriptedModel([call("delegate"), "Done."]), tools=[delegate], plugins=["airgap"]).run_sync("go")
    assert results(result)[0].text.count("air-gapped") == 2


def test_the_doctor_sees_a_remote_model_offline(tmp_path):
    done = kernel("doctor", "--preset", "airgapped", "-m", "openai:m", cwd=tmp_path, OPENAI_API_KEY="key")
    assert done.returncode != 0 and "air-gapped" in done.stdout + done.stderr
