"""Finds the Python that a project uses, and the folders that it needs."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from seamline_sandbox._paths import within

_PARTS = ("bin", "lib", "lib64", "include", "ssl", "pyvenv.cfg")


def find_environment(root: Path) -> Path:
    """The workspace's virtual environment, else the active one, else the one that runs the agent."""
    for name in (".venv", "venv"):
        if (root / name / "pyvenv.cfg").is_file() and not (root / name).is_symlink():
            return root / name
    return Path(os.path.abspath(os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix))


def needed_by(environment: Path, changeable: Sequence[Path]) -> list[Path]:
    """The parts of an environment, and of the installation behind it, that are outside the `changeable` folders.

    A command can rewrite an environment in the workspace, so where that points is mounted only if it is a Python.
    """

    def outside(path: Path) -> bool:
        return not any(within(p, area) for p in (path, os.path.realpath(path)) for area in changeable)

    prefixes = [environment] if outside(environment) else []
    program = environment / "bin" / "python"
    links: list[Path] = []
    while os.path.islink(program) and len(links) < 8:
        program = Path(os.path.normpath(program.parent / os.readlink(program)))
        links.append(program)
    bases = [Path(os.path.realpath(program)).parent.parent, *(link.parent.parent for link in links)]
    if (settings := environment / "pyvenv.cfg").is_file():
        with settings.open(errors="replace") as file:
            pairs = [line.partition("=") for line in file.read(8192).splitlines()]
        bases += [Path(os.path.normpath(value.strip())).parent for key, _, value in pairs if key.strip() == "home"][:1]
    for base in dict.fromkeys(bases):
        if base.is_absolute() and os.path.isdir(base) and outside(base) and any(base.glob("lib*/python3*/os.py")):
            prefixes.append(base)
    system = (Path("/"), Path("/usr"), Path("/usr/local"))
    paths = [prefix / part for prefix in dict.fromkeys(prefixes) if prefix not in system for part in _PARTS]
    return [path for path in paths if path.exists()]
