"""Whose connection a run gets. A server keeps state and a sign-in for whoever is connected, so few may share one."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from anyio.abc import TaskGroup

from seamline import Run
from seamline_mcp._connection import Connection
from seamline_mcp._credentials import fingerprint, for_run
from seamline_mcp._options import Server


class Identity(NamedTuple):
    """Runs share a connection only if all of this is the same. `user` is empty unless the server is per user."""

    tenant: str = ""
    user: str = ""
    credentials: str = ""


@dataclass
class _Slot:
    connection: Connection
    only_caller: tuple[str, str] | None  # None once a second caller has used it
    runs: set[str] = field(default_factory=set)

    @property
    def is_idle(self) -> bool:
        return not (self.runs or self.connection.busy or self.connection.is_connecting)


class Pool:
    """Past a server's limit, its connections that have been idle longest are closed.

    One that a run in progress has used never is, since the run counts on what it has done on the server so far.
    """

    def __init__(
        self, servers: Mapping[str, Server], folder: Path, tasks: TaskGroup, limits: Mapping[str, int]
    ) -> None:
        self.servers = servers
        self._folder = folder
        self._tasks = tasks
        self._limits = limits
        self._slots = {name: OrderedDict[Identity, _Slot]() for name in servers}  # the latest used last
        self._held: dict[str, list[_Slot]] = {}  # by run
        self._closed = False

    async def connection(self, run: Run, name: str) -> Connection:
        """It connects when it is first used. Raises Unreachable if the run's credentials cannot be had."""
        server = await for_run(name, self.servers[name], run)
        identity = Identity()
        if not server.shared:
            credentials = "" if server is self.servers[name] else fingerprint(server)
            identity = Identity(run.tenant, run.user if server.is_per_user else "", credentials)
        caller = ("user", run.user) if run.user else ("session", run.session_id)
        slots = self._slots[name]
        if identity not in slots:
            slots[identity] = self._renewed(name, server, identity, caller, run) or self._new(
                name, server, identity, caller
            )
        slots.move_to_end(identity)
        slot = slots[identity]
        if slot.only_caller != caller:
            slot.only_caller = None
        if run.id in self._held and run.id not in slot.runs:
            slot.runs.add(run.id)
            self._held[run.id].append(slot)
        if self._closed:  # a tool can outlive the agent that offered it
            slot.connection.close()
        return slot.connection

    @contextmanager
    def held(self, run: Run) -> Iterator[None]:
        """Keep the connections that a run uses for the length of that run."""
        self._held.setdefault(run.id, [])
        try:
            yield
        finally:
            for slot in self._held.pop(run.id, ()):
                slot.runs.discard(run.id)
            for name, limit in self._limits.items():
                self._trim(name, limit)

    def close(self) -> None:
        self._closed = True
        for slots in self._slots.values():
            for slot in slots.values():
                slot.connection.close()

    def _new(self, name: str, server: Server, identity: Identity, caller: tuple[str, str]) -> _Slot:
        self._trim(name, self._limits[name] - 1)
        return _Slot(Connection(name, server, identity.tenant, identity.user, self._folder, self._tasks), caller)

    def _renewed(
        self, name: str, server: Server, identity: Identity, caller: tuple[str, str], run: Run
    ) -> _Slot | None:
        """The caller's own connection with new headers, so that a token which was refreshed costs no reconnection."""
        if not server.url:
            return None
        for former, slot in self._slots[name].items():
            is_theirs = former.tenant == identity.tenant and slot.only_caller == caller
            if is_theirs and slot.runs <= {run.id} and not (slot.connection.busy or slot.connection.is_connecting):
                slot.connection.renew(server)
                return self._slots[name].pop(former)
        return None

    def _trim(self, name: str, size: int) -> None:
        slots = self._slots[name]
        if len(slots) > size:
            idle = [identity for identity, slot in slots.items() if slot.is_idle]
            for identity in idle[: len(slots) - size]:
                slots.pop(identity).connection.close()
