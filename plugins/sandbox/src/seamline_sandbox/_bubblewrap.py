"""Runs each command under bubblewrap."""

import functools
import math
import os
import re
import shlex
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from seamline import ConfigError, ToolError
from seamline_sandbox._environment import inside_environment
from seamline_sandbox._guard import Guard, Protection, blocking_stack
from seamline_sandbox._hosts import Host
from seamline_sandbox._limits import MIB, Limits, Watch
from seamline_sandbox._network import SharedNetwork
from seamline_sandbox._paths import within
from seamline_sandbox._proxy import FIRST_PORT, HAND_OVER, Proxy
from seamline_sandbox._python import find_environment, needed_by
from seamline_sandbox._view import HIDDEN_MODE, HIDDEN_NOTE, Layout, Mount
from seamline_workspace import Command, Executor, Launch

_ISOLATION = "--unshare-all --unshare-user --disable-userns --cap-drop ALL --new-session --die-with-parent --clearenv"
# Root owns the kernel's settings under /proc even without capabilities, so that is read-only too.
_SEALED = ("--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
_COPIED = ("/etc/group", "/etc/hosts", "/etc/ld.so.cache", "/etc/localtime", "/etc/passwd")  # quicker than mounting
_NETWORK_SETTINGS = (
    *("ca-certificates", "crypto-policies", "nsswitch.conf", "pki/ca-trust", "pki/tls/cert.pem", "pki/tls/certs"),
    *("resolv.conf", "services", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf"),
)
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_ALTERNATIVE = "or set sandbox.image to use Docker or Podman. No command runs unconfined."
_TOO_OLD = (
    "It needs a bubblewrap that has --bind-fd: 0.10 or later, or Ubuntu 24.04's 0.9 or Debian 12's 0.8 with their "
    "security updates (`sudo apt update && sudo apt install bubblewrap`)."
)
_NO_NAMESPACES = """\
It needs permission to make user namespaces. On Ubuntu 24.04 and later, AppArmor gives that to one program with:
  echo 'abi <abi/4.0>, profile bwrap {program} flags=(unconfined) {{ userns, }}' | sudo tee /etc/apparmor.d/bwrap
  sudo apparmor_parser -r /etc/apparmor.d/bwrap
Elsewhere, the sysctl user.max_user_namespaces must be above 0."""


@dataclass
class Bubblewrap(Executor):
    program: str | None
    nsenter: str | None
    guard: Guard
    layout: Layout
    limits: Limits
    variables: Mapping[str, str] = field(repr=False)
    network: bool | Sequence[Host]
    python: bool | Path
    confines = True

    def __post_init__(self) -> None:
        self._shared_network = SharedNetwork(self.program, self.nsenter)
        self.open_network = self.network is True

    async def check(self) -> None:
        """Start an empty sandbox, since only trying shows whether this system allows one."""
        if isinstance(self.python, Path) and not (self.python / "bin").is_dir():
            raise ConfigError(f"sandbox.python: '{self.python}' has no bin folder. Name a Python environment's folder.")
        with ExitStack() as stack:
            argv = [
                *_lasting_parent(),
                *self._start(share_network=self.network is True),
                "--ro-bind-fd",
                str(fd := _descriptor_of(Path("/dev/null"), stack)),
                "/tmp/probe",
            ]
            try:
                with anyio.fail_after(20):
                    done = await anyio.run_process(
                        [*argv, *_SEALED, "/bin/sh", "-c", ":"], check=False, env={}, pass_fds=[fd]
                    )
                problem = done.returncode and (done.stderr.decode(errors="replace").strip()[:500] or "it failed")
            except OSError as error:
                problem = str(error) or "it did not answer"
        if problem:
            remedy = _TOO_OLD
            if "bind-fd" not in problem and "Unknown option" not in problem:
                remedy = _NO_NAMESPACES.format(program=os.path.realpath(self.program or "bwrap"))
            raise ConfigError(f"The sandbox cannot start: {problem}\n{remedy}\nDo that, {_ALTERNATIVE}")

    @asynccontextmanager
    async def launch(self, command: Command) -> AsyncIterator[Launch]:
        async with blocking_stack() as stack:
            try:
                report, reporter = os.pipe()
                stack.callback(os.close, report)
                stack.callback(os.close, reporter)
                entrance, port = await self._join_network(command, stack)
                proxy = Proxy(self.network, port) if self.network and self.network is not True else None
                options, inherited, protection = await anyio.to_thread.run_sync(self._prepare, command, proxy, stack)
            except OSError as error:
                raise ToolError(f"The sandbox could not be prepared, so the command did not run: {error}") from error
            argv = [*entrance, *self._start(share_network=self.network is True or bool(entrance)), *options]
            script = self._system_limits()
            if proxy:
                outer, inner = map(stack.enter_context, socket.socketpair())
                inherited.append(inner.fileno())
                python = [os.path.realpath(sys.executable), "-I", "-S"]
                hand_over = [*python, "-c", HAND_OVER, str(inner.fileno()), str(port)]
                script = f"{shlex.join(hand_over)} || exit 125; exec {inner.fileno()}>&-; {script}"
            shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
            argv += ["--info-fd", str(reporter), shell, "-c", f'{script}; _text=$1; shift; eval "$_text"', shell]
            argv, inherited = [*_lasting_parent(), *argv, command.text], [*inherited, reporter]
            watch = Watch(self.limits, report)

            async def finish() -> None:
                with anyio.CancelScope(shield=True):
                    await protection.finish(watch.kill)

            async def explain(status: int) -> str | None:
                await finish()
                refusals = proxy.explain() if proxy else None
                notes = [watch.reason if status else None, refusals, *protection.notes(status)]
                return " ".join(filter(None, notes)) or None

            failure = None
            async with anyio.create_task_group() as group:
                group.start_soon(watch.run)
                group.start_soon(protection.watch, watch.kill)
                if proxy:
                    group.start_soon(proxy.serve, outer)
                try:
                    yield Launch(argv, {}, Path("/"), inherited, self.limits.seconds, explain)
                except Exception as error:  # or the task group would wrap it
                    failure = error
                finally:
                    await finish()
                group.cancel_scope.cancel()
            if failure:
                raise failure

    async def _join_network(self, command: Command, stack: ExitStack) -> tuple[list[str], int]:
        if self.network is True:
            return [], FIRST_PORT
        return await anyio.to_thread.run_sync(stack.enter_context, self._shared_network.joined(command.background))

    def _start(self, share_network: bool) -> list[str]:
        if self.program is None:
            raise ConfigError(
                "The sandbox needs Linux with bubblewrap, and found no `bwrap` on PATH outside the workspace. "
                f"Install it (`apt install bubblewrap`, `dnf install bubblewrap`), {_ALTERNATIVE}"
            )
        size = ("--size", str(self.limits.memory_mb * MIB))
        return [
            *(self.program, *_ISOLATION.split(), *["--share-net"] * share_network),
            *_system_mounts(bool(self.network)),
            *("--proc", "/proc", "--dev", "/dev", *size, "--tmpfs", "/dev/shm", *size, "--tmpfs", "/tmp"),
        ]

    def _prepare(
        self, command: Command, proxy: Proxy | None, stack: ExitStack
    ) -> tuple[list[str], list[int], Protection]:
        changeable = [command.root, *(path.resolve() for path in self.layout.writable)]
        python = find_environment(command.root) if self.python is True else self.python
        programs = needed_by(python, changeable) if python else []
        if proxy:
            programs += needed_by(Path(sys.base_prefix), changeable)
        protection = self.guard.protect(command, stack, programs)
        mounts = list(protection.mounts)
        # A system folder may hold something hidden, as when SEAMLINE_HOME is under /usr/local.
        mounts += [
            Mount(path, "none", path)
            for path in command.hidden
            if str(path).startswith(("/usr/", "/lib/")) and path.exists() and all(m.path != path for m in mounts)
        ]
        argv, inherited = _mount_options(mounts, stack)
        for name in _COPIED:
            with suppress(FileNotFoundError, PermissionError):
                inherited.append(os.open(name, os.O_RDONLY))
                stack.callback(os.close, inherited[-1])
                argv += ["--file", str(inherited[-1]), name]

        listed = [*self.layout.readable, *changeable]
        folders = [str(python / "bin")] if python else []
        folders += [f for f in command.environment.get("PATH", "").split(":") if any(within(f, p) for p in listed)]
        environment = inside_environment(command, [*listed, Path("/usr")])
        environment |= {"PATH": ":".join(dict.fromkeys([*folders, *_PATH.split(":")]))}
        if python and (python / "pyvenv.cfg").is_file():
            environment["VIRTUAL_ENV"] = str(python)
        environment |= {**(proxy.environment() if proxy else {}), **self.variables}
        if any("\0" in value for value in environment.values()):
            raise ToolError("A value in sandbox.env holds a NUL character. The user must remove it.")
        # Through a file, since other users can read a command line. Conda's Python has no os.memfd_create.
        settings = stack.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115
        inherited.append(settings)
        os.pwrite(settings, os.fsencode("".join(f"--setenv\0{k}\0{v}\0" for k, v in environment.items())), 0)
        return [*argv, *_SEALED, "--args", str(settings), "--chdir", str(command.root)], inherited, protection

    def _system_limits(self) -> str:
        """These bound what can happen between two measurements. They are looser, so that a kill has its reason."""
        settings = ["-c 0", f"-t {math.ceil(self.limits.cpu_seconds) + 2}"]
        # Older kernels count all the user's processes, not only the sandbox's.
        if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14):
            settings.append(f"-u {self.limits.processes * 2}")
        return "; ".join(f"ulimit {setting} 2>/dev/null" for setting in settings)  # it fails if already lower


def _lasting_parent() -> tuple[str, ...]:
    """`--die-with-parent` follows the thread that spawned bubblewrap, and trio spawns from one that ends when idle."""
    if anyio.get_cancelled_exc_class().__module__.startswith("asyncio"):
        return ()
    return "/bin/sh", "-c", '"$@"; exit $?', "sandbox"


@functools.cache
def _system_mounts(network: bool) -> tuple[str, ...]:
    argv: list[str] = []
    for path in _SYSTEM:
        if os.path.islink(path):
            argv += ["--symlink", os.readlink(path), path]
        elif os.path.exists(path):
            argv += ["--ro-bind", path, path]
    for name in ("alternatives", *_NETWORK_SETTINGS * network):
        argv += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]
    return tuple(argv)


def _mount_options(mounts: Sequence[Mount], stack: ExitStack) -> tuple[list[str], list[int]]:
    """Bubblewrap's options for these mounts, and the descriptors that they name."""
    argv: list[str] = []
    inherited: list[int] = []

    def bind(mount: Mount) -> None:
        inherited.append(_descriptor_of(mount.source, stack))
        argv.extend(["--bind-fd" if mount.access == "write" else "--ro-bind-fd", str(inherited[-1]), str(mount.path)])

    # No file can be renamed from one mount into another, which `git mv` needs. But a folder cannot be moved even if the
    # mount on it is covered. So the pins go first, on a copy of their area which the real one then covers.
    pins = [mount for mount in mounts if mount.is_pin]
    real = [mount for mount in mounts if not mount.is_pin]
    for mount in real:
        inside = [pin for pin in pins if within(pin.path, mount.path)] if mount.access == "write" else []
        if inside:
            bind(mount)
            for pin in reversed(inside):
                argv += ["--tmpfs", str(pin.path)]
        if mount.access != "none":
            bind(mount)
        elif mount.source.is_dir():
            argv += ["--tmpfs", str(mount.path)]
            if not any(within(other.path, mount.path) for other in real if other is not mount):
                argv += ["--dir", str(mount.path / HIDDEN_NOTE), "--chmod", f"{HIDDEN_MODE:o}", str(mount.path)]
        else:
            argv += ["--ro-bind", "/dev/null", str(mount.path)]
    for mount in real:
        if mount.access == "none" and mount.source.is_dir():
            argv += ["--remount-ro", str(mount.path)]
    return argv, inherited


def _descriptor_of(path: Path, stack: ExitStack) -> int:
    """A descriptor to mount from. By name, a running command could swap in a link and have its target mounted."""
    descriptor = os.open(path, os.O_PATH)
    stack.callback(os.close, descriptor)
    if os.readlink(f"/proc/self/fd/{descriptor}") != str(path):
        raise OSError(f"'{path}' is a link, or has just been moved. Try again.")
    return descriptor
