"""Addresses other than 127.0.0.1 exist here only in a fake resolver and transport. `offline` enforces that."""

import base64
import gzip
import os
import shutil
import socket
import ssl
import subprocess
import sys
import tracemalloc
import zlib
from datetime import UTC, datetime, timedelta
from itertools import repeat

import anyio
import httpx
import pytest

from seamline import Agent, ConfigError, tool
from seamline.testing import ScriptedModel, call, say
from seamline_evals import RecordedRun, replay
from seamline_fetch import Fetch
from seamline_http import Http
from seamline_permissions import Permissions
from seamline_secrets import Secret, Secrets
from support.kit import approve, results
from support.loopback import Reply, Server

PUBLIC, PUBLIC_6 = "93.184.216.34", "2606:2800:220:1::1"
TEXT = {"content-type": "text/plain"}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    strays = []

    def only_loopback(function, host_of):
        def guarded(*arguments, **options):
            if (host := host_of(arguments)) not in ("127.0.0.1", b"127.0.0.1"):
                strays.append(host)
                raise OSError("tests stay on loopback")
            return function(*arguments, **options)

        return guarded

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback(socket.getaddrinfo, lambda given: given[0]))
    monkeypatch.setattr(socket.socket, "connect", only_loopback(socket.socket.connect, lambda given: given[1][0]))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    yield
    assert strays == []


async def use(name, plugins, **arguments):
    model = ScriptedModel([call(name, **arguments), say("Done.")])
    return results(await Agent(model, plugins=plugins).run("Go."))[0]


class Web:
    """A fake resolver and transport. Each takes the next of its answers, and repeats the last."""

    def __init__(self, *replies, dns=([PUBLIC],)):
        self.replies, self.dns, self.requests, self.lookups = list(replies or [page("hello")]), list(dns), [], []

    async def resolve(self, host):
        self.lookups.append(host)
        return self._next(self.dns)

    def respond(self, request):
        self.requests.append(request)
        return self._next(self.replies)

    def _next(self, answers):
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def fetch(self, url="https://site.test/a/b", page=1, plugins=(), **options):
        plugins = [Http(transport=httpx.MockTransport(self.respond)), Fetch(resolver=self.resolve, **options), *plugins]
        return await use("http_fetch", plugins, url=url, page=page)


def page(body, kind="text/plain", status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()} | (
        {"content-type": kind} if kind else {}
    )
    return httpx.Response(
        status, headers=headers, stream=httpx.ByteStream(body.encode() if type(body) is str else body)
    )


def redirect(location):
    return page("", status=302, location=location)


def body(result):
    assert not result.is_error, result.text
    return result.text.partition("\n\n")[2]


async def local(url, http=None, address="127.0.0.1", **options):
    async def resolve(host):
        return [address]

    fetch = Fetch(**{"allow_networks": ["127.0.0.1"], **options}, resolver=resolve)
    return await use("http_fetch", [http or Http(), fetch], url=url)


@pytest.fixture
def anyio_backend():
    return "asyncio"


both_backends = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])


def test_it_is_found_through_its_entry_point_and_declares_its_effects():
    model = ScriptedModel([say("Hi.")])
    Agent(model, plugins=["fetch"]).run_sync("Hi.")
    assert {spec.name: (spec.effects, spec.schema.get("required", [])) for spec in model.requests[0].tools} == {
        "now": ((), []),
        "http_fetch": (("network",), ["url"]),
    }


def test_the_html_parser_is_not_imported_with_the_plugin():
    subprocess.run([sys.executable, "-c", "import sys, seamline_fetch; assert 'bs4' not in sys.modules"], check=True)


async def test_an_agent_file_configures_it(tmp_path):
    (tmp_path / "agent.toml").write_text('[plugins.fetch]\nallow_networks = ["127.0.0.1/32"]\ntimezone = "UTC"\n')
    with Server(Reply([b"hello"], headers=TEXT)) as server:
        model = ScriptedModel([call("http_fetch", url=server.url), call("now"), say("Done.")])
        fetched, time = results(await Agent.from_file(tmp_path / "agent.toml").clone(model=model).run("Go."))
    assert fetched.text == f"{server.url} (200, text/plain)\n\nhello"
    assert time.text.endswith(", UTC)")


async def test_now_gives_the_time_in_a_zone():
    for arguments, offset in (({"timezone": "asia/kolkata"}, 5.5), ({}, 9)):
        text = (await use("now", [Fetch(timezone="Asia/Tokyo")], **arguments)).text
        moment = datetime.fromisoformat(text.split()[0])
        assert moment.utcoffset() == timedelta(hours=offset) and moment.strftime("%A") in text
        assert abs(datetime.now(UTC) - moment) < timedelta(minutes=10)
    assert datetime.fromisoformat((await use("now", ["fetch"])).text.split()[0]).tzinfo


async def test_an_unknown_zone_is_explained():
    assert "America/New_York" in (await use("now", ["fetch"], timezone="New York")).text
    assert "There is no time zone" in (await use("now", ["fetch"], timezone="../zone")).text
    with pytest.raises(ConfigError, match="Europe/Berlin"):
        Fetch(timezone="Europe/Berlim")


NOT_PUBLIC = """127.0.0.1 127.9.9.9 0.0.0.0 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 192.0.0.192
168.63.129.16 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 fec0::1 ff0e::1 ::ffff:127.0.0.1
::ffff:a9fe:a9fe ::7f00:1 ::ffff:0:7f00:1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
async def test_an_address_that_is_not_public_is_refused_written_resolved_or_redirected_to(address):
    url = f"http://[{address}]/" if ":" in address else f"http://{address}/"
    written, resolved, redirected = Web(), Web(dns=[[address]]), Web(redirect(url))
    for result in (await written.fetch(url), await resolved.fetch(), await redirected.fetch()):
        assert result.is_error and "not at a public address" in result.text
    assert (written.requests, resolved.requests, len(redirected.requests)) == ([], [], 1)


@pytest.mark.parametrize(
    "url",
    [
        *(
            f"http://{host}/"
            for host in ("2130706433", "0x7f000001", "0X7F.1", "0177.0.0.1", "127.1", "127.0.0.1.", "0")
        ),
        *(f"http://{host}/" for host in ("１２７.0.0.1", "127。0。0。1", "%31%32%37.0.0.1", "site.test@127.0.0.1")),
        *(f"http://{host}/" for host in (f"[{PUBLIC_6}%25eth0]", "[::1", "site.test:99999", "site.test:0", "a b", "")),
        *("file:///notes.txt", "ftp://site.test/", "site.test", "http://site.test/\r\nx: y", "http://xn--/"),
        pytest.param("http://site.test/" + "a" * 8000, id="long"),
    ],
)
async def test_an_odd_url_is_refused_before_any_look_up(url):
    web = Web()
    result = await web.fetch(url)
    assert result.is_error and result.text.startswith(("Refused", "The URL"))
    assert (web.lookups, web.requests) == ([], [])


@pytest.mark.parametrize("address", [PUBLIC, PUBLIC_6, "64:ff9b::5db8:d822"])
async def test_the_request_goes_to_the_address_that_was_judged(address):
    web = Web(dns=[["10.0.0.1", address], ["127.0.0.1"]])
    assert body(await web.fetch("https://bücher.test:8443/a?b=1")) == "hello"
    (request,) = web.requests
    assert (request.url.host, request.url.port, request.url.raw_path) == (address, 8443, b"/a?b=1")
    assert request.headers["host"] == "xn--bcher-kva.test:8443"
    assert web.lookups == [request.extensions["sni_hostname"]] == ["xn--bcher-kva.test"]


async def test_a_name_that_turns_private_between_redirects_is_refused():
    web = Web(redirect("/next"), dns=[[PUBLIC], ["10.0.0.1"]])
    assert "After a redirect to https://site.test/next: Refused" in (await web.fetch()).text
    assert len(web.requests) == 1


async def test_allowing_one_network_allows_no_other():
    assert body(await Web().fetch("http://[::ffff:10.1.2.3]/", allow_networks=["10.1.0.0/16"])) == "hello"
    assert (await Web().fetch("http://10.2.2.3/", allow_networks=["10.1.0.0/16"])).is_error


async def test_the_next_address_is_tried_and_failures_are_explained():
    web = Web(httpx.ConnectError("no route"), page("hello"), dns=[[PUBLIC_6, "2606:2800:220:1::2", PUBLIC]])
    assert body(await web.fetch()) == "hello" and web.requests[1].url.host == PUBLIC
    assert "Cannot fetch https://site.test/a/b: no route" in (await Web(httpx.ConnectError("no route")).fetch()).text
    assert "site.test was not found" in (await Web(dns=[socket.gaierror()]).fetch()).text


async def test_redirects_are_capped_and_carry_no_credentials_elsewhere():
    web = Web(redirect("../c"), redirect("//other.test/d"), page("hello", set_cookie="a=b"))
    assert (await web.fetch("https://me:pw@site.test/a/b")).text.startswith("https://other.test/d (200")
    assert [r.headers.get("authorization") for r in web.requests] == ["Basic bWU6cHc=", "Basic bWU6cHc=", None]
    web = Web(redirect("/again"))
    assert "after 2 redirects" in (await web.fetch(max_redirects=2)).text and len(web.requests) == 3
    assert "must begin with http" in (await Web(redirect("file:///notes.txt")).fetch()).text


@both_backends
async def test_html_becomes_markdown():
    html = """<title>A &amp; B</title><style>p{}</style><nav>menu</nav><script>run()</script><!-- aside -->
    <h1>Head</h1><p hidden>unseen</p><p style="display: none">unseen</p><p>See <a href="../c">my_page</a>&#27;.
    <img src="data:image/png;base64,AAAA" alt="dot"></p><ul><li>one</li></ul><pre>if a:\n    b()</pre>
    <table><tr><th>k</th></tr><tr><td>v</td></tr></table>"""
    text = body(await Web(page(html, "text/html")).fetch())
    for wanted in ("Title: A & B", "# Head", "[my_page](https://site.test/c).", "- one", "if a:\n    b()", "| v |"):
        assert wanted in text
    for unwanted in ("p{}", "menu", "run()", "aside", "unseen", "AAAA", "\x1b"):
        assert unwanted not in text


async def test_deeply_nested_html_is_still_read():
    assert body(await Web(page("<html>" + "<div>" * 3000 + "deep", kind=None)).fetch()) == "deep"


async def test_reading_html_is_within_the_time_cap():
    result = await Web(page("<p><b>x</b>" * 450_000, "text/html")).fetch(timeout=0.2)
    assert "within 0.2 s" in result.text


@pytest.mark.parametrize(
    ("data", "kind", "text"),
    [
        (b'{"a": "<b>\\u00e9"}', "application/json", '{"a": "<b>\\u00e9"}'),
        ("日本語".encode("shift_jis"), "text/plain; charset=Shift_JIS", "日本語"),
        ("“é”".encode("cp1252"), "text/plain; charset=iso-8859-1", "“é”"),
        ("café au lait".encode("cp1252"), "text/plain", "caf\ufffd au lait"),
        ("éèê".encode() + b"\xff", "text/plain", "éèê\ufffd"),
        ("héllo".encode("utf-16"), "text/plain; charset=utf-8", "héllo"),
        ('<meta charset="koi8-r"><p>привет'.encode("koi8-r"), "text/html", "привет"),
        ("é".encode(), "text/plain; charset=nonsense", "é"),
        ("é".encode(), "text/plain; charset=zlib", "é"),
        (b"a\r\n\x1b[2Jb", "application/octet-stream", "a\n[2Jb"),
        (b"", "text/plain", "[The body is empty.]"),
    ],
)
async def test_text_is_decoded(data, kind, text):
    assert body(await Web(page(data, kind)).fetch()) == text


@pytest.mark.parametrize(("data", "kind"), [(b"PK", "application/zip"), (b"\x7fELF\0\0", "text/plain")])
async def test_binary_data_gets_a_clear_answer(data, kind):
    result = await Web(page(data, kind)).fetch()
    assert result.is_error and f"{kind}) is binary data" in result.text


async def test_an_error_status_is_an_error_with_the_start_of_the_body():
    result = await Web(page("no such thing " * 1000, status=404)).fetch()
    assert result.is_error and "(404, text/plain)\n\nno such thing" in result.text and len(result.text) < 2100


async def test_a_long_text_comes_in_pages_that_lose_nothing():
    text = "".join(f"line {number}\n" for number in range(30))
    web = Web(page(text))
    parts = [body(await web.fetch(page=number, page_chars=100)).rpartition("\n\n") for number in (1, 2, 3)]
    assert "".join(part[0] for part in parts) == text and all(part[0].endswith("\n") for part in parts)
    assert (parts[0][2], parts[2][2]) == ("[Page 1 of 3. Call again with page=2 for more.]", "[Page 3 of 3.]")
    assert "the last is page 3" in (await web.fetch(page=4, page_chars=100)).text


async def test_compressed_bodies_are_read_or_explained():
    for data, encoding in (
        (gzip.compress(b"hel") + gzip.compress(b"lo"), "gzip"),
        (zlib.compress(b"hello"), "deflate"),
        (zlib.compress(b"hello", wbits=-15), "deflate"),
    ):
        assert body(await Web(page(data, content_encoding=encoding)).fetch()) == "hello"
    for data in (b"junk", gzip.compress(b"hello")[:-6]):
        assert "damaged" in (await Web(page(data, content_encoding="gzip")).fetch()).text
    assert "'br'" in (await Web(page(b"x", content_encoding="br")).fetch()).text


async def test_the_size_cap_holds_while_decompressing():
    web = Web(page(gzip.compress(b"a" * 40_000_000), content_encoding="gzip"))
    tracemalloc.start()
    try:
        result = await web.fetch(max_bytes=50_000, page_chars=80_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert body(result) == "a" * 50_000 + "\n\n[The document is incomplete: reading stops at 50,000 bytes.]"
    assert peak < 20_000_000


async def test_a_secret_in_a_url_reaches_its_host_and_is_masked_on_the_way_back():
    secrets = Secrets(vault={"k": Secret(value="v4lue|of key", tools=["http_fetch"], hosts=["site.test"])})
    web = Web(page("you sent v4lue|of key"))
    result = await web.fetch("https://site.test/?key=__secret_k__", plugins=[secrets])
    assert web.requests[0].url.params["key"] == "v4lue|of key"
    assert result.text == "https://site.test/?key=__secret_k__ (200, text/plain)\n\nyou sent __secret_k__"


async def test_loopback_is_refused_by_default_without_a_connection():
    with Server() as server:
        assert "not at a public address" in (await use("http_fetch", ["fetch"], url=server.url)).text
        assert server.connections == 0


async def test_the_systems_resolver_is_the_default(monkeypatch):
    async def getaddrinfo(host, port, **options):
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", 0))]

    monkeypatch.setattr(anyio, "getaddrinfo", getaddrinfo)
    assert "not at a public address" in (await use("http_fetch", ["fetch"], url="http://site.test/")).text


@both_backends
@pytest.mark.parametrize(
    ("reply", "options", "answer"),
    [
        (Reply(repeat(b"x " * 5000), headers=TEXT), {"max_bytes": 1000}, "stops at 1,000 bytes"),
        (Reply([b"x", 0.05] * 1000, headers=TEXT), {"timeout": 0.2}, "within 0.2 s"),
        (Reply(status=None, end="hang"), {"timeout": 0.2}, "within 0.2 s"),
        (Reply([b"x"], headers=TEXT, end="cut"), {}, "broke off"),
        (Reply(status=None, end="close"), {}, "broke off"),
    ],
    ids=["endless", "dripping", "silent", "cut", "mute"],
)
async def test_a_bad_server_gets_a_bounded_answer_and_no_connection_is_left(reply, options, answer):
    with Server(reply) as server:
        assert answer in (await local(server.url, **options)).text
        assert server.all_closed()


@pytest.fixture
def tls(tmp_path):
    if not shutil.which("openssl"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("openssl is not installed")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert"
    names = ["-subj", "/CN=site.test", "-addext", "subjectAltName=DNS:site.test"]
    subprocess.run([*command.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    return context


@both_backends
async def test_the_certificate_is_checked_against_the_name(tls, tmp_path):
    with Server(Reply([b"hello"], headers=TEXT), tls=tls) as server:
        trusting = Http(ca=tmp_path / "cert")
        assert body(await local(f"https://site.test:{server.port}/", trusting)) == "hello"
        assert "CERTIFICATE_VERIFY_FAILED" in (await local(f"https://other.test:{server.port}/", trusting)).text
        assert "CERTIFICATE_VERIFY_FAILED" in (await local(f"https://site.test:{server.port}/")).text
        assert len(server.requests) == 1 and server.all_closed()


@both_backends
@pytest.mark.parametrize(("scheme", "port"), [("http", 80), ("https", 443)])
async def test_a_proxy_is_asked_for_a_tunnel_to_the_judged_address(scheme, port, tls, tmp_path, monkeypatch):
    """The proxy plays the site as well, and connects to nothing."""
    heard = []

    async def serve(stream):
        async with stream:
            heard.append(await stream.receive())
            await stream.send(b"HTTP/1.1 200 OK\r\n\r\n")
            if scheme == "https":
                stream = await anyio.streams.tls.TLSStream.wrap(stream, ssl_context=tls, standard_compatible=False)
            heard.append(await stream.receive())
            await stream.send(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello")

    with socket.create_server(("127.0.0.1", 0)) as listening:
        monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"http://me:pw@127.0.0.1:{listening.getsockname()[1]}")
        listener = await anyio.abc.SocketListener.from_socket(listening)
        async with listener, anyio.create_task_group() as tasks:
            tasks.start_soon(listener.serve, serve)
            result = await local(f"{scheme}://site.test/x", Http(ca=tmp_path / "cert"), PUBLIC, allow_networks=[])
            tasks.cancel_scope.cancel()

    assert body(result) == "hello"
    assert heard[0].startswith(f"CONNECT {PUBLIC}:{port} ".encode()) and base64.b64encode(b"me:pw") in heard[0]
    assert heard[1].startswith(b"GET /x HTTP/1.1\r\nhost: site.test\r\n") and b"authorization" not in heard[1]


async def test_a_proxy_lifts_no_refusal_and_is_never_gone_around():
    with Server(Reply(status=403)) as proxy:
        http = Http(proxy=proxy.url)
        assert "not at a public address" in (await local("http://site.test/", http, "10.0.0.1")).text
        assert proxy.connections == 0
        assert "proxy refused a tunnel" in (await local("http://site.test/", http, PUBLIC)).text
    assert "needs an http" in (await local("http://site.test/", Http(proxy="socks5://127.0.0.1:1"), PUBLIC)).text


def browsing(web, script, *plugins, tools=(), **options):
    fetching = [Http(transport=httpx.MockTransport(web.respond)), Fetch(resolver=web.resolve, **options)]
    return Agent(ScriptedModel(script), tools=tools, plugins=[*fetching, *plugins])


FETCH = call("http_fetch", url="https://site.test/a")


async def test_a_rule_on_the_url_holds_for_a_redirect_to_another_host():
    rules = Permissions(mode="bypass", deny=[{"tool": "http_fetch", "arguments": {"url": "https://banned.test/*"}}])
    web = Web(redirect("https://other.test/b"), redirect("https://banned.test/c"), page("hello"))
    result = await web.fetch(plugins=[rules])
    assert "redirects to https://banned.test/c, which was not fetched. Denied by permissions" in result.text
    assert len(web.requests) == 2


async def test_another_host_is_asked_about_once_though_its_url_changes_and_the_same_host_is_not():
    hops = [redirect("https://www.site.test/a/"), redirect("https://files.test/f?token=1")]
    web = Web(*hops, redirect("https://files.test/f?token=2"), page("hello"))
    agent = browsing(web, [FETCH, "Done."], Permissions())
    paused = await agent.run("Go.")
    paused = await agent.resume(paused.run_id, approve(paused))
    assert [question.arguments["url"] for question in paused.questions] == ["https://files.test/f?token=1"]
    assert body(results(await agent.resume(paused.run_id, approve(paused)))[0]) == "hello"


async def test_waiting_for_a_redirects_approval_does_not_use_up_the_timeout():
    async def slow(question):
        await anyio.sleep(1.1 if "other" in question.arguments["url"] else 0)
        return True

    agent = browsing(Web(redirect("https://other.test/b"), page("hello")), [FETCH, "Done."], Permissions(), timeout=1)
    assert body(results(await agent.run("Go.", approver=slow))[0]) == "hello"


async def test_a_redirect_is_not_taken_for_a_leak_of_private_text_nor_in_a_replay():
    reading = tool(lambda: "private", name="read", effects=["read"])
    web = Web(redirect("https://other.test/b"), page("hello"))
    agent = browsing(web, [call("read"), FETCH, "Done."], tools=[reading])
    result = await agent.run("See https://site.test/a please.")
    assert body(results(result)[1]) == "hello"
    report = await replay(await RecordedRun.read(await agent.journal(), result.run_id), agent)
    assert not report.differences


@pytest.mark.parametrize("added", ["", "A new first line.\n"])
async def test_the_model_is_told_if_a_long_text_shifts_between_its_pages(added):
    text = "".join(f"This is line {number}.\n" for number in range(20))
    script = [FETCH, call("http_fetch", url="https://site.test/a", page=2), "Done."]
    result = await browsing(Web(page(text), page(added + text)), script, page_chars=100).run("Go.")
    assert ["text has changed" in each.text for each in results(result)] == [False, bool(added)]


async def test_a_secret_does_not_follow_a_redirect_out_of_its_hosts():
    secrets = Secrets(vault={"key": Secret(value="made-up-value", tools=["http_fetch"], hosts=["site.test"])})
    web = Web(redirect("https://other.test/?key=made-up-value"), page("hello"))
    result = await web.fetch("https://site.test/?key=__secret_key__", plugins=[secrets])
    assert ("Denied by secrets" in result.text, "made-up" in result.text, len(web.requests)) == (True, False, 1)
