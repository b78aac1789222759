"""A server's process, which does not outlive its block or this program."""

import os
import signal
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import Process

# Its input closes when this program ends, however it ends. It then kills the server's group.
_REAPER = 'read -r group; read -r _; [ -z "$group" ] || kill -s KILL -- "-$group"'


@asynccontextmanager
async def spawned(argv: Sequence[str], folder: Path, environment: Mapping[str, str]) -> AsyncIterator[Process]:
    async with AsyncExitStack() as stack:
        with anyio.CancelScope(shield=True):
            reaper = await anyio.open_process(
                ["/bin/sh", "-c", _REAPER],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={},
                start_new_session=True,
            )
            stack.push_async_callback(_kill, reaper)
            process = await anyio.open_process(list(argv), cwd=folder, env=environment, start_new_session=True)
            stack.push_async_callback(_kill, process)
            assert reaper.stdin
            await reaper.stdin.send(b"%d\n" % process.pid)
        yield process


async def _kill(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    with anyio.move_on_after(2, shield=True), suppress(OSError, anyio.BrokenResourceError):
        await process.aclose()
