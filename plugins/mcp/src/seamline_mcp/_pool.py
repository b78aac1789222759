"""Each tenant's own connections, since a server keeps state and a sign-in for whoever is connected."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from anyio.abc import TaskGroup

from seamline_mcp._connection import Connection
from seamline_mcp._options import Server


class Pool:
    """Past `max_tenants`, those who have been idle longest are disconnected.

    A tenant with a run in progress never is, since the run counts on what it has done on the server so far.
    """

    def __init__(self, servers: Mapping[str, Server], folder: Path, tasks: TaskGroup, max_tenants: int) -> None:
        self.servers = servers
        self._folder = folder
        self._tasks = tasks
        self._max_tenants = max_tenants
        self._shared = {name: self._new(name, "") for name, server in servers.items() if server.shared}
        self._own: OrderedDict[str, dict[str, Connection]] = OrderedDict()  # by tenant, the latest used last
        self._runs: Counter[str] = Counter()
        self._closed = False

    def connection(self, tenant: str, name: str) -> Connection:
        """It connects when it is first used."""
        if name in self._shared:
            return self._shared[name]
        if tenant not in self._own:
            self._trim(self._max_tenants - 1)
            self._own[tenant] = {}
        self._own.move_to_end(tenant)
        connections = self._own[tenant]
        if name not in connections:
            connections[name] = self._new(name, tenant)
        if self._closed:  # a tool can outlive the agent that offered it
            connections[name].close()
        return connections[name]

    @contextmanager
    def held(self, tenant: str) -> Iterator[None]:
        """Keep this tenant's connections for the length of a run."""
        self._runs[tenant] += 1
        try:
            yield
        finally:
            self._runs[tenant] -= 1
            if not self._runs[tenant]:
                del self._runs[tenant]
            if tenant in self._own:
                self._own.move_to_end(tenant)
            self._trim(self._max_tenants)

    def close(self) -> None:
        self._closed = True
        for connections in [self._shared, *self._own.values()]:
            for connection in connections.values():
                connection.close()

    def _new(self, name: str, tenant: str) -> Connection:
        return Connection(name, self.servers[name], tenant, self._folder, self._tasks)

    def _trim(self, size: int) -> None:
        for tenant in list(self._own):
            if len(self._own) <= size:
                return
            busy = tenant in self._runs or any(connection.busy for connection in self._own[tenant].values())
            if not busy:
                for connection in self._own.pop(tenant).values():
                    connection.close()
