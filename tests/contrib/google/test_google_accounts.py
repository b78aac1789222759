"""Keys, tokens and addresses. Tokens come from a server on loopback, and requests for Google go to a mock."""

import json
import subprocess
import sys

import anyio
import httpx
import pytest

from seamline import Agent, ConfigError, Message, Request, RunFailed, Settings
from seamline_google import Google
from seamline_http import Http
from support import messages_server
from support.gemini_server import GeminiServer, error, says
from support.loopback import Server, json_reply
from support.messages_kit import echo, failure

GEMINI = "gemini-3.8-flash"


@pytest.fixture(scope="module")
def private_key():
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return rsa.generate_private_key(65537, 2048).private_bytes(*form).decode()


@pytest.fixture
def tokens():
    with Server() as server:
        yield server


@pytest.fixture
def key_file(tmp_path, private_key, tokens):
    account = {"type": "service_account", "project_id": "shop", "client_email": "agent@shop.example"}
    path = tmp_path / "key.json"
    path.write_text(json.dumps({**account, "private_key": private_key, "token_uri": f"{tokens.url}/token"}))
    return path


def token(value, seconds=3600):
    return json_reply({"access_token": value, "expires_in": seconds})


def on_vertex(server, model=GEMINI, **options):
    return Agent(f"vertex:{model}", tools=[echo], plugins=[Google(base_url=server.base_url, **options)])


async def sent_by(model, **options):
    requests = []

    def respond(request):
        requests.append(request)
        return httpx.Response(200, content=b"".join(says("Hi.").chunks))

    await Agent(model, plugins=[Google(**options), Http(transport=httpx.MockTransport(respond))]).run("Go.")
    return requests[-1]


async def test_default_credentials_give_the_project_and_one_token_for_all_runs(key_file, tokens, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(key_file))
    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "payer")
    monkeypatch.setenv("GEMINI_API_KEY", "not-for-vertex")
    tokens.replies.append(token("first"))
    with GeminiServer(*[says("Hi.")] * 5) as server:
        async with on_vertex(server) as agent, anyio.create_task_group() as group:
            for _ in range(5):
                group.start_soon(agent.run, "Go.")
    request = server.requests[4]
    assert request.path.startswith(f"/v1/projects/shop/locations/global/publishers/google/models/{GEMINI}:")
    assert (request.headers["authorization"], request.headers["x-goog-user-project"]) == ("Bearer first", "payer")
    assert (len(tokens.requests), "x-goog-api-key" in request.headers) == (1, False)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_token_that_has_expired_is_replaced_and_none_is_shown(key_file, tokens, encoding):
    key_file.write_text(key_file.read_text(), encoding=encoding)
    tokens.replies += [token("first-token", 1), token("second-token")]
    with GeminiServer(says("Hi."), error(403, "second-token may not")) as server:
        agent = on_vertex(server, credentials=str(key_file), project="other")
        await agent.run("Go.")
        raised = (await failure(agent)).exception
    assert [request.headers["authorization"] for request in server.requests] == [
        "Bearer first-token",
        "Bearer second-token",
    ]
    assert (raised.kind, "second-token" in str(raised), "Vertex AI User" in str(raised)) == (
        "authentication",
        False,
        True,
    )


async def test_credentials_that_are_refused_or_missing_or_damaged_are_explained(key_file, tokens):
    tokens.replies.append(json_reply({"error": "invalid_grant", "error_description": "Account not found"}, 400))
    with GeminiServer() as server:
        assert "Account not found" in (await failure(on_vertex(server, credentials=key_file))).error
        assert "gcloud auth application-default login" in (await failure(on_vertex(server))).error
        for damaged in (key_file.read_text()[:200], "[]", key_file.read_text().replace("MII", "")):
            key_file.write_text(damaged)
            with pytest.raises((ConfigError, RunFailed), match="not a service account's key file"):
                await on_vertex(server, credentials=key_file).run("Go.")
    assert server.requests == []


async def test_claude_on_vertex(key_file, tokens):
    tokens.replies.append(token("first"))
    calling = messages_server.says(messages_server.thinking("Hm."), messages_server.tool_use("echo", {}))
    replies = calling, messages_server.says("Done."), json_reply({"input_tokens": 42})
    with messages_server.MessagesServer(*replies, key="first") as server:
        async with on_vertex(server, "claude-haiku-4-5@20251001", credentials=key_file, location="us-east5") as agent:
            assert (await agent.run("Go.")).output == "Done."
            provider = (await agent.providers())["vertex"]
            assert await provider.count_tokens(Request(agent.model, "", [Message.user("Go.")], (), Settings())) == 42
            assert (await provider.info("claude-haiku-4-5@20251001")).context_window == 200_000
    models = "/v1/projects/shop/locations/us-east5/publishers/anthropic/models"
    assert server.requests[1].path == f"{models}/claude-haiku-4-5@20251001:streamRawPredict"
    assert server.requests[2].path == f"{models}/count-tokens:rawPredict"
    assert server.bodies[1]["messages"][1]["content"][0]["thinking"] == "Hm."


@pytest.mark.parametrize(
    ("location", "host"),
    [
        (None, "aiplatform.googleapis.com"),
        ("eu", "aiplatform.eu.rep.googleapis.com"),
        ("europe-west4", "europe-west4-aiplatform.googleapis.com"),
    ],
)
async def test_each_location_has_its_host(location, host):
    from google.oauth2.credentials import Credentials

    request = await sent_by(f"vertex:{GEMINI}", credentials=Credentials("token"), project="shop", location=location)
    assert (request.url.host, request.headers["authorization"]) == (host, "Bearer token")


async def test_the_environments_key_goes_only_to_the_gemini_api(monkeypatch):
    with pytest.raises(ConfigError, match="GEMINI_API_KEY"):
        await sent_by(f"google:{GEMINI}")
    with pytest.raises(ConfigError, match="not a location"):
        await sent_by(f"vertex:{GEMINI}", api_key="key", location="EU West")
    monkeypatch.setenv("GOOGLE_API_KEY", "ours")
    request = await sent_by(f"google:models/{GEMINI}")
    assert (
        request.url == f"https://generativelanguage.googleapis.com/v1beta/models/{GEMINI}:streamGenerateContent?alt=sse"
    )
    assert request.headers["x-goog-api-key"] == "ours"
    request = await sent_by(f"google:{GEMINI}", base_url="https://gateway.example/v1/")
    assert (request.url.path.startswith("/v1/models/"), "x-goog-api-key" in request.headers) == (True, False)


async def test_each_tenant_has_its_own_key_or_token():
    with GeminiServer(*[says("Hi.")] * 4) as server:
        by_key = on_vertex(server, api_key=lambda run: f"key-{run.tenant}")
        by_token = on_vertex(server, project="shop", headers=lambda run: {"Authorization": f"Bearer {run.tenant}"})
        for agent in (by_key, by_token):
            for tenant in "ab":
                await agent.run("Go.", tenant=tenant)
    sent = [request.headers.get("x-goog-api-key") or request.headers["authorization"] for request in server.requests]
    assert sent == ["key-a", "key-b", "Bearer a", "Bearer b"]


@pytest.mark.slow
def test_other_agents_import_neither_package_and_loading_them_imports_no_vendors_library():
    script = """
import sys
from seamline import Agent
from seamline.testing import ScriptedModel

def loaded():
    return {name.partition(".")[0] for name in sys.modules} | sys.modules.keys()

Agent(ScriptedModel(["Hi."])).run_sync("Go.")
Agent("anthropic:claude-opus-5")
assert not loaded() & {"seamline_google", "seamline_bedrock"}
Agent("vertex:gemini-3.8-flash"), Agent("bedrock:model")
assert loaded() >= {"seamline_google", "seamline_bedrock"}
assert not loaded() & {"google.auth", "botocore"}
"""
    subprocess.run([sys.executable, "-c", script], check=True)
