"""Running a program with no shell, within limits, and leaving none of it behind."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio

MAX_OUTPUT = 1_000_000


class ProgramFailed(Exception):
    """It did not start, took too long or wrote too much."""


class Program:
    """Its streams are files without a name, so nothing blocks on a pipe that it ignores or that its children hold."""

    def __init__(self, command: Sequence[str], data: bytes, timeout: float, folder: Path | None = None) -> None:
        self._timeout, self._began = timeout, time.monotonic()
        try:
            with ExitStack() as stack:
                stdin, *self._outputs = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(3)]
                stdin.write(data)
                stdin.seek(0)
                stdout, stderr = self._outputs
                self._process = subprocess.Popen(
                    command, stdin=stdin, stdout=stdout, stderr=stderr, cwd=folder, start_new_session=True
                )
                self._files = stack.pop_all()
        except (OSError, ValueError) as error:
            raise ProgramFailed(f"could not start ({getattr(error, 'strerror', error)})") from error

    async def wait(self) -> subprocess.CompletedProcess[str]:
        with self._files:
            try:
                while pause := self._pause():
                    await anyio.sleep(pause)
            finally:
                self.kill()
            return self._outcome()

    def wait_sync(self) -> subprocess.CompletedProcess[str]:
        with self._files:
            try:
                while pause := self._pause():
                    time.sleep(pause)
            finally:
                self.kill()
            return self._outcome()

    def kill(self) -> None:
        """With its whole process group."""
        if hasattr(os, "killpg"):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()

    def _pause(self) -> float:
        """How long to sleep before looking again, or 0 once it has ended."""
        ended, elapsed = self._process.poll() is not None, time.monotonic() - self._began
        if sum(os.fstat(file.fileno()).st_size for file in self._outputs) > MAX_OUTPUT:
            raise ProgramFailed(f"wrote more than {MAX_OUTPUT:,} bytes")
        if not ended and elapsed > self._timeout:
            raise ProgramFailed(f"timed out after {self._timeout:g} s")
        return 0 if ended else min(0.05, 0.001 + elapsed / 10)

    def _outcome(self) -> subprocess.CompletedProcess[str]:
        for file in self._outputs:
            file.seek(0)
        stdout, stderr = (file.read(MAX_OUTPUT).decode("utf-8-sig", "replace").strip() for file in self._outputs)
        return subprocess.CompletedProcess(self._process.args, self._process.returncode, stdout, stderr)


def complaint(done: subprocess.CompletedProcess[str]) -> str:
    """Of a program whose status is not 0."""
    said = done.stderr or done.stdout
    return f"exited with status {done.returncode}" + (f": {said}" if said else "")
