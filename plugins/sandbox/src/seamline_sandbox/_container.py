"""Runs each command in a container of its own, through the command line that Docker and Podman share."""

import logging
import math
import os
import signal
import subprocess
import tempfile
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from seamline import ConfigError, ToolError
from seamline_sandbox._environment import inside_environment
from seamline_sandbox._guard import Guard, Protection, blocking_stack
from seamline_sandbox._limits import Limits
from seamline_sandbox._view import HIDDEN_MODE, HIDDEN_NOTE, Layout, Mount
from seamline_workspace import Command, Executor, Launch

PATIENCE = 20
_SHELL = 'command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0"'
_log = logging.getLogger("seamline.sandbox")


@dataclass
class Container(Executor):
    program: str | None
    image: str
    guard: Guard
    layout: Layout
    limits: Limits
    variables: Mapping[str, str] = field(repr=False)
    network: bool
    confines = True

    def __post_init__(self) -> None:
        self.open_network = self.network

    async def check(self) -> None:
        found, answer = await self._ask("image", "inspect", "--format", "{{.Id}}", self.image)
        if not found:
            name = Path(self._engine()).name
            raise ConfigError(
                f"The sandbox cannot use the image '{self.image}': {answer}\n"
                f"Start {name} and run `{name} pull {self.image}`. No command runs unconfined."
            )

    @asynccontextmanager
    async def launch(self, command: Command) -> AsyncIterator[Launch]:
        name = f"seamline-{uuid.uuid4().hex}"
        remove = ["rm", "--force", "--volumes", *["--time=0"] * self._podman(), name]

        async def kill() -> None:
            """Killing the client leaves the container running."""
            removed, answer = await self._ask(*remove)
            if not removed:
                _log.warning("The container %s may still be running. Remove it by hand. %s", name, answer)

        async def stop() -> None:
            await self._ask("kill", name)

        async def explain(status: int) -> str | None:
            limit = await self._exceeded_limit(name, status)
            await protection.finish(kill)
            return " ".join(filter(None, [limit, *protection.notes(status)])) or None

        async with blocking_stack() as stack:
            try:
                argv, protection = await anyio.to_thread.run_sync(self._prepare, command, name, stack)
                # Its input closes if this process is killed, and it then removes the container.
                standby = await anyio.open_process(
                    ["/bin/sh", "-c", 'read -r _; exec "$@"', "standby", self._engine(), *remove],
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            except OSError as error:
                raise ToolError(f"The sandbox could not be prepared, so the command did not run: {error}") from error
            failure = None
            async with anyio.create_task_group() as group:
                group.start_soon(protection.watch, stop)
                try:
                    # The client needs the user's settings to find its engine. It passes none of them on.
                    yield Launch(argv, dict(os.environ), Path("/"), timeout=self.limits.seconds, explain=explain)
                except Exception as error:  # or the task group would wrap it
                    failure = error
                finally:
                    with anyio.CancelScope(shield=True):
                        await protection.finish(kill)
                        with suppress(ProcessLookupError):
                            standby.kill()
                        await standby.aclose()
                group.cancel_scope.cancel()
            if failure:
                raise failure

    async def _exceeded_limit(self, name: str, status: int) -> str | None:
        if status == 0:
            return None
        if await self._ask("inspect", "--format", "{{.State.OOMKilled}}", name) == (True, "true"):
            return self.limits.over_memory()
        return self.limits.over_cpu() if status == 128 + signal.SIGXCPU else None

    def _prepare(self, command: Command, name: str, stack: ExitStack) -> tuple[list[str], Protection]:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="seamline-"))).resolve()
        (scratch / "folder" / HIDDEN_NOTE).mkdir(parents=True)
        (scratch / "folder").chmod(HIDDEN_MODE)
        (scratch / "file").touch(mode=0)  # if it could be read, git would take it for emptied
        environment = inside_environment(command, [command.root, *self.layout.readable, *self.layout.writable])
        environment |= self.variables
        if broken := [key for key, value in environment.items() if set(value) & set("\0\r\n")]:
            raise ToolError(f"A container cannot take {broken[0]}, which has a line break. The user can mount a file.")
        (scratch / "env").write_bytes(os.fsencode("".join(f"{k}={v}\n" for k, v in environment.items())))
        cpu, memory = math.ceil(self.limits.cpu_seconds), f"{self.limits.memory_mb}m"
        argv = [self._engine(), "run", "--name", name, "--label=seamline.sandbox", "--pull=never", "--interactive"]
        argv += ["--init", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--log-driver=none"]
        argv += [f"--user={os.getuid()}:{os.getgid()}", f"--tmpfs=/tmp:rw,exec,mode=1777,size={memory}"]
        argv += [f"--memory={memory}", f"--memory-swap={memory}", f"--pids-limit={self.limits.processes}"]
        argv += [f"--ulimit=cpu={cpu}:{cpu + 2}", "--ulimit=core=0", f"--env-file={scratch / 'env'}"]
        if not self.network:
            argv.append("--network=none")
        if self._podman():
            argv += ["--http-proxy=false", *["--userns=keep-id"] * (os.getuid() != 0)]
        protection = self.guard.protect(command, stack)
        argv += [_mount_flag(mount, scratch) for mount in protection.mounts]
        argv += [f"--workdir={command.root}", "--entrypoint=/bin/sh", self.image, "-c", _SHELL, command.text]
        return argv, protection

    def _engine(self) -> str:
        if self.program is None:
            raise ConfigError(
                "sandbox.image needs Docker or Podman, and the engine is not on PATH outside the workspace. "
                "Install it, or on Linux drop image to use bubblewrap. No command runs unconfined."
            )
        return self.program

    def _podman(self) -> bool:
        return Path(self._engine()).name == "podman"

    async def _ask(self, *arguments: str) -> tuple[bool, str]:
        """Whether the engine did it, and what it said."""
        try:
            with anyio.fail_after(PATIENCE):
                done = await anyio.run_process([self._engine(), *arguments], check=False)
        except OSError as error:
            return False, str(error) or f"no answer in {PATIENCE} seconds"
        answer = done.stderr if done.returncode else done.stdout
        return done.returncode == 0, answer.decode(errors="replace").strip()[:500]


def _mount_flag(mount: Mount, scratch: Path) -> str:
    source = mount.source
    if source.resolve() != source:
        raise OSError(f"'{source}' is a link, or has just been moved. Try again.")
    if mount.access == "none":
        source = scratch / ("folder" if source.is_dir() else "file")
    fields = ["type=bind", f"source={source}", f"target={mount.path}", *["readonly"] * (mount.access != "write")]
    # The value is a row of CSV, in which a comma in a file's name would start another setting.
    return "--mount=" + ",".join('"{}"'.format(f.replace('"', '""')) if set(f) & set(',"\r\n') else f for f in fields)
