"""Requests that must be refused, and the OpenAPI document."""

import re

import pytest

from seamline import Agent, ConfigError
from seamline.testing import ScriptedModel
from seamline_web import WebApp
from support.web import client, served

JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def server():
    with served(Agent(ScriptedModel(lambda request: "Hello.")), max_body_bytes=200_000) as running:
        yield running


def test_every_route_needs_the_token(server):
    with client(server.url, None) as stranger:
        for path, operations in stranger.get("/openapi.json").json()["paths"].items():
            for method in operations:
                assert stranger.request(method, path).status_code == 401, (method, path)
        for given in (b"Bearer wrong", b"Bearer", b"Bearer \xe9", f"Basic {server.token}"):
            assert stranger.get("/api/info", headers={"authorization": given}).status_code == 401
        assert stranger.get("/api/info", params={"token": server.token}).status_code == 401
        for path in ("/%2e%2e/_app.py", "/api%2Finfo", "/%00"):
            assert stranger.get(path).status_code in (401, 404)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "other.test"}, 403),
        ({"host": "localhost.other.test:80"}, 403),
        ({"origin": "http://other.test"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "localhost:1", "origin": "http://localhost:2"}, 403),
        ({"host": "localhost:1", "origin": "http://localhost:1"}, 200),
    ],
)
def test_host_and_origin_are_checked(server, headers, status):
    for path in ("/api/info", "/"):
        response = server.http.get(path, headers=headers)
        assert response.status_code == status
        assert "default-src 'none'" in response.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 422, "JSON object"),
        (b"[]", 422, "JSON object"),
        (b'{"message": ', 422, "not valid JSON"),
        (b'{"message": "\xff"}', 400, "UTF-8"),
        (b"[" * 100_000, 400, "nesting"),
        (b'{"message": 5}', 422, "message"),
        (b'{"message": " "}', 400, "empty"),
        (b'{"message": "\\ud800"}', 422, "message"),
        (b'{"message": "x", "sesion_id": "s"}', 422, "sesion_id"),
        (b'{"message": "x", "session_id": "a\\u0000"}', 400, "session_id"),
        (b'{"message": "x", "images": ["http://other.test/a.png"]}', 400, "images.0 is not base64"),
        (b'{"message": "x", "images": ["AAAA"]}', 400, "not a PNG"),
        (b" " * 200_001, 413, "200,000"),
        ([b" " * 100_001] * 2, 413, "200,000"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_body_gets_a_4xx_that_names_the_cause_and_starts_nothing(server, body, status, cause):
    response = server.http.post("/api/chat", content=body, headers=JSON)
    assert response.status_code == status and cause in response.json()["error"], response.text
    assert server.http.get("/api/sessions").json()["sessions"] == []


def test_unknown_names_are_named(server):
    for path in ("/api/nope", "/api/runs/nope", "/api/sessions/nope", "/api/info?agent=nope"):
        response = server.http.get(path)
        assert response.status_code == 404 and "nope" in response.json()["error"]


def test_the_docs_list_every_route_and_load_nothing_from_elsewhere(server):
    page = server.http.get("/docs").text
    assert all(f"<code>{path}</code>" in page for path in server.http.get("/openapi.json").json()["paths"])
    assert "<script" not in page
    assert set(re.findall(r'(?:href|src)="([^#].*?)"', page)) == {"data:,", "docs.css", "openapi.json"}


@pytest.mark.parametrize(
    ("count", "options", "cause"),
    [
        (1, {}, "token= or identify="),
        (1, {"token": ""}, "not empty"),
        (2, {"token": "t"}, "Two agents"),
        (1, {"token": "t", "hosts": ["https://a.test"]}, "no scheme"),
    ],
)
def test_a_bad_configuration_is_refused(count, options, cause):
    with pytest.raises(ConfigError, match=cause):
        WebApp([Agent(ScriptedModel([]))] * count, **options)
