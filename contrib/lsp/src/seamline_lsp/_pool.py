"""The running servers: one for each name and root, started on first use and again when lost."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

from seamline import ToolError
from seamline_lsp._client import Client, Patience
from seamline_lsp._connection import Hung, Lost, Refused
from seamline_lsp._options import Server, environment, find_program, not_installed
from seamline_lsp._process import spawned
from seamline_lsp._wording import clip
from seamline_workspace import Files

T = TypeVar("T")
MAX_FAILURES = 3
REST_SECONDS = 60
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)


@dataclass
class _Slot:
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    client: Client | None = None
    failures: int = 0
    failed_at: float = 0
    why: str = ""


class Pool:
    """The plugin's resource."""

    def __init__(self, tasks: TaskGroup, servers: Mapping[str, Server], folder: Path, patience: Patience) -> None:
        self._tasks, self._servers, self._folder, self._patience = tasks, servers, folder, patience
        self._slots: dict[tuple[str, Path], _Slot] = {}

    def serving(self, path: Path) -> str | None:
        return next((name for name, server in self._servers.items() if path.suffix.lower() in server.extensions), None)

    async def use(self, files: Files, path: Path, work: Callable[[Client], Awaitable[T]]) -> T:
        """Give `work` the file's server to itself, up to date. If the server dies, it is done once more on another."""
        if (name := self.serving(path)) is None:
            known = ", ".join(extension for server in self._servers.values() for extension in server.extensions)
            raise ToolError(
                f"No language server is set up for '{files.name(path)}', only for {known}. Use search_files."
            )
        slot = self._slots.setdefault((name, files.root), _Slot())
        async with slot.lock:
            if slot.failures >= MAX_FAILURES and anyio.current_time() < slot.failed_at + REST_SECONDS:
                raise ToolError(f"{slot.why}\nIt keeps failing, so it rests for {REST_SECONDS} s. Use search_files.")
            for _ in range(2):
                if not slot.client or slot.client.connection.lost:
                    slot.client = self._start(name, files.root)
                try:
                    result = await self._attempt(slot.client, files, work)
                except Refused as error:
                    reason = self._masked(name, str(error)).rstrip(".")
                    raise ToolError(f"The language server '{name}' refused: {clip(reason, 400)}.") from error
                except _MALFORMED as error:
                    raise ToolError(
                        f"The language server '{name}' gave a malformed answer. Use search_files."
                    ) from error
                except Lost as error:
                    slot.why = self._explain(name, slot.client, error)
                    if isinstance(error, Hung):
                        break
                else:
                    slot.failures = 0
                    return result
            slot.failures, slot.failed_at = slot.failures + 1, anyio.current_time()
            raise ToolError(slot.why)

    async def close(self) -> None:
        """Ask each server to leave. Cancelling the tasks then kills what is left."""
        async with anyio.create_task_group() as leaving:
            for slot in self._slots.values():
                if slot.client:
                    leaving.start_soon(slot.client.shut_down)

    async def _attempt(self, client: Client, files: Files, work: Callable[[Client], Awaitable[T]]) -> T:
        while not client.ready:
            client.connection.check()
            await anyio.sleep(0.005)
        await client.catch_up(files)
        return await work(client)

    def _start(self, name: str, root: Path) -> Client:
        server = self._servers[name]
        if not (program := find_program(server, self._folder)):
            raise ToolError(not_installed(name, server))
        client = Client(server, root, self._patience)
        self._tasks.start_soon(_live, client, [program, *server.args], root, environment(server))
        return client

    def _explain(self, name: str, client: Client, error: Lost) -> str:
        why = self._masked(name, str(error))
        said = self._masked(name, client.connection.last_words.decode(errors="replace")).strip().splitlines()[-3:]
        ending = "" if why.endswith(("?", ".")) else "."
        return "\n".join([f"The language server '{name}' {why}{ending}", *(clip(line, 300) for line in said)])

    def _masked(self, name: str, text: str) -> str:
        for value in sorted((value.get_secret_value() for value in self._servers[name].env.values()), key=len)[::-1]:
            text = text.replace(value, "***") if len(value) >= 4 else text
        return text


async def _live(client: Client, argv: list[str], root: Path, variables: dict[str, str]) -> None:
    """A server's whole life, in a task of its own, so that it does not depend on the run that first needed it."""
    connection = client.connection
    try:
        async with spawned(argv, root, variables) as process, anyio.create_task_group() as tasks:
            tasks.start_soon(connection.serve, process)
            try:
                await client.initialize()
            except (Lost, Refused, *_MALFORMED) as error:
                said = f": {clip(str(error), 300)}" if isinstance(error, Refused) else ""
                connection.close(Lost(f"could not be initialized{said}"))
    except (OSError, ValueError, anyio.BrokenResourceError) as error:
        connection.close(Lost(f"could not be started: {error}"))
    finally:
        connection.close(Lost("was shut down"))
