import os
import shutil
import ssl
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from importlib.metadata import entry_points

import anyio
import httpx
import pytest

from seamline import Agent, ConfigError
from seamline.testing import ScriptedModel
from seamline_http import Client, Http
from support.loopback import Reply, Server

OK = Reply([b"o", b"k"])
HANG_UP = Reply(status=None, end="cut")


@asynccontextmanager
async def opened(**options):
    async with Agent(ScriptedModel([]), plugins=[Http(**options)]) as agent:
        yield Client.of(agent)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1, with its key in the same file."""
    if not shutil.which("openssl"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("openssl is not installed")
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *names], cwd=folder, check=True, capture_output=True)
    (folder / "both.pem").write_text((folder / "cert").read_text() + (folder / "key").read_text())
    return folder / "both.pem"


def serving(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    return context


async def test_is_found_through_its_entry_point_and_gives_an_httpx_client():
    assert entry_points(group="seamline.plugins")["http"].load() is Http
    agent = Agent(ScriptedModel([]), plugins=["http"])
    async with agent:
        assert isinstance(Client.of(agent), httpx.AsyncClient)
    with pytest.raises(ConfigError, match="async with"):
        Client.of(agent)


async def test_connections_are_kept_alive_then_closed():
    with Server(OK, OK, OK) as server:
        async with opened() as client:
            assert [(await client.get(server.url)).text for _ in range(3)] == ["ok"] * 3
        assert server.connections == 1
        assert server.all_closed()


async def test_concurrent_requests_do_not_queue_and_their_connections_are_reused():
    async def hold(client, url, arrived, everyone):
        async with client.stream("GET", url) as response:
            arrived.append(response)
            if len(arrived) == 120:
                everyone.set()
            await everyone.wait()
            await response.aread()

    with Server(*[OK] * 240) as server, anyio.fail_after(60):
        async with opened() as client:
            for _ in range(2):
                arrived, everyone = [], anyio.Event()
                async with anyio.create_task_group() as group:
                    for _ in range(120):
                        group.start_soon(hold, client, server.url, arrived, everyone)
        assert (len(server.requests), server.connections) == (240, 120)


async def test_a_connection_that_the_server_closed_is_replaced():
    with Server(Reply([b"ok"], end="close"), OK) as server:
        async with opened() as client:
            await client.post(server.url)
            assert server.all_closed()
            await anyio.sleep(0.05)
            assert (await client.post(server.url)).text == "ok"


async def test_only_a_harmless_request_is_repeated_when_a_kept_connection_dies():
    with Server(OK, HANG_UP, OK, HANG_UP, OK) as server:
        async with opened() as client:
            await client.get(server.url)
            assert (await client.get(server.url)).text == "ok"
            with pytest.raises(httpx.TransportError):
                await client.post(server.url, content=b"pay")
        assert [request.method for request in server.requests] == ["GET", "GET", "GET", "POST"]


async def test_an_abandoned_or_cancelled_reply_closes_its_connection():
    with Server(Reply([b"a"], end="hang"), Reply(status=None, end="hang"), OK) as server:
        async with opened() as client:
            async with client.stream("GET", server.url):
                pass
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(client.get, server.url)
                while len(server.replies) > 1:
                    await anyio.sleep(0.01)
                tasks.cancel_scope.cancel()
            assert server.all_closed()
            assert (await client.get(server.url)).text == "ok"


async def test_a_silent_server_times_out():
    with Server(Reply([b"a"], end="hang")) as server:
        async with opened(read_timeout=0.1) as client:
            with pytest.raises(httpx.ReadTimeout):
                await client.get(server.url)


async def test_a_streamed_upload_arrives_whole():
    async def parts():
        yield b"one "
        yield b"two"

    with Server(OK) as server:
        async with opened() as client:
            await client.post(server.url, content=parts())
        assert server.requests[0].body == b"one two"


async def test_a_header_cannot_smuggle_a_line():
    with Server(OK) as server:
        async with opened() as client:
            with pytest.raises(httpx.LocalProtocolError) as caught:
                await client.get(server.url, headers={"x-token": "hush\r\nx-other: 1"})
        assert "hush" not in str(caught.value)
        assert not server.requests


async def test_cookies_are_not_kept():
    with Server(Reply(headers={"set-cookie": "who=first"}), OK) as server:
        async with opened() as client:
            await client.get(server.url)
            await client.get(server.url)
        assert "cookie" not in server.requests[1].headers


async def test_a_private_authority_is_trusted_only_when_named(certificate):
    with Server(OK, OK, tls=serving(certificate)) as server:
        async with opened() as client:
            with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
                await client.get(server.url)
        async with opened(ca=certificate) as client:
            assert [(await client.get(server.url)).text for _ in range(2)] == ["ok", "ok"]
            with pytest.raises(httpx.ConnectError, match="mismatch"):
                await client.get(server.url, extensions={"sni_hostname": "other.test"})
        assert server.connections == 1


async def test_a_client_certificate_is_presented(certificate):
    context = serving(certificate)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(certificate)
    with Server(OK, tls=context) as server:
        async with opened(ca=certificate) as client:
            with pytest.raises(httpx.TransportError):
                await client.get(server.url)
        async with opened(ca=certificate, client_cert=certificate) as client:
            assert (await client.get(server.url)).text == "ok"


async def test_the_proxy_option_carries_all_requests():
    with Server(OK, OK, Reply(status=403)) as proxy, Server() as target:
        async with opened(proxy=f"http://me:hush@127.0.0.1:{proxy.port}") as client:
            assert [(await client.get(f"{target.url}/a")).text for _ in range(2)] == ["ok", "ok"]
            with pytest.raises(httpx.ProxyError):
                await client.get(f"https://127.0.0.1:{target.port}")
        assert [request.path for request in proxy.requests] == [f"{target.url}/a"] * 2 + [f"127.0.0.1:{target.port}"]
        assert proxy.requests[0].headers["proxy-authorization"] == "Basic bWU6aHVzaA=="
        assert proxy.requests[1].connection == 1
        assert not target.requests


async def test_a_file_is_uploaded_through_a_proxy():
    with Server(OK) as proxy:
        async with opened(proxy=proxy.url) as client:
            await client.post("http://far.test/upload", files={"claim": ("claim.txt", b"It broke.")})
    assert b"It broke." in proxy.requests[0].body


async def test_a_client_that_outlives_its_agent_is_refused():
    with Server() as server:
        async with opened() as client:
            pass
        with pytest.raises(ConfigError, match="closed with its agent"):
            await client.get(server.url)


async def test_the_environments_proxy_is_used_except_for_loopback_and_no_proxy(monkeypatch):
    with Server(OK) as proxy, Server(OK, OK, OK) as direct:
        connect = anyio.connect_tcp

        def on_loopback(remote_host, remote_port, **options):
            return connect("127.0.0.1", remote_port, **options)

        monkeypatch.setattr(anyio, "connect_tcp", on_loopback)
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "near.test")
        async with opened() as client:
            for host in ("far.test", "a.near.test", "127.0.0.1"):
                await client.get(f"http://{host}:{direct.port}")
        async with opened(proxy="") as client:
            await client.get(f"http://far.test:{direct.port}")
        assert [request.path for request in proxy.requests] == [f"http://far.test:{direct.port}/"]
        assert len(direct.requests) == 3


@pytest.mark.parametrize(("option", "value"), [("ca", "missing.pem"), ("ca", __file__), ("proxy", "ftp://me:hush@x")])
async def test_a_bad_option_is_named_before_any_request(option, value):
    with pytest.raises(ConfigError, match=f"http.{option}") as caught:
        async with opened(**{option: value}):
            pass
    assert "hush" not in str(caught.value)


async def test_a_busy_event_loop_is_not_taken_for_a_server_that_does_not_connect():
    async def hog():
        for _ in range(3):
            time.sleep(0.2)
            await anyio.lowlevel.checkpoint()

    with Server(OK) as server:
        async with opened(connect_timeout=0.3) as client, anyio.create_task_group() as tasks:
            tasks.start_soon(hog)
            assert (await client.get(server.url)).text == "ok"


async def test_a_client_is_refused_on_another_event_loop():
    with Server(OK, OK) as server:
        async with opened() as client:
            await client.get(server.url)
            with pytest.raises(ConfigError, match="another process or event loop"):
                await anyio.to_thread.run_sync(anyio.run, client.get, server.url)
            await client.get(server.url)
    assert [request.connection for request in server.requests] == [1, 1]


FORKING = """
import multiprocessing, sys, anyio
from seamline import Agent, Run
from seamline.testing import ScriptedModel, call
from seamline_http import Client

async def fetch(run: Run) -> str:
    return (await Client.of(run.agent).get(sys.argv[1])).text

def reply(request):
    return "Done." if request.messages[-1].result else call("fetch")

agent = Agent(ScriptedModel(reply), tools=[fetch], plugins=["http"])

async def main():
    async with agent:
        await agent.run("Go.")
        child = multiprocessing.get_context("fork").Process(target=agent.run_sync, args=["Go."])
        child.start()
        child.join()
        await agent.run("Go.")

anyio.run(main)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_has_its_own_connection_and_leaves_the_parents_open():
    with Server(OK, OK, OK) as server:
        subprocess.run([sys.executable, "-c", FORKING, server.url], check=True, timeout=120)
    assert [request.connection for request in server.requests] == [1, 2, 1]


@pytest.mark.parametrize(
    ("host", "is_proxied"),
    [("192.0.2.7", False), ("[2001:db8::7]", False), ("198.51.100.7", True), ("a.example", True)],
)
async def test_no_proxy_may_hold_address_ranges(monkeypatch, host, is_proxied):
    with Server(OK) as proxy, Server(OK) as direct:
        connect = anyio.connect_tcp
        monkeypatch.setattr(
            anyio, "connect_tcp", lambda remote_host, remote_port, **_: connect("127.0.0.1", remote_port)
        )
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "b.example, 192.0.2.0/24,2001:db8::/32,not/a/range")
        async with opened() as client:
            await client.get(f"http://{host}:{direct.port}")
    assert (len(proxy.requests), len(direct.requests)) == ((1, 0) if is_proxied else (0, 1))
