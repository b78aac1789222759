"""Credentials, signatures and addresses. Requests for AWS go to a mock."""

import hashlib
import hmac
import json
import os
import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest

from seamline import Agent, ConfigError, Plugin, hookimpl
from seamline_bedrock import Bedrock
from seamline_http import Http
from support.converse_server import NOVA, ConverseServer, error, says
from support.messages_kit import failure

ARN = "arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.amazon.nova-pro-v1:0"


def on(server, model=NOVA, plugins=(), **options):
    return Agent(f"bedrock:{model}", plugins=[*plugins, Bedrock(base_url=server.base_url, **options)])


def signer_of(request, secret):
    """The key's id and the region, once the signature has been worked out again from what arrived."""
    fields = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    key_id, scope, names, signature = re.fullmatch(fields, request.headers["authorization"]).groups()
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", quote(request.path), "", headers, names, hashlib.sha256(request.body).hexdigest()])
    digest = hashlib.sha256(canonical.encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for step in [*scope.split("/"), "\n".join(["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, digest])]:
        key = hmac.digest(key, step.encode(), "sha256")
    assert (key.hex(), scope.split("/")[2]) == (signature, "bedrock")
    return key_id, scope.split("/")[1]


class Tagger(Plugin):
    require = ("http",)

    @hookimpl
    def transform_http_request(self, request):
        return request.with_json({**request.json(), "requestMetadata": {"team": "é"}})


async def test_the_final_request_is_signed_and_no_secret_is_shown(monkeypatch):
    environment = {"ACCESS_KEY_ID": "ID", "SECRET_ACCESS_KEY": "secret", "SESSION_TOKEN": "the-session-token"}
    for name, value in {**environment, "REGION": "eu-west-1"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    with ConverseServer(error(403, "The canonical string had the-session-token")) as server:
        raised = (await failure(on(server, ARN, [Tagger()]))).exception
    assert signer_of(server.requests[0], "secret") == ("ID", "eu-west-1")
    assert server.requests[0].headers["x-amz-security-token"] == "the-session-token"
    assert (raised.kind, "the-session-token" in str(raised), "IAM" in str(raised)) == ("authentication", False, True)


async def test_a_profile_gives_the_region_and_credentials_that_are_renewed(monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "not-for-a-profile")
    config = Path(os.environ["AWS_CONFIG_FILE"])
    keys, printer = config.with_name("keys.json"), config.with_name("printer.py")
    printer.write_text(f"print(open({str(keys)!r}).read())")
    config.write_text(f"[profile shop]\nregion = ap-south-1\ncredential_process = {sys.executable} -S {printer}\n")
    with ConverseServer(says("Hi."), says("Hi.")) as server:
        async with on(server, profile="shop") as agent:
            for key_id in ("FIRST", "SECOND"):
                fields = {"Version": 1, "AccessKeyId": key_id, "SecretAccessKey": "secret", "Expiration": soon()}
                keys.write_text(json.dumps(fields))
                await agent.run("Go.")
    assert [signer_of(request, "secret") for request in server.requests] == [
        ("FIRST", "ap-south-1"),
        ("SECOND", "ap-south-1"),
    ]


def soon():
    return (datetime.now(UTC) + timedelta(minutes=5)).isoformat()


async def test_what_is_missing_is_named():
    with ConverseServer() as server:
        for options, words in [
            ({}, "need a region"),
            ({"region": "EU"}, "not a region"),
            ({"profile": "x"}, "profile"),
        ]:
            with pytest.raises(ConfigError, match=words):
                await on(server, **options).run("Go.")
        assert "aws configure" in (await failure(on(server, region="us-east-1"))).error
    assert server.requests == []


async def test_a_key_comes_from_the_environment_or_from_the_run(monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "ours")
    requests = []

    def respond(request):
        requests.append(request)
        return httpx.Response(200, content=b"".join(says("Hi.").chunks))

    for options in ({}, {"api_key": lambda run: f"key-{run.tenant}"}):
        plugins = [Bedrock(region="us-east-1", **options), Http(transport=httpx.MockTransport(respond))]
        await Agent(f"bedrock:{NOVA}", plugins=plugins).run("Go.", tenant="a")
    assert [request.headers["authorization"] for request in requests] == ["Bearer ours", "Bearer key-a"]
    assert requests[0].url.host == "bedrock-runtime.us-east-1.amazonaws.com"
