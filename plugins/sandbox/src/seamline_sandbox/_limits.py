"""Limits on a whole command, held by measuring its processes from outside.

The system's own limits are per process, give no reason, and do not count root's processes. Control groups need a
delegation that most users lack. So the sandbox's private /proc is sampled. Killing its first process ends all.
"""

import json
import os
import signal
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import anyio

INTERVAL = 0.05
MIB = 2**20
_PATIENCE = 5
_GONE = (FileNotFoundError, ProcessLookupError)


@dataclass(frozen=True)
class Limits:
    seconds: float
    cpu_seconds: float
    memory_mb: int
    processes: int

    def over_cpu(self) -> str:
        return _killed(f"{self.cpu_seconds:g} seconds of CPU time", "max_cpu_seconds")

    def over_memory(self) -> str:
        return _killed(f"{self.memory_mb} MiB of memory", "max_memory_mb")

    def over_processes(self) -> str:
        return _killed(f"{self.processes} processes and threads", "max_processes")


def _killed(amount: str, option: str) -> str:
    return f"The sandbox killed the command for using over {amount}. Use less, or ask the user to raise {option}."


class Watch:
    """Watches one command. `report` is the pipe on which bubblewrap names the sandbox's first process."""

    def __init__(self, limits: Limits, report: int) -> None:
        self.limits, self.report = limits, report
        self.reason: str | None = None
        self._text = b""
        os.set_blocking(report, False)

    async def run(self) -> None:
        await anyio.sleep(INTERVAL)  # most commands are over by then
        while not (started := self._started()):
            await anyio.sleep(INTERVAL)
        with ExitStack() as stack, suppress(*_GONE):
            first = _open(stack, f"/proc/{started['child-pid']}", flags=os.O_PATH)
            try:
                if os.stat("ns/pid", dir_fd=first).st_ino != started["pid-namespace"]:
                    return  # it has ended, and its number is another's
                while not (reason := await anyio.to_thread.run_sync(self._measure, first)):
                    await anyio.sleep(INTERVAL)
            except _GONE:
                raise
            except OSError as error:
                await anyio.sleep(INTERVAL)  # a process that is ending cannot be read either
                reason = f"The sandbox killed the command, since its use could not be measured: {error.strerror}."
            os.stat("stat", dir_fd=first)  # raises if it has ended meanwhile
            os.kill(started["child-pid"], signal.SIGKILL)
            self.reason = reason

    async def kill(self) -> None:
        """Return once no process of the command is left. Bubblewrap itself exits a moment before the last of them."""
        started = self._started()
        if not started:
            return
        with ExitStack() as stack, suppress(*_GONE), anyio.move_on_after(_PATIENCE):
            # The open folder stays that process's, even if its number is used again. Conda's Python has no pidfds.
            first = _open(stack, f"/proc/{started['child-pid']}", flags=os.O_PATH)
            with suppress(PermissionError):  # it is ending, or its number is another user's
                if os.stat("ns/pid", dir_fd=first).st_ino != started["pid-namespace"]:
                    return
                os.kill(started["child-pid"], signal.SIGKILL)
            while not _has_ended(first):
                await anyio.sleep(0.001)

    def _started(self) -> dict[str, int] | None:
        """Bubblewrap's report, once it is whole. The command does not start before that."""
        with suppress(BlockingIOError):
            self._text += os.read(self.report, 4096)
        return dict(json.loads(self._text)) if self._text.rstrip().endswith(b"}") else None

    def _measure(self, first: int) -> str | None:
        with ExitStack() as stack:
            root = _open(stack, "root", first)
            try:
                proc = _open(stack, "proc", root)
                if os.fstat(proc).st_dev == os.stat("/proc").st_dev:
                    return None  # still being set up
                disks = [os.fstatvfs(_open(stack, path, root, os.O_PATH)) for path in ("tmp", "dev/shm")]
            except FileNotFoundError:
                return None
            limit = self.limits.memory_mb * MIB
            ours = [disk for disk in disks if disk.f_blocks * disk.f_frsize == limit]  # not the host's, mounted there
            files = sum((disk.f_blocks - disk.f_bfree) * disk.f_frsize for disk in ours)
            tasks, ticks, resident = -1, 0, {}  # the first process is bubblewrap's
            for pid in filter(str.isdigit, os.listdir(proc)):
                with suppress(*_GONE, IndexError):
                    fields = _read(f"{pid}/stat", proc).rpartition(b")")[2].split()
                    ticks += sum(map(int, fields[11:15]))  # its own time, and that of the children it waited for
                    tasks += int(fields[17])
                    resident[pid] = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
                if tasks > self.limits.processes:
                    return self.limits.over_processes()
            if ticks > self.limits.cpu_seconds * os.sysconf("SC_CLK_TCK"):
                return self.limits.over_cpu()
            room = limit - files
            if sum(resident.values()) > room and sum(_share(pid, proc, size) for pid, size in resident.items()) > room:
                return self.limits.over_memory()
        return None


def _share(pid: str, proc: int, resident: int) -> int:
    """A process's memory, without mapped files, and with shared pages divided among their users. Slow to read."""
    try:
        lines = [line.split() for line in _read(f"{pid}/smaps_rollup", proc).splitlines()]
    except _GONE:
        return 0
    except PermissionError:
        return resident
    sizes = [int(line[1]) * 1024 for line in lines if line[0] in (b"Pss_Anon:", b"Pss_Shmem:")]
    return sum(sizes) if sizes else resident


def _has_ended(process: int) -> bool:
    """Whether it only waits to be reaped. A namespace's first process gets there after all the others."""
    return _read("stat", process).rpartition(b")")[2].split()[:1] in ([b"Z"], [b"X"])


def _open(stack: ExitStack, path: str, folder: int | None = None, flags: int = os.O_RDONLY) -> int:
    descriptor = os.open(path, flags, dir_fd=folder)
    stack.callback(os.close, descriptor)
    return descriptor


def _read(path: str, folder: int) -> bytes:
    with ExitStack() as stack:
        return os.read(_open(stack, path, folder), 4096)
