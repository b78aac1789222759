"""The variables that every confined command starts with."""

from collections.abc import Sequence
from pathlib import Path

from seamline_sandbox._git_home import INSIDE
from seamline_workspace import Command

_OF_THE_HOST = ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX")


def inside_environment(command: Command, visible: Sequence[Path]) -> dict[str, str]:
    """What the workspace passes on, except for variables that name a place which does not exist inside."""

    def missing(value: str) -> bool:
        return value.startswith("/") and not any(map(Path(value).is_relative_to, visible))

    kept = {k: v for k, v in command.environment.items() if k not in _OF_THE_HOST and not missing(v)}
    return kept | {"HOME": "/tmp", "TMPDIR": "/tmp", "GIT_CONFIG_SYSTEM": str(INSIDE / "config")}
