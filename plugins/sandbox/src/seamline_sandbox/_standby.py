"""A process that waits beside each command, and does its last sweep if the agent is killed first."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import seamline
import seamline_workspace
from seamline_sandbox._git import Git
from seamline_sandbox._index import skipping
from seamline_sandbox._news import News
from seamline_sandbox._paths import resolved, within_any
from seamline_sandbox._placeholders import is_placeholder, occupied
from seamline_sandbox._sweep import Baseline, Sweep
from seamline_sandbox._tree import Tree

# Its input closes when the agent's process ends, however it ends. Only then does it start Python.
_WAIT = 'read -r _; exec "$@"'
_START = "import sys; sys.path += sys.argv[2:]; from seamline_sandbox._standby import finish; finish(int(sys.argv[1]))"
_PAUSES = (0, 0.5, 2)  # the command is being killed meanwhile, and a container takes its time


@dataclass
class Remains:
    """What a command leaves to be done."""

    baseline: Baseline
    git: Git
    placeholders: Sequence[Path]
    indexes: Sequence[Path]
    """The git directories in which hidden files may be marked."""

    def write(self, file: IO[bytes]) -> None:
        pickle.dump(self, file)
        file.flush()


@contextmanager
def standing_by(changeable: Sequence[Path]) -> Iterator[IO[bytes]]:
    """Gives the file to write the `Remains` to. It has no name, so no command can reach it."""
    # Python starts with no site folder, and with none of the folders in which a command may just have put a module.
    ours = [os.path.dirname(os.path.dirname(str(each))) for each in (seamline.__file__, seamline_workspace.__file__)]
    ours.append(os.path.dirname(os.path.dirname(__file__)))
    others = [
        folder
        for folder in sys.path
        if os.path.isabs(folder) and (folder.endswith("site-packages") or not within_any(folder, changeable))
    ]
    with tempfile.TemporaryFile() as file:
        python = [str(resolved(sys.executable)), "-I", "-S", "-c", _START, str(file.fileno()), *others, *ours]
        with subprocess.Popen(
            ["/bin/sh", "-c", _WAIT, "standby", *python],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={},
            pass_fds=[file.fileno()],
            start_new_session=True,
        ) as process:
            try:
                yield file
            finally:
                process.kill()


class _ByName:
    """The workspace's rules as far as they need no agent."""

    def unreadable(self, folder: Path, names: list[str]) -> set[str]:
        return set()

    def unwritable(self, folder: Path, names: list[str]) -> set[str]:
        return seamline_workspace.protected_among(folder, names)


def finish(descriptor: int) -> None:
    with open(descriptor, "rb") as file:
        file.seek(0)
        remains: Remains = pickle.load(file)
    sweep = Sweep(remains.baseline, remains.git, Tree(remains.baseline.root), _ByName(), News(remains.baseline.root))
    for pause in _PAUSES:
        time.sleep(pause)
        sweep.at_the_end()
        for git_dir in remains.indexes:  # at once, since the user's next commit would pass over the marked files
            with suppress(OSError), skipping(remains.git, git_dir, []):
                pass
    # Whoever lets go of one last removes it.
    with suppress(OSError), ExitStack() as stack:
        for path in filter(is_placeholder, remains.placeholders):
            stack.enter_context(occupied(path))
