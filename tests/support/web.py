"""A WebApp under a real uvicorn, in a thread."""

import json
import socket
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

TOKEN = "test-token"


@dataclass
class Served:
    url: str
    token: str
    http: httpx.Client

    @property
    def link(self):
        return f"{self.url}/#token={self.token}"


def client(url, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False)  # plain HTTP


@contextmanager
def served(agents, **options):
    from seamline_web import WebApp

    options = {"drain_seconds": 0, **({} if "identify" in options else {"token": TOKEN}), **options}
    with hosted(WebApp(agents, **options), options.get("token")) as server:
        yield server


@contextmanager
def hosted(app, token=None):
    """Any ASGI app."""
    import uvicorn

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="on", ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            until(lambda: server.started or not thread.is_alive())
            assert server.started, "The server did not start."
            with client(url, token) as http:
                yield Served(url, token, http)
        finally:
            server.should_exit = True
            thread.join(60)


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.02)
    return found


def events(response):
    """The data of each server-sent event, with its "id"."""
    assert response.status_code == 200, response.read()
    fields = {}
    for line in response.iter_lines():
        if line:
            name, _, fields[name] = line.partition(": ")
        elif "data" in fields:
            yield {**json.loads(fields.pop("data")), "id": fields["id"]}
