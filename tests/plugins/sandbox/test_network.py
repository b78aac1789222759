"""Every connection here is aimed at a loopback server that the test starts."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import pytest

from seamline.testing import call
from support.kit import results

pytestmark = pytest.mark.usefixtures("bwrap")
CLIENT = """
import http.client, os, sys, urllib.parse, urllib.request
how, url = sys.argv[1], urllib.parse.urlsplit(sys.argv[2])
try:
    if how == "get":
        print(urllib.request.urlopen(url.geturl()).read().decode())
    else:
        first = urllib.parse.urlsplit(os.environ["https_proxy"]) if how != "direct" else url
        connection = http.client.HTTPConnection(first.netloc)
        if how == "tunnel":
            connection.set_tunnel(url.netloc)
        connection.request("POST", url.geturl() if how == "disguised" else "/", b"x" * 300_000, {"Host": "other"})
        print(connection.getresponse().read().decode())
except OSError as error:
    print(error)
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        size = len(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.server.hosts.append(self.headers["Host"])
        self.send_response(302 if self.path.startswith("/to/") else 200)
        self.send_header("Location", f"http://{self.path.removeprefix('/to/')}/")
        self.end_headers()
        self.wfile.write(f"served {size}".encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def servers(write):
    write("client.py", CLIENT)
    pair = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
    for server in pair:
        server.hosts, server.at = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield pair
    for server in pair:
        server.shutdown()
        server.server_close()


def fetch(how, where):
    return f"python -S client.py {how} http://{where}"


def test_there_is_no_network_unless_it_is_enabled(shell, servers):
    server = servers[0]
    assert "refused" in shell(fetch("direct", server.at)) and not server.hosts
    assert "served" in shell(fetch("direct", server.at), network=True)


async def test_a_listed_host_is_reached_plainly_and_through_a_tunnel(confined, servers):
    at = servers[0].at
    result = await confined(fetch("disguised", at), fetch("tunnel", at), hosts=[at]).run("Go.")
    assert ["served 300000" in answer.text for answer in results(result)] == [True, True]
    assert servers[0].hosts[0] == at


def test_what_is_not_listed_is_refused_by_every_route(shell, servers):
    listed, other = servers
    routes = [fetch("get", other.at), fetch("tunnel", other.at), fetch("get", f"{listed.at}/to/{other.at}")]
    told = shell("; ".join([*routes, fetch("direct", other.at)]), hosts=[listed.at])
    assert told.count("Forbidden") == 3 and "Connection refused" in told and f"refused to connect to {other.at}" in told
    assert not other.hosts


def test_a_wildcard_covers_only_subdomains_with_public_addresses(shell, servers, monkeypatch):
    async def resolve(name, port, **options):
        asked.append(name)
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port))]

    asked, port = [], servers[0].server_port
    monkeypatch.setattr(anyio, "getaddrinfo", resolve)
    names = ["a.shop.test", "myshop.test", "shop.test", "MIRROR.test."]
    command = "; ".join(fetch("get", f"{name}:{port}") for name in names)
    told = shell(command, hosts=[f"*.shop.test:{port}", f"mirror.test:{port}"])
    assert told.count("403: ") == 3 and told.count("served") == 1
    assert asked == ["a.shop.test", "mirror.test"]  # an unlisted name is not even looked up


def test_the_proxy_survives_bad_requests(shell, servers):
    send = "exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; printf '%s\\r\\n\\r\\n' \"$line\" >&3; head -1 <&3"
    lines = f"nonsense 'GET / HTTP/1.1' 'CONNECT a:99999 HTTP/1.1' 'GET http://a@{servers[0].at}/ HTTP/1.1'"
    told = shell(f"for line in {lines}; do {send}; done; {fetch('get', servers[0].at)}", hosts=[servers[0].at])
    assert told.count("400 Bad Request") == 4 and "served" in told


SERVE = "python -S -m http.server --bind 127.0.0.1 8123"
WAIT = "for i in $(seq 300); do (: </dev/tcp/127.0.0.1/8123) 2>/dev/null && break; sleep 0.05; done"


@pytest.mark.parametrize("listed", [False, True])
def test_a_command_reaches_the_runs_own_background_server_and_no_more(shell, servers, write, listed):
    write("page", "from-my-server")
    routes = [WAIT, fetch("get", "127.0.0.1:8123/page"), *(fetch("get", server.at) for server in servers[1:])]
    routes.append(
        fetch("tunnel", f"localhost:{servers[0].server_port}") if listed else "grep Cap[EP] /proc/self/status"
    )
    hosts = [f"localhost:{servers[0].server_port}"] if listed else []
    told = shell(call("shell", command=SERVE, background=True, timeout=60), "; ".join(routes), hosts=hosts)
    assert "from-my-server" in told and "Connection refused" in told and not servers[1].hosts
    assert "served" in told if listed else told.count("0000000000000000") == 2


def test_another_run_does_not_reach_that_server(shell, servers):
    def other_run():
        seen.append(shell(fetch("direct", "127.0.0.1:8123")))

    seen = []
    shell(call("shell", command=SERVE, background=True), WAIT, other_run)
    assert "Connection refused" in seen[0]


def test_the_hosts_proxy_stays_outside_and_no_editor_waits(shell, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://me:hunter2@proxy.invalid:3128")
    told = shell("env; git var GIT_EDITOR")
    assert "proxy.invalid" not in told and "GIT_EDITOR=" in told
