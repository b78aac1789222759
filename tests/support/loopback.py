"""An HTTP/1.1 server on 127.0.0.1 that sends exactly what a test scripts, faults included.

It runs in threads, so it serves sync tests, async tests and subprocesses alike.
"""

import json
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Received:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    connection: int  # counted from 1

    @property
    def json(self):
        return json.loads(self.body.decode())


@dataclass
class Reply:
    """Each item of `chunks` is one write, or a number of seconds to wait. With `status=None` nothing at all is sent.

    `end` is "keep" (end the body and keep the connection), "close" (end the body, then hang up without notice),
    "cut" (hang up inside the body) or "hang" (say no more).
    """

    chunks: Iterable[bytes | float] = ()
    status: int | None = 200
    headers: dict[str, str] = field(default_factory=dict)
    end: str = "keep"


def json_reply(value, status=200, headers=None):
    return Reply([json.dumps(value).encode()], status, {"content-type": "application/json", **(headers or {})})


class Server:
    """Use it in `with`. Each request takes the next of `replies`: a Reply, or a function from Received to one."""

    def __init__(self, *replies, tls=None):
        self.replies = list(replies)
        self.requests: list[Received] = []
        self.connections = 0
        self._sockets = set()
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._tls = tls
        self._server = _Listener(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self.port = self._server.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def respond(self, request: Received) -> Reply:
        with self._lock:
            reply = (
                self.replies.pop(0) if self.replies else json_reply({"error": "The script has no more replies."}, 400)
            )
        return reply(request) if callable(reply) else reply

    def all_closed(self, seconds=5):
        """Whether every connection ends within some seconds."""
        deadline = time.monotonic() + seconds
        while self._sockets and time.monotonic() < deadline:
            time.sleep(0.005)
        return not self._sockets

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Listener(ThreadingHTTPServer):
    request_queue_size = 1024

    def finish_request(self, request, address):
        with suppress(OSError):  # clients hang up on purpose
            if tls := self.owner._tls:
                request = tls.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        owner = self.server.owner
        with owner._lock:
            owner.connections += 1
            self.number = owner.connections
            owner._sockets.add(self.connection)
        try:
            super().handle()
        finally:
            owner._sockets.discard(self.connection)

    def _body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def do_POST(self):
        owner = self.server.owner
        headers = {name.lower(): value for name, value in self.headers.items()}
        owner.requests.append(request := Received(self.command, self.path, headers, self._body(), self.number))
        reply = owner.respond(request)
        if reply.status is not None:
            self.send_response(reply.status)
            for name, value in {"transfer-encoding": "chunked", **reply.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in reply.chunks:
                if not isinstance(chunk, bytes):
                    owner._stopping.wait(chunk)
                elif chunk:
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            if reply.end in ("keep", "close"):
                self.wfile.write(b"0\r\n\r\n")
        if reply.end == "hang":
            self.rfile.read(1)  # returns when the client gives up
        self.close_connection = reply.end != "keep"

    do_GET = do_CONNECT = do_POST

    def log_message(self, *_):
        pass
