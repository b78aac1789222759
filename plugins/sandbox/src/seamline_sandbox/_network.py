"""One private network for the commands of a run, so that they can reach a server that another of them started."""

import logging
import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from seamline_sandbox._proxy import FIRST_PORT

_PATIENCE = 20
_log = logging.getLogger("seamline.sandbox")


class SharedNetwork:
    """It is made for a background command, and lasts while any command is in it. It has only a loopback device.

    Bubblewrap cannot join a network, so `nsenter` starts it there.
    """

    def __init__(self, bwrap: str | None, nsenter: str | None) -> None:
        self._bwrap, self._nsenter = bwrap, nsenter
        self._lock = threading.Lock()
        self._ports: set[int] = set()  # one for each command in it
        self._entrance: list[str] = []
        self._descriptors = ExitStack()

    @contextmanager
    def joined(self, create: bool) -> Iterator[tuple[list[str], int]]:
        """Gives the words that start a program in it, and a port for that command's proxy.

        There are no words if the command is to have a network of its own, which is quicker.
        """
        with self._lock:
            if create and not self._ports:
                self._entrance = self._create()
            entrance, port = self._entrance, FIRST_PORT
            while port in self._ports:
                port += 1
            if entrance:
                self._ports.add(port)
        try:
            yield entrance, port
        finally:
            with self._lock:
                if entrance:
                    self._ports.remove(port)
                if not self._ports:
                    self._entrance = []
                    self._descriptors.close()

    def _create(self) -> list[str]:
        try:
            if self._bwrap is None or self._nsenter is None:
                raise OSError("nsenter, from util-linux, is not installed")
            empty = [self._bwrap, "--unshare-user", "--ro-bind", "/", "/"]
            # The namespaces outlive this shell for as long as we have them open.
            holder = [*empty, "--unshare-net", "/bin/sh", "-c", "echo $$; read -r _"]
            with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={}, cwd="/") as process:
                assert process.stdout
                pid = int(process.stdout.readline())
                entrance = [
                    self._nsenter,
                    "--preserve-credentials",
                    *(self._open(pid, kind) for kind in ("user", "net")),
                ]
            subprocess.run(
                [*entrance, *empty, "/bin/sh", "-c", ":"], capture_output=True, env={}, timeout=_PATIENCE, check=True
            )
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            _log.warning("Each command has a network of its own, so none can reach another's server: %s", error)
            return []
        return entrance

    def _open(self, pid: int, kind: str) -> str:
        descriptor = os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)
        self._descriptors.callback(os.close, descriptor)
        return f"--{kind}=/proc/{os.getpid()}/fd/{descriptor}"  # by name, so that no command inherits it
