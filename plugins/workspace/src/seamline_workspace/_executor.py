"""The seam that says how a command starts. Spawning, timeouts, output and killing stay here, for every executor."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from seamline_workspace._files import Files


@dataclass(frozen=True)
class Command:
    """What the model wants to run. All paths are absolute, with their links resolved."""

    text: str
    """Shell source, for `sh -c` or `bash -c`."""
    root: Path
    """The workspace: where the command starts, and what it may change."""
    environment: Mapping[str, str]
    """The allowed variables of the host, with PATH and HOME as they are there. It holds no API keys."""
    read_only: Sequence[Path] = ()
    """Files and folders that must not be changed, replaced or made. They may be missing, or outside the root."""
    hidden: Sequence[Path] = ()
    """Files and folders that must not be read or changed: SEAMLINE_HOME, and the root's `.env`. They may not exist."""
    timeout: float | None = None
    """The seconds after which the workspace kills it. A background command may have none."""
    background: bool = False
    """Whether the run goes on while it runs."""
    files: Files | None = None
    """The rules that go by name, in any folder: hide what is `unreadable`, and keep what is `unwritable` as it is."""


@dataclass(frozen=True)
class Launch:
    """The process to spawn. It gets a process group of its own, no terminal, and pipes for input and output."""

    argv: Sequence[str]
    environment: Mapping[str, str]
    folder: Path
    pass_fds: Sequence[int] = ()
    """Descriptors that the process inherits. The executor closes its own copies."""
    timeout: float | None = None
    """A time limit of the executor's, for background commands too. The shorter of this and the command's applies."""
    explain: Callable[[int], Awaitable[str | None]] | None = None
    """Given the exit status (negative for a signal), a sentence for the model, such as why it was killed, or None.

    It is called before `Executor.launch` is left, and with -SIGTERM when the workspace ended the process.
    """


class Executor:
    """Runs commands on the host, unconfined. Subclass it to run them elsewhere."""

    confines: bool = False
    """True promises that a command can change only the root and what the user listed, and honours `read_only`,
    `hidden` and `files`. The `coding` and `trusted` modes then run commands without asking."""
    open_network: bool = False
    """Whether a confined command still reaches any host. The `coding` mode then goes on asking."""

    @asynccontextmanager
    async def launch(self, command: Command) -> AsyncIterator[Launch]:
        """Prepare one command, yield how to start it, and clean up. Raise `ToolError` to refuse it.

        It is entered and left in one task, so it may hold a task group. It is left after the process group was killed,
        and is shielded from the run's cancellation, so give slow work a time limit of its own.
        """
        shell = "/bin/bash" if Path("/bin/bash").exists() else "/bin/sh"
        yield Launch([shell, "-c", command.text], command.environment, command.root)
