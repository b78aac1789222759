"""Which server and key each prefix gets, and what is known of its models."""

import json

import httpx
import pytest

from seamline import Agent, ConfigError, ModelError, ModelInfo
from seamline_anthropic import Anthropic, Endpoint
from seamline_http import Http
from support.commands import kernel
from support.messages_kit import on
from support.messages_server import MessagesServer, says

CAPPED = {"capped_hosted_tools": ("web_search",)}


@pytest.fixture(autouse=True)
def no_account(monkeypatch):
    for name in ("ANTHROPIC_AUTH_TOKEN", "MINIMAX_API_KEY"):
        monkeypatch.delenv(name, raising=False)


async def sent(model, **options):
    """The request of a run whose transport is a mock."""
    seen = []

    def respond(request):
        seen.append(request)
        return httpx.Response(200, content=b"".join(says("Hi.").chunks))

    await Agent(model, plugins=[Http(transport=httpx.MockTransport(respond)), Anthropic(**options)]).run("Go.")
    return seen[0]


def test_a_prefix_enables_the_plugin():
    for model in ("anthropic:claude-opus-5", "minimax-anthropic:MiniMax-M3"):
        assert isinstance(Agent(model).plugins["anthropic"], Anthropic)


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/"])
async def test_the_environment_may_name_a_server_that_needs_no_key(monkeypatch, suffix):
    with MessagesServer(says("Hi.")) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url + suffix)
        assert (await Agent("anthropic:local").run("Go.")).output == "Hi."
    assert "authorization" not in server.requests[0].headers


async def test_a_key_goes_only_to_its_own_service(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "theirs")
    monkeypatch.setenv("MINIMAX_API_KEY", "minimax")
    monkeypatch.setenv("ACME_KEY", "acme")
    local = "http://127.0.0.1:9"
    acme = Endpoint(base_url=local, key_variable="ACME_KEY", key_header="x-api-key")
    options = {"services": {"acme": acme, "bare": {"base_url": local}}, "headers": {"anthropic-beta": "new"}}
    requests = [await sent(f"{prefix}:m", **options) for prefix in ("anthropic", "minimax-anthropic", "acme", "bare")]
    requests.append(await sent("anthropic:m", base_url=local))
    requests.append(await sent("minimax-anthropic:m", services={"minimax-anthropic": {"base_url": local}}))
    assert [(str(r.url), *map(r.headers.get, ("authorization", "x-api-key", "anthropic-beta"))) for r in requests] == [
        ("https://api.anthropic.com/v1/messages", "Bearer theirs", None, "new"),
        ("https://api.minimax.io/anthropic/v1/messages", "Bearer minimax", None, None),
        (f"{local}/v1/messages", None, "acme", None),
        *[(f"{local}/v1/messages", None, None, None)] * 3,
    ]


async def test_a_token_stands_in_for_the_key(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "token")
    assert (await sent("anthropic:m")).headers["authorization"] == "Bearer token"


async def test_a_key_function_is_asked_before_each_request():
    keys = iter(("first", "second"))

    async def fresh():
        return next(keys)

    with MessagesServer(says("One."), says("Two.")) as server:
        agent = on(server, options={"api_key": fresh})
        for _ in range(2):
            await agent.run("Go.")
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer first", "Bearer second"]


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("anthropic:m", {}, "Set ANTHROPIC_API_KEY or the option anthropic.api_key"),
        ("minimax-anthropic:m", {}, "Set MINIMAX_API_KEY"),
        ("anthropic:", {}, "anthropic:MODEL"),
        ("anthropic:m", {"base_url": "localhost:8080"}, "the option anthropic.base_url"),
        ("anthropic:m", {"services": {"acme": {}}}, "needs a base_url"),
        ("anthropic:m", {"services": {"a:b": {"base_url": "http://127.0.0.1:9"}}}, "only letters"),
        ("minimax-anthropic:m", {"services": {"minimax-anthropic": {"enabled": False}}}, "No plugin serves"),
    ],
)
async def test_wrong_configuration_is_named_before_any_request(model, options, words):
    with pytest.raises(ConfigError, match=words):
        await sent(model, **options)


def test_a_service_is_added_in_the_agent_file(tmp_path, monkeypatch):
    monkeypatch.setenv("ACME_KEY", "secret-of-acme")
    with MessagesServer(says("Hi."), key="secret-of-acme") as server:
        (file := tmp_path / "agent.toml").write_text(
            f'model = "acme:m"\n[plugins.anthropic.services.acme]\nbase_url = "{server.url}"\n'
            'api_key = "${ACME_KEY}"\nmax_tokens = 500\n'
        )
        assert kernel("run", "-f", str(file), "Go.").stdout == "Hi.\n"
    assert server.bodies[0]["max_tokens"] == 500
    assert "secret-of-acme" not in json.dumps(Agent.from_file(file).describe())


async def test_models_are_listed_across_pages_and_described_by_the_server():
    blind = {"image_input": {"supported": False}}
    models = [{"id": name} for name in "abc"]
    models += [{"id": "claude-opus-5-6-20261201", "max_input_tokens": 777, "max_tokens": 55, "capabilities": blind}]
    models += [{"id": "local", "meta": {"n_ctx": 2048}, "capabilities": ["completion"]}]
    with MessagesServer(models=models) as server:
        async with on(server) as agent:
            provider = (await agent.providers())["anthropic"]
            assert await provider.info("claude-opus-5-6") == ModelInfo(
                True, False, True, True, False, 777, 55, **CAPPED
            )
            assert await provider.info("local") == ModelInfo(context_window=2048)
            assert await provider.info("unlisted") == ModelInfo()
            assert len(server.requests) == 3
            assert await provider.list_models() == [model["id"] for model in models]


async def test_without_a_listing_the_name_and_the_options_still_tell():
    with MessagesServer(key="other") as server:
        async with on(server, options={"services": {"anthropic": {"images": False}}}) as agent:
            provider = (await agent.providers())["anthropic"]
            assert await provider.info("claude-haiku-4-5") == ModelInfo(
                True, False, True, True, True, 200_000, 64_000, **CAPPED
            )
            with pytest.raises(ModelError, match="401"):
                await provider.list_models()
