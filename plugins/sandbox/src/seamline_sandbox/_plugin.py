"""The plugin: its options, and the hook that picks an executor or refuses to start."""

import os
import shutil
import sys
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, StringConstraints, model_validator

from seamline import ConfigError, Plugin, Run, hookimpl
from seamline_sandbox._bubblewrap import Bubblewrap
from seamline_sandbox._container import Container
from seamline_sandbox._git import Git
from seamline_sandbox._guard import Guard
from seamline_sandbox._hosts import Host
from seamline_sandbox._limits import Limits
from seamline_sandbox._paths import within_any
from seamline_sandbox._view import Layout
from seamline_workspace import Executor


def _checked_host(text: str) -> str:
    Host.parse(text)
    return text


class Sandbox(Plugin):
    """Confine shell commands to the workspace."""

    require = ("workspace",)

    mounts: tuple[Path, ...] = ()
    """Further files and folders that commands may read, each at its own path."""
    writable: tuple[Path, ...] = ()
    """Further files and folders that commands may change."""
    reveal: tuple[str, ...] = ()
    """Globs, from the workspace root, for files that are named like secrets and are not, such as test keys."""
    python: bool | Path = True
    """The Python environment to mount and put on PATH: a folder, true to find the project's, or false for none."""
    env: dict[Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], SecretStr] = Field(default={})
    """Variables to set. The model can read them."""
    network: bool = False
    """Whether commands reach all that this machine does."""
    hosts: tuple[Annotated[str, AfterValidator(_checked_host)], ...] = ()
    """The only hosts that commands reach, through a proxy: `NAME`, `*.NAME` or an address, each with any `:PORT`."""
    max_seconds: float = Field(default=3600, gt=0, allow_inf_nan=False)
    """How long a command may last, in the background too."""
    max_cpu_seconds: float = Field(default=3600, gt=0, le=1e9)
    """The processor time of a command and all that it starts."""
    max_memory_mb: int = Field(default=4096, ge=8, le=2**30)
    """Their memory, in MiB, temporary files included."""
    max_processes: int = Field(default=1024, ge=4, le=2**22)
    """Their processes and threads at one time."""
    image: str | None = Field(default=None, pattern=r"^[A-Za-z0-9]\S*$")
    """Run each command in a container of this image, in place of bubblewrap."""
    engine: Literal["docker", "podman"] | None = None
    """What runs the container. By default the first of these that is installed."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.network and self.hosts:
            raise ValueError("network = true reaches every host, and hosts only the listed ones. Keep one of them")
        if self.image and self.hosts:
            raise ValueError("a container cannot be held to a list of hosts. Drop image, or choose with network")
        if self.image and isinstance(self.python, Path):
            raise ValueError("a container has the Python of its image. Drop python or image")
        if self.engine and not self.image:
            raise ValueError("engine needs an image to run. Set image, or drop engine to use bubblewrap")
        return self

    @hookimpl
    async def executor(self, run: Run) -> Executor:
        def place(path: Path) -> Path:
            return Path(os.path.abspath(run.agent.folder / os.path.expanduser(path)))

        folders, ancestor = [run.agent.folder], run
        while ancestor.parent:
            ancestor = ancestor.parent
            folders.append(ancestor.agent.folder)
        layout = Layout(tuple(map(place, self.mounts)), tuple(map(place, self.writable)), self.reveal, folders)
        limits = Limits(self.max_seconds, self.max_cpu_seconds, self.max_memory_mb, self.max_processes)
        variables = {name: value.get_secret_value() for name, value in self.env.items()}
        root: Path = (await run.seams.workspace_files()).root
        changeable = [path.resolve() for path in (root, *layout.writable)]
        guard = Guard(root, layout, Git(_find(["git"], changeable)))
        executor: Bubblewrap | Container
        if self.image:
            program = _find([self.engine] if self.engine else ["docker", "podman"], changeable)
            executor = Container(program, self.image, guard, layout, limits, variables, self.network)
        else:
            program = _find(["bwrap"], changeable) if sys.platform == "linux" else None
            python = place(self.python) if isinstance(self.python, Path) else self.python
            network = self.network or tuple(map(Host.parse, self.hosts))
            executor = Bubblewrap(
                program, _find(["nsenter"], changeable), guard, layout, limits, variables, network, python
            )
        if not run.replaying:
            _check_mounts(layout, changeable)
            await executor.check()
        return executor


def _find(names: list[str], changeable: list[Path]) -> str | None:
    """The first of these programs on PATH that no command could have put there, since it runs unconfined."""
    for name in names:
        for folder in filter(os.path.isabs, os.get_exec_path()):
            if found := shutil.which(name, path=folder):
                places = (Path(folder).resolve(), Path(found).resolve())
                if not any(place.is_relative_to(area) for place in places for area in changeable):
                    return str(places[0] / name)
    return None


def _check_mounts(layout: Layout, changeable: list[Path]) -> None:
    for path in (*changeable, *(path.resolve() for path in layout.readable)):
        if path in (Path("/"), Path("/dev")) or path.is_relative_to("/proc"):
            raise ConfigError(f"The sandbox cannot confine a command that sees '{path}'. Name narrower folders.")
    visible = [*changeable, *(path.resolve() for path in layout.readable)]
    for path in changeable:
        if path.name == ".git" and changeable[0].is_relative_to(path.parent) and not within_any(path.parent, visible):
            raise ConfigError(
                f"With '{path}' alone, git would take every file outside the workspace for deleted. "
                f"Add '{path.parent}' to sandbox.mounts."
            )
    for path in (*layout.readable, *layout.writable):
        if not path.exists():
            raise ConfigError(f"The sandbox cannot mount '{path}', which does not exist. Create it, or drop it.")
        for part in (path, *path.parents):
            if part.is_symlink() and any(part.parent.resolve().is_relative_to(area) for area in changeable):
                raise ConfigError(
                    f"The sandbox will not mount '{path}': a command could point the link '{part}' anywhere. "
                    "List the link's target."
                )
