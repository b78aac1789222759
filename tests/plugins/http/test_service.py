import gzip
import itertools
import socket
import subprocess
import sys
import time
import traceback
from contextlib import asynccontextmanager
from email.utils import formatdate

import pytest
from pydantic import SecretStr

from seamline import Agent, ConfigError, ModelError
from seamline.testing import ScriptedModel
from seamline_http import BadReply, ErrorReply, Http, LineReader, Service
from support.loopback import Reply, Server, json_reply

KEY = "sk-very/secret-0123456789"


class Lines:
    """Decodes a toy format: lines, then "end". A line of JSON is an error."""

    def __init__(self):
        self.reader, self.lines = LineReader(), []

    def feed(self, chunk):
        self.lines += self.reader.feed(chunk)
        if self.lines and self.lines[-1].startswith(b"{"):
            raise ErrorReply(self.lines[-1])
        return b"end" in self.lines

    def finish(self):
        if b"end" not in self.lines:
            raise BadReply("no end", cut=True)
        return self.lines[: self.lines.index(b"end")]


@asynccontextmanager
async def service(url, http=None, **options):
    async with Agent(ScriptedModel([]), plugins=[http or Http()]) as agent:
        yield Service(agent, url, **{"key": SecretStr(KEY), "key_source": "TOY_KEY", **options})


async def failure(reply, **options):
    with Server(reply) as server:
        async with service(server.url, **options) as toy:
            with pytest.raises(ModelError) as caught:
                await toy.post("talk", b"{}", Lines())
        assert len(server.requests) == 1
    return caught.value


def error(status, message="No.", headers=None, **fields):
    return json_reply({"error": {"message": message, **fields}}, status, headers)


def minimax(code):
    return json_reply({"base_resp": {"status_code": code, "status_msg": "Said."}}, 400)


async def test_a_path_keeps_its_query_and_escapes_and_the_request_is_signed_last():
    async def sign(request):
        request.headers["x-signature"] = f"signed-{len(request.content)}-bytes"
        return [request.headers["x-signature"]]

    with Server(error(400, "Bad signed-2-bytes.")) as server:
        async with service(f"{server.url}/v1?a=1", sign=sign) as toy:
            with pytest.raises(ModelError, match=r"Bad \*\*\*"):
                await toy.post("arn%3Ax%2Fy:go?alt=sse", b"{}", Lines())
    assert server.requests[0].path == "/v1/arn%3Ax%2Fy:go?a=1&alt=sse"


async def test_a_model_call_goes_through_the_proxy_with_its_path_escaped():
    with Server(Reply([b"a\nend\n"]), Reply([b"b\nend\n"])) as proxy:
        async with service("http://B\xfccher.test:80/my models/", Http(proxy=proxy.url)) as toy:
            assert [await toy.post("caf\xe9#1", b"{}", Lines()) for _ in range(2)] == [[b"a"], [b"b"]]
    assert proxy.requests[1].path == "http://xn--bcher-kva.test/my%20models/caf%C3%A9%231"
    assert proxy.connections == 1


DIRECT_CALL = """
import sys, anyio
from seamline import Agent
from seamline_http import Service

async def main():
    async with Agent("openai:any") as agent:
        print(await Service(agent, sys.argv[1]).get("thing"), "httpx" in sys.modules)

anyio.run(main)
"""


def test_a_direct_call_does_not_pay_for_importing_httpx():
    with Server(json_reply({"a": 1})) as server:
        printed = subprocess.check_output([sys.executable, "-c", DIRECT_CALL, server.url], text=True)
    assert printed == "{'a': 1} False\n"


async def test_a_wait_that_is_given_in_the_body_is_read():
    assert (await failure(error(429, details=[{"@type": "RetryInfo", "retryDelay": "47s"}]))).retry_after == 47


async def test_posts_under_the_base_url_and_keeps_the_connection():
    with Server(*[Reply([b"a\nend\n", 0.01, b"\n"])] * 2) as server:
        async with service(f"{server.url}/v1/?version=2", headers={"X-Team": "blue"}) as toy:
            assert [await toy.post("talk", b"{}", Lines()) for _ in range(2)] == [[b"a"]] * 2
    request = server.requests[1]
    assert (request.path, request.body, request.connection) == ("/v1/talk?version=2", b"{}", 1)
    assert (request.headers["authorization"], request.headers["x-team"]) == (f"Bearer {KEY}", "blue")


@pytest.mark.parametrize("end", ["hang", "cut"])
async def test_a_whole_reply_survives_a_bad_goodbye(end):
    with Server(Reply([b"a\nend\n"], end=end)) as server:
        async with service(server.url) as toy:
            assert await toy.post("talk", b"{}", Lines()) == [b"a"]
            assert server.all_closed()


async def test_a_kept_connection_that_dies_as_the_request_leaves_does_not_fail_the_call():
    with Server(Reply([b"end\n"]), Reply(status=None, end="cut"), Reply([b"b\nend\n"])) as server:
        async with service(server.url) as toy:
            await toy.post("talk", b"{}", Lines())
            assert await toy.post("talk", b"{}", Lines()) == [b"b"]


async def test_a_compressed_reply_is_unpacked():
    with Server(Reply([gzip.compress(b'{"a": 1}')], headers={"content-encoding": "gzip"})) as server:
        async with service(server.url) as toy:
            assert await toy.get("thing") == {"a": 1}


@pytest.mark.parametrize(
    ("reply", "kind", "retryable", "words"),
    [
        (error(401, "Bad key."), "authentication", False, "401: Bad key. Check TOY_KEY."),
        (error(402), "quota", False, "Add credit"),
        (error(429, code="insufficient_quota", headers={"x-should-retry": "true"}), "quota", False, "No."),
        (error(400, "Your credit balance is too low"), "quota", False, "too low"),
        (error(429), "rate_limit", True, "Wait"),
        (error(400, code="context_length_exceeded"), "overflow", False, "Shorten"),
        (error(400, type="exceed_context_size_error"), "overflow", False, "Shorten"),
        (error(400, "prompt is too long: 9 > 8"), "overflow", False, "9 > 8"),
        (error(400, "Prompt too long", code="1261"), "overflow", False, "Shorten"),
        (error(429, code="1113"), "quota", False, "Add credit"),
        (error(401, code="1002"), "authentication", False, "TOY_KEY"),
        (error(400, "The number of tokens to keep is greater than the context length"), "overflow", False, "Shorten"),
        (minimax(1002), "rate_limit", True, "Said. Wait"),
        (minimax(1004), "authentication", False, "TOY_KEY"),
        (minimax(1008), "quota", False, "Add credit"),
        (minimax(2013), "rejected", False, "Said."),
        (error(500, "no funds (1008)"), "quota", False, "Add credit"),
        (error(429, details=[{"violations": [{"quotaId": "RequestsPerDayPerModel"}]}]), "quota", False, "limit"),
        (
            error(400, metadata={"provider_name": "Acme", "raw": '{"error": {"message": "Why"}}'}),
            "rejected",
            False,
            "Acme said: Why",
        ),
        (error(400, metadata={"raw": "prompt is too long"}), "overflow", False, "too long"),
        (error(400, "anthropic-workspace-id is required"), "rejected", False, "Give the workspace's id"),
        (error(403, code="unsupported_country_region_territory"), "authentication", False, "open here"),
        (error(500, "image input is not supported"), "rejected", False, "Leave the attachment out"),
        (Reply([], 407), "authentication", False, "proxy wants a login"),
        (json_reply({"Message": "Capital."}, 400), "rejected", False, "400: Capital."),
        (error(404), "rejected", False, "base URL"),
        (error(413), "rejected", False, "Send less"),
        (error(408), "transport", True, "408"),
        (error(529), "transport", True, "529"),
        (error(500, headers={"x-should-retry": "false"}), "transport", False, "500"),
        (json_reply([{"error": {"message": "Wrapped."}}], 400), "rejected", False, "400: Wrapped."),
        (json_reply({"error": "Plain."}, 400), "rejected", False, "400: Plain."),
        (json_reply({"detail": [{"msg": "Missing"}]}, 422), "rejected", False, "Missing"),
        (Reply([b"<html><title>Bad Gateway</title><script>"], 502), "transport", True, "HTML page (Bad Gateway)"),
        (Reply([], 503), "transport", True, "no reason given"),
        (Reply([b"Half"], 503, end="cut"), "transport", True, "Half"),
        (Reply([], 307, {"location": "/elsewhere"}), "rejected", False, "moved to /elsewhere"),
        (Reply([b'{"error": {"type": "overloaded_error", "message": "Busy"}}\n']), "transport", True, "Busy"),
        (Reply([b'{"error": {"code": 429}}\n']), "rate_limit", True, "mid-reply"),
        (Reply([b'{"error": {"type": "invalid_request_error"}}\n']), "rejected", False, "mid-reply"),
        (Reply([b"a\n"]), "transport", True, "no end"),
        (Reply([b"a\n"], end="cut"), "transport", True, "broke"),
        (Reply(status=None, end="cut"), "transport", True, "without answering"),
        (Reply(itertools.repeat(b"x" * 65_536)), "protocol", False, "longer than 16 MB"),
    ],
)
async def test_failures_are_typed_and_quote_the_server(reply, kind, retryable, words):
    failed = await failure(reply)
    assert (failed.kind, failed.retryable) == (kind, retryable)
    assert words in str(failed)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "-3"}, 0),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
    ],
)
async def test_retry_after_is_read(headers, seconds):
    assert (await failure(error(429, headers=headers))).retry_after == seconds


async def test_retry_after_may_be_a_date():
    failed = await failure(error(503, headers={"retry-after": formatdate(time.time() + 600, usegmt=True)}))
    assert 500 < failed.retry_after <= 600


async def test_an_endless_error_page_is_cut_and_escape_codes_are_dropped():
    failed = await failure(Reply(itertools.repeat(b"\x1b[2Jspam\n" * 1000), 500))
    assert len(str(failed)) < 800
    assert str(failed).isprintable()


@pytest.mark.parametrize(
    "reply",
    [
        error(401, f"Wrong key {KEY} and token gate-0123456789"),
        error(401, "x" * 585 + KEY),
        Reply([b"Bad " + KEY.replace("/", "\\/").encode()], 400),
        Reply([b'{"error": "%b"}\n' % KEY.encode()]),
    ],
)
async def test_errors_never_hold_a_secret(reply):
    failed = await failure(reply, headers={"x-gate": SecretStr("Token gate-0123456789")})
    shown = "".join(traceback.format_exception(failed))
    assert "***" in shown
    assert "sk-very" not in shown
    assert "gate-0123" not in shown


async def test_silence_names_the_option():
    assert "http.read_timeout" in str(await failure(Reply([b"a\n"], end="hang"), http=Http(read_timeout=0.2)))


async def test_a_server_that_is_down_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        async with service(url, url_source="TOY_URL") as toy:
            with pytest.raises(ModelError, match=f"Cannot connect to {url}.*TOY_URL") as caught:
                await toy.get("thing")
    assert caught.value.retryable


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_key_function_is_asked_before_each_request(is_async):
    keys = iter(["first", "second"])

    async def fetch():
        return next(keys)

    with Server(json_reply(1), json_reply(2)) as server:
        async with service(server.url, key=fetch if is_async else lambda: next(keys), key_header="api-key") as toy:
            await toy.get("thing")
            await toy.get("thing")
    assert [request.headers["api-key"] for request in server.requests] == ["first", "second"]


async def test_a_failing_key_function_is_an_authentication_error():
    with Server() as server:
        async with service(server.url, key=lambda: {}["token"]) as toy:
            with pytest.raises(ModelError, match="raised KeyError") as caught:
                await toy.get("thing")
    assert caught.value.kind == "authentication"


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("localhost:8080/v1", {}),
        ("http://", {}),
        ("http://127.0.0.1:99999", {}),
        ("http://me:hush@127.0.0.1", {}),
        ("http://127.000.000.010:8080/v1?key=hush", {}),
        ("http://127.0.0.1", {"key": SecretStr("hush\r\nx: y")}),
        ("http://127.0.0.1", {"key": SecretStr("“hush”")}),
        ("http://127.0.0.1", {"headers": {"x": "hush\ny"}}),
        ("http://127.0.0.1", {"headers": {"x y": "hush"}}),
    ],
)
def test_bad_settings_are_refused_without_showing_secrets(url, options):
    with pytest.raises(ConfigError) as caught:
        Service(Agent(ScriptedModel([])), url, **options)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("filler", [b"\n", b": keep-alive\n\n"])
async def test_keep_alive_lines_do_not_put_off_the_timeout(filler):
    problem = await failure(Reply(itertools.cycle([filler, 0.01])), http=Http(read_timeout=0.5))
    assert "sent no part of a reply for 0.5 s" in str(problem) and problem.retryable


async def test_a_slow_reply_may_take_longer_than_the_timeout():
    with Server(Reply([*[b"a\n", 0.05] * 30, b"end\n"])) as server:
        async with service(server.url, Http(read_timeout=1)) as toy:
            assert len(await toy.post("talk", b"{}", Lines())) == 30
