"""Temporal's development server on loopback, and worker processes that serve from it."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

from support.commands import KERNEL, wait_for
from support.programs import find, free_port

SETTINGS = (
    "frontend.enableServerVersionCheck=false",  # it would call Temporal's makers
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
)


class Server:
    """It keeps its state in a file and its port, so workflows outlive a restart."""

    def __init__(self, folder):
        self.port, self.log, self._folder, self._process = free_port(), folder / "temporal.log", folder, None
        self.address = f"127.0.0.1:{self.port}"

    def start(self):
        command = [find("temporal"), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(self.port)]
        command += ["--db-filename", self._folder / "temporal.db", "--log-level", "error"]
        command += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=OFF"]
        for setting in SETTINGS:
            command += ["--dynamic-config-value", setting]
        with self.log.open("wb") as output:
            self._process = subprocess.Popen(
                command,
                env={"PATH": os.defpath, "HOME": str(self._folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + 90
        while not self._is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"Temporal did not start:\n{self.log.read_text(errors='replace')[-3000:]}")
            time.sleep(0.05)

    def _is_ready(self):
        with socket.socket() as probe:
            return self.address.split(":")[1] in self.log.read_text() and not probe.connect_ex(("127.0.0.1", self.port))

    def stop(self):
        """By SIGKILL."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def restart(self):
        self.stop()
        self.start()


@contextmanager
def server(folder):
    running = Server(folder)
    try:
        running.start()
        yield running
    finally:
        running.stop()


class WorkerProcess:
    """`kernel worker -f FILE`, with its standard error in `log` and its standard output in `output`."""

    def __init__(self, file, log, *flags):
        self.log, self.output = log, log.with_suffix(".out")
        with log.open("wb") as errors, self.output.open("wb") as output:
            self.process = subprocess.Popen(
                [KERNEL, "worker", "-f", file, *flags], stdin=subprocess.DEVNULL, stdout=output, stderr=errors
            )
        self.pid = self.process.pid

    def ready(self):
        wait_for(lambda: "Serving" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def send(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.send(signal.SIGKILL)
        self.process.wait()


@contextmanager
def workers(file):
    """A function that starts a worker for the agent file. None outlives the block."""
    started = []

    def start(*flags):
        started.append(WorkerProcess(file, file.with_name(f"worker-{len(started)}.log"), *flags))
        return started[-1]

    try:
        yield start
    finally:
        for worker in started:
            worker.kill()
