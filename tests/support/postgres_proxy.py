"""A relay between a client and the tests' PostgreSQL server, which loses what it is told to."""

import select
import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, server):
        self._server, self._listener = server, socket.create_server(("127.0.0.1", 0))
        self.url = server.url(port=self._listener.getsockname()[1]) + "?sslmode=disable&gssencmode=disable"
        self.lost, self.sent, self.refusing = 0, [], False
        self._trap, self._threads, self._ending = None, [], threading.Event()

    def lose_reply(self, to, *, silently=False):
        """The next request with these bytes reaches the server, but its reply is dropped, and the line cut or dead."""
        self._trap = (to, silently)

    def __enter__(self):
        self._start(self._accept)
        return self

    def __exit__(self, *_):
        self._ending.set()
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def _start(self, target, *arguments):
        (thread := threading.Thread(target=target, args=arguments, daemon=True)).start()
        self._threads.append(thread)

    def _readable(self, *sockets):
        while not self._ending.is_set():
            yield from select.select(sockets, [], [], 0.05)[0]

    def _accept(self):
        for listener in self._readable(self._listener):
            client = listener.accept()[0]
            if self.refusing:
                client.close()
            else:
                self._start(self._relay, client)

    def _relay(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._server.port)) as upstream:
            sprung, dead = None, False
            for source in self._readable(client, upstream):
                if not (data := source.recv(1 << 16)):
                    return
                if source is client:
                    self.sent.append(data)
                    if self._trap and self._trap[0] in data:
                        sprung, self._trap = self._trap, None
                    upstream.sendall(data)
                elif not sprung:
                    client.sendall(data)
                elif data.endswith(b"Z\0\0\0\5I") and not dead:  # ready, and in no transaction: it is committed
                    self.lost, dead = self.lost + 1, True
                    if not sprung[1]:
                        return
